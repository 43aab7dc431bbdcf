package arguments

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/internal/rawjson"
	"github.com/ohfw/ohfw/internal/suggest"
)

// Refusal is the error for arguments that do not fit.
type Refusal struct {
	Fault string // what was given and what is needed
	Usage string // the arguments that the schema lists, if any
}

func (r *Refusal) Error() string { return strings.TrimSpace(r.Fault + " " + r.Usage) }

// fault is why a value does not fit. It is put into words only if it is reported.
type fault struct {
	path  []any  // names and indexes, from the value outwards
	given string // the value's JSON text

	// One of these is set.
	wants     []*node       // it has the type, or one of the values, of none of these
	must      func() string // it breaks a limit
	is        string        // its name is missing or repeated
	unknownTo *node         // its name is not one of this object's
}

// mismatch reports whether the value as a whole is of the wrong type, or is not one of an enum.
func (f *fault) mismatch() bool { return f.wants != nil && len(f.path) == 0 }

// wanted returns the types that would have done in place of the value.
func (f *fault) wanted() (allowed types) {
	for _, n := range f.wants {
		allowed |= n.types
	}
	return allowed
}

// nearer returns the fault of the branch that the caller more likely meant. a may be nil.
func nearer(a, b *fault) *fault {
	switch {
	case a == nil:
		return b
	case a.wants != nil && b.wants != nil && slices.Equal(a.path, b.path):
		a.wants = append(a.wants, b.wants[:min(len(b.wants), maxListed)]...)
		return a
	case b.progress() > a.progress():
		return b
	}
	return a
}

// progress ranks how much of a branch fitted before the fault.
func (f *fault) progress() int {
	switch {
	case f.mismatch():
		return 0
	case f.wants != nil && len(f.path) == 1 && f.wants[0].enum != nil && len(f.wants[0].enum.texts) == 1:
		return 1 // Such a field tells the branches apart.
	}
	return 2 + len(f.path)
}

// Unknown returns the error for an argument that the schema does not list.
func (s *Schema) Unknown(name string) error {
	return s.refusal(&fault{path: []any{name}, unknownTo: s.root})
}

func (s *Schema) refusal(f *fault) error {
	subject := subject(f.path)
	var text string
	switch {
	case f.unknownTo != nil:
		text = s.unknown(f)
	case f.is != "":
		text = subject + " is " + f.is + "."
	case f.must != nil:
		text = subject + " must " + f.must() + "; it is " + given(f.given) + "."
	case f.wants[0] == forbidden && len(f.wants) == 1:
		text = subject + " must be left out."
	default:
		text = subject + " must be " + describe(f.wants...) + ", not " + given(f.given) + "."
	}
	return &Refusal{Fault: text, Usage: s.usage()}
}

func (s *Schema) unknown(f *fault) string {
	name := f.path[0].(string)
	text, known := "there is no argument "+subject(f.path), s.listed
	if len(f.path) > 1 {
		text, known = subject(f.path[1:])+" has no field "+subject(f.path[:1]), f.unknownTo.properties
	}
	names := slices.Sorted(maps.Keys(known))
	near := suggest.Closest(name, names)
	switch {
	case near != "" && near != name:
		return text + "; did you mean " + rawjson.Quote(near) + "?"
	case len(f.path) > 1 && len(names) > 0:
		return text + "; its fields are " + list(names, " and ", rawjson.Quote) + "."
	}
	return text + "."
}

// usage lists the arguments, the required ones first.
func (s *Schema) usage() string {
	if len(s.listed) == 0 {
		return ""
	}
	var required, optional []string
	for _, name := range slices.Sorted(maps.Keys(s.listed)) {
		switch {
		case s.listed[name] == forbidden:
		case s.root.required[name]:
			required = append(required, name)
		default:
			optional = append(optional, name)
		}
	}
	return "It takes " + list(append(required, optional...), " and ", func(name string) string {
		if s.root.required[name] {
			return name + " (required: " + describe(s.listed[name]) + ")"
		}
		return name + " (" + describe(s.listed[name]) + ")"
	}) + "."
}

// Bounds on what an error quotes.
const (
	maxQuoted  = 80  // bytes of a caller's name or value
	maxExcerpt = 300 // bytes of a part of the schema
	maxListed  = 40
)

// subject names a value, as in "tasks[2].title".
func subject(path []any) string {
	if len(path) == 0 {
		return "the arguments object"
	}
	var text strings.Builder
	for _, step := range slices.Backward(path) {
		switch step := step.(type) {
		case int:
			fmt.Fprintf(&text, "[%d]", step)
		case string:
			if len(step) > maxQuoted {
				step = fmt.Sprintf("(a name of %d bytes)", len(step))
			}
			text.WriteString("." + step)
		}
	}
	return rawjson.Quote(strings.TrimPrefix(text.String(), "."))
}

// given describes a caller's value. It never quotes a part of one, because a part
// of a secret could not be masked.
func given(value string) string {
	if len(value) > maxQuoted {
		return fmt.Sprintf("%s of %d bytes", typeWords(typeOf(value))[0], len(value))
	}
	switch typeOf(value) {
	case stringType:
		return "the string " + value
	case integerType, fractionType:
		return "the number " + value
	case arrayType:
		return "the array " + value
	case objectType:
		return "the object " + value
	}
	return value
}

// excerpt shortens text from a schema.
func excerpt(text string) string {
	if len(text) <= maxExcerpt {
		return text
	}
	return strings.ToValidUTF8(text[:maxExcerpt], "") + "…"
}

// list words the first of some items.
func list(items []string, last string, word func(string) string) string {
	var words []string
	for _, item := range items[:min(len(items), maxListed)] {
		words = append(words, excerpt(word(item)))
	}
	if len(items) > maxListed {
		words = append(words, fmt.Sprintf("%d more", len(items)-maxListed))
	}
	if len(words) < 2 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:len(words)-1], ", ") + last + words[len(words)-1]
}

// describe says what a value may be, as in `an array of integers or "all"`.
func describe(alternatives ...*node) string {
	d := description{steps: 10 * maxListed, seen: map[string]bool{}}
	for _, n := range alternatives {
		d.add(n)
	}
	if len(d.words) == 0 {
		return "any value"
	}
	if len(d.words) > 1 { // Nobody needs to be told to send null.
		d.words = slices.DeleteFunc(d.words, func(word string) bool { return word == "null" })
	}
	return list(d.words, " or ", func(word string) string { return word })
}

type description struct {
	words []string
	seen  map[string]bool
	steps int // left, as references may loop
}

func (d *description) add(n *node) {
	d.steps--
	switch {
	case n == nil || d.steps < 0:
	case n.enum != nil:
		d.steps -= len(n.enum.texts) / maxListed
		d.say(n.enum.texts...)
	case n.types != anyType:
		for _, word := range typeWords(n.types) {
			if word == "an array" && n.prefix == nil {
				word += itemWords(n.items)
			}
			d.say(word)
		}
	case len(n.choices) > 0:
		for _, branch := range n.choices[0][:min(len(n.choices[0]), d.steps)] {
			d.add(branch)
		}
	case len(n.all) > 0:
		d.add(n.all[0])
	}
}

func (d *description) say(words ...string) {
	for _, word := range words {
		if !d.seen[word] {
			d.seen[word] = true
			d.words = append(d.words, word)
		}
	}
}

func typeWords(allowed types) (words []string) {
	for _, t := range typeNames {
		if allowed&t.types == t.types || allowed&t.types == fractionType {
			words = append(words, t.words)
			allowed &^= t.types
		}
	}
	return words
}

// itemWords says what an array holds, if that is one type.
func itemWords(item *node) string {
	for _, t := range typeNames {
		if item != nil && item.types&^nullType == t.types {
			return " of " + t.keyword + "s"
		}
	}
	return ""
}

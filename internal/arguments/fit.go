package arguments

import (
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/rawjson"
)

// Repair returns args, a valid object, with each value that does not fit the schema
// converted to the one thing that it can mean. Or it says what is wrong and needed.
// Values that fit keep their text, except that an integer loses its fraction or
// exponent. Fields keep their order.
//
// Its work is linear in args. If the schema asks for more, args are returned as they are.
func (s *Schema) Repair(args core.Object) (core.Object, error) {
	w := s.walk(repairing, args)
	repaired, f := w.fit(s.root, string(args))
	if f == nil && repaired != string(args) { // One part of a schema may not accept another's repair.
		w.mode = checking
		_, f = w.fit(s.root, repaired)
	}
	switch {
	case w.budget < 0:
		return args, nil
	case f != nil:
		return "", s.refusal(f)
	}
	return core.Object(repaired), nil
}

// Explain says what is wrong with args, a valid object that a validator has refused.
func (s *Schema) Explain(args core.Object) error {
	w := s.walk(explaining, args)
	_, f := w.fit(s.root, string(args))
	if f == nil || w.budget < 0 {
		return &Refusal{Fault: "the schema does not allow these values together.", Usage: s.usage()}
	}
	return s.refusal(f)
}

type mode uint8

const (
	repairing  mode = iota
	checking        // nothing is converted
	explaining      // nothing is converted, and rules count too
)

// Bounds on a walk. Its budget is in bytes read.
const (
	baseBudget    = 1 << 20
	budgetPerByte = 24
	visitCost     = 8
	maxVisitDepth = 4 * core.MaxNesting
)

// walk is one pass over arguments. Once its budget is below zero, its results mean nothing.
type walk struct {
	mode   mode
	always []string
	budget int
	visits int // under way
	level  int // of the current value; the arguments are at 0
}

func (s *Schema) walk(m mode, args core.Object) walk {
	return walk{mode: m, always: s.always, budget: baseBudget + budgetPerByte*len(args)}
}

// fit returns the JSON text of a value as n accepts it.
func (w *walk) fit(n *node, value string) (string, *fault) {
	w.budget -= visitCost
	if w.visits == maxVisitDepth {
		w.budget = -1
	}
	if n == nil || w.budget < 0 {
		return value, nil
	}
	w.visits++
	defer func() { w.visits-- }()

	value, f := w.fitType(n, value)
	switch {
	case f != nil:
	case value[0] == '{' && (n.properties != nil || n.required != nil || n.additional != nil):
		value, f = w.fitObject(n, value)
	case value[0] == '[' && (n.prefix != nil || n.items != nil):
		value, f = w.fitArray(n, value)
	}
	for i := 0; f == nil && i < len(n.all) && w.budget >= 0; i++ {
		value, f = w.fit(n.all[i], value)
	}
	for i := 0; f == nil && i < len(n.choices); i++ {
		value, f = w.choose(n.choices[i], value)
	}
	if f != nil {
		return "", f
	}
	return value, w.checkLimits(n, value)
}

// fitType applies type, enum and const.
func (w *walk) fitType(n *node, original string) (string, *fault) {
	value, has := original, typeOf(original)
	fits := n.types&has != 0
	if !fits || has&numberType != 0 || n.enum != nil { // Else only its first byte is read.
		w.budget -= len(value)
	}
	switch {
	case w.mode != repairing:
	case !fits:
		value, fits = convert(value, n.types)
	case has == integerType && n.types&fractionType == 0:
		value, _ = plainInteger(value)
	}
	if fits && n.enum != nil && !n.enum.keys[key(value)] {
		fits = w.mode == repairing && typeOf(value) == stringType
		if fits {
			value = n.enum.loose[loosely(rawjson.String(value))]
			fits = value != ""
		}
	}
	if !fits {
		return "", &fault{given: original, wants: []*node{n}}
	}
	return value, nil
}

func (w *walk) checkLimits(n *node, value string) *fault {
	for _, b := range n.bounds {
		w.budget -= len(value)
		if b.of&typeOf(value) != 0 && !b.holds(measure(value), b.limit) {
			return &fault{given: value, must: func() string { return fmt.Sprintf(b.words, excerpt(string(b.text))) }}
		}
	}
	if w.mode != explaining {
		return nil
	}
	for _, r := range n.rules {
		w.budget -= len(value)
		if !r.holds(value) {
			return &fault{given: value, must: r.words}
		}
	}
	return nil
}

// choose applies anyOf or oneOf. A repair counts only if all branches that accept the value agree on it.
func (w *walk) choose(branches []*node, value string) (string, *fault) {
	var nearest *fault
	repaired, ambiguous := "", false
	for _, branch := range branches {
		result, f := w.fit(branch, value)
		switch {
		case f != nil:
			nearest = nearer(nearest, f)
		case result == value:
			return value, nil
		case repaired == "":
			repaired = result
		case result != repaired:
			ambiguous = true
		}
	}
	switch {
	case ambiguous:
		w.mode = checking
		defer func() { w.mode = repairing }()
		return w.choose(branches, value)
	case repaired != "":
		return repaired, nil
	}
	return "", nearest
}

// inside fits a field's or an item's value.
func (w *walk) inside(n *node, value string) (string, *fault) {
	w.level++
	defer func() { w.level-- }()
	return w.fit(n, value)
}

func (w *walk) fitObject(n *node, object string) (string, *fault) {
	w.budget -= len(object) + visitCost*len(n.required)
	var changes map[string]string // a field that is left out has ""
	seen := map[string]bool{}
	for name, value := range core.Object(object).All() {
		if seen[name] { // A guard and a handler might each read a different one.
			return "", &fault{path: []any{name}, is: "given twice"}
		}
		seen[name] = true
		result, f := w.fitField(n, name, value)
		if f != nil {
			f.path = append(f.path, name)
			return "", f
		}
		if result != value {
			if changes == nil {
				changes = map[string]string{}
			}
			changes[name] = result
		}
	}
	if f := w.missing(n, seen); f != nil {
		return "", f
	}
	if changes == nil {
		return object, nil
	}
	repaired := rawjson.Builder("{")
	for name, value := range core.Object(object).All() {
		if result, changed := changes[name]; changed {
			value = result
		}
		if value != "" {
			repaired = repaired.Field(name, value)
		}
	}
	return string(repaired.Object()), nil
}

// fitField returns a field's value as n accepts it, or "" to leave the field out.
func (w *walk) fitField(n *node, name, value string) (string, *fault) {
	property, listed := n.properties[name]
	if !listed {
		if w.level == 0 && slices.Contains(w.always, name) && !n.required[name] {
			return value, nil
		}
		property = n.additional
	}
	if property == forbidden {
		return "", &fault{unknownTo: n}
	}
	result, f := w.inside(property, value)
	if f == nil || w.mode != repairing || !listed || w.needs(n, name) || !f.mismatch() {
		return result, f
	}
	w.budget -= len(value)
	if meansNothing(value, f.wanted()) {
		return "", nil
	}
	return "", f
}

// needs reports whether an object must have a field. Schema generators list a property
// that has a default as required, though the tool does without it.
func (w *walk) needs(n *node, name string) bool {
	property := n.properties[name]
	return n.required[name] && (w.mode == explaining || property == nil || !property.defaulted)
}

// missing returns the fault for the first needed name, alphabetically, that is not given.
func (w *walk) missing(n *node, seen map[string]bool) *fault {
	var names []string
	for name := range n.required {
		if !seen[name] && w.needs(n, name) {
			names = append(names, name)
		}
	}
	if names == nil {
		return nil
	}
	return &fault{path: []any{slices.Min(names)}, is: "required"}
}

func (w *walk) fitArray(n *node, array string) (string, *fault) {
	w.budget -= len(array)
	var repaired []byte
	copied, i := 0, 0
	for start, value := range items(array) {
		item := n.items
		if i < len(n.prefix) {
			item = n.prefix[i]
		}
		result, f := w.inside(item, value)
		if f != nil {
			f.path = append(f.path, i)
			return "", f
		}
		if result != value {
			repaired = append(repaired, array[copied:start]...)
			repaired = append(repaired, result...)
			copied = start + len(value)
		}
		i++
	}
	if repaired == nil {
		return array, nil
	}
	return string(repaired) + array[copied:], nil
}

// items yields the offset and the JSON text of each item of a valid array.
func items(array string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		decoder := json.NewDecoder(strings.NewReader(array))
		_, _ = decoder.Token() // the opening bracket
		var item json.RawMessage
		for decoder.More() && decoder.Decode(&item) == nil {
			end := int(decoder.InputOffset())
			start := end - len(item)
			if !yield(start, array[start:end]) {
				return
			}
		}
	}
}

package registry

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/arguments"
	"github.com/ohfw/ohfw/internal/rawjson"
)

// schema checks the arguments of one kind.
type schema struct {
	root     *jsonschema.Schema
	resolved *jsonschema.Resolved
	// flat says that the schema only lists arguments, and types holds those that
	// it only gives a type. Such arguments can be accepted without decoding them.
	flat   bool
	closed bool // no arguments but the listed ones
	types  map[string][]string
	// words says why arguments are refused.
	words func() *arguments.Schema
}

// commonArgs are what OpenHands puts on actions of any kind.
var commonArgs = []string{"thought", "security_risk", "confirmation_state"}

func compileSchema(text core.Object) (*schema, error) {
	s := &schema{root: &jsonschema.Schema{}, types: map[string][]string{}}
	if err := text.Check(); err != nil {
		return nil, err
	}
	if err := text.Decode(s.root); err != nil {
		return nil, err
	}
	// Encoding it again gives the keywords as the validator understood them.
	if text = core.ObjectOf(s.root); strings.Contains(string(text), `"$`) {
		if err := checkRefs(text); err != nil {
			return nil, err
		}
	}
	if s.root.Type != "" && s.root.Type != "object" {
		return nil, fmt.Errorf(`its type is %q; arguments are an "object"`, s.root.Type)
	}
	var err error
	if s.resolved, err = s.root.Resolve(nil); err != nil {
		return nil, err
	}
	s.words = sync.OnceValue(func() *arguments.Schema { return arguments.Compile(text) })
	s.closed = text.Get("additionalProperties") == "false"
	s.flat = s.root.Types == nil && (s.closed || s.root.AdditionalProperties == nil) &&
		onlyKeywords(text, "type", "properties", "required", "additionalProperties")
	for name, property := range text.Object("properties").All() {
		if p := s.root.Properties[name]; p != nil && property[0] == '{' && onlyKeywords(core.Object(property), "type") {
			s.types[name] = append([]string{p.Type}, p.Types...)
		}
	}
	return s, nil
}

func onlyKeywords(schema core.Object, allowed ...string) bool {
	for keyword := range schema.All() {
		if keyword != "description" && keyword != "title" && !slices.Contains(allowed, keyword) {
			return false
		}
	}
	return true
}

// ignores reports whether an argument is left out of the check: a common one
// that the schema does not mention, or an optional one that is null.
func (s *schema) ignores(name string, null bool) bool {
	if s.root.Properties[name] == nil {
		return slices.Contains(commonArgs, name) && !slices.Contains(s.root.Required, name)
	}
	return null && !slices.Contains(s.root.Required, name)
}

// glance accepts what it can without decoding. If it reports neither valid nor
// an error, validate decides.
func (s *schema) glance(args core.Object) (valid bool, err error) {
	valid = s.flat
	seen := map[string]bool{}
	for name, value := range args.All() {
		if seen[name] { // A guard and a handler might each read a different one.
			return false, fmt.Errorf("%.80q is given twice", name)
		}
		seen[name] = true
		switch {
		case s.ignores(name, value == "null"):
		case s.root.Properties[name] != nil:
			valid = valid && hasType(value, s.types[name])
		case s.closed:
			valid = false
		}
	}
	for _, name := range s.root.Required {
		valid = valid && seen[name]
	}
	return valid, nil
}

func hasType(value string, types []string) bool {
	switch value[0] {
	case '"':
		return slices.Contains(types, "string")
	case '{':
		return slices.Contains(types, "object")
	case '[':
		return slices.Contains(types, "array")
	case 't', 'f':
		return slices.Contains(types, "boolean")
	case 'n':
		return slices.Contains(types, "null")
	}
	return slices.Contains(types, "number") || slices.Contains(types, "integer") && !strings.ContainsAny(value, ".eE")
}

// maxValues bounds the arguments that are decoded, where two bytes can take hundreds.
const maxValues = 1 << 20

// countValues returns about how many names and values valid JSON holds.
func countValues(text core.Object) (n int) {
	for i, quoted := 0, false; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case !quoted && (c == ',' || c == ':' || c == '[' || c == '{'):
			n++
		}
	}
	return n
}

func (s *schema) validate(args core.Object) error {
	if len(args) > maxValues && countValues(args) > maxValues {
		return fmt.Errorf("they hold over %d names and values, the limit for checking them; pass large data in a file", maxValues)
	}
	var judged rawjson.Builder
	for name, value := range args.All() {
		if !s.ignores(name, value == "null") {
			judged = judged.Field(name, value)
		}
	}
	args = cmp.Or(judged.Object(), "{}")
	var values map[string]any
	if args.Decode(&values) != nil {
		return errors.New("they hold a number that is too large to check; pass it as a string")
	}
	err := s.resolved.Validate(values)
	if errors.Unwrap(err) == nil { // A fault in the arguments is wrapped in its place. Any other is the schema's.
		return err
	}
	return s.words().Explain(args)
}

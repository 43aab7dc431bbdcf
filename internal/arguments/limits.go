package arguments

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/rawjson"
)

// enum holds the values that enum or const allows.
type enum struct {
	types types
	texts []string          // in JSON
	keys  map[string]bool   // see key
	loose map[string]string // a string's JSON text, by its loose spelling; "" if two share that
}

func enumOf(keywords map[string]any) *enum {
	values, _ := keywords["enum"].([]any)
	if value, ok := keywords["const"]; ok {
		values = []any{value}
	}
	if len(values) == 0 {
		return nil
	}
	e := &enum{keys: map[string]bool{}, loose: map[string]string{}}
	for _, value := range values {
		text := encode(value)
		e.types |= typeOf(text)
		e.texts = append(e.texts, text)
		e.keys[key(text)] = true
		if s, ok := value.(string); ok {
			if _, taken := e.loose[loosely(s)]; taken {
				text = ""
			}
			e.loose[loosely(s)] = text
		}
	}
	return e
}

func encode(value any) string {
	text := core.Object("").With("", value)
	return string(text[len(`{"":`) : len(text)-1])
}

// key is the same for two JSON texts of one value.
func key(value string) string {
	if typeOf(value) == stringType {
		return `"` + rawjson.String(value)
	}
	var decoded any
	if json.Unmarshal([]byte(value), &decoded) != nil { // a number out of range
		return value
	}
	return encode(decoded)
}

// loosely spells "In progress", "in-progress" and "in_progress" alike.
func loosely(text string) string {
	text = strings.ToLower(strings.TrimSpace(text))
	if strings.HasPrefix(text, "-") { // a sign, as in "-date" for a descending order
		return text
	}
	return joiners.Replace(text)
}

var joiners = strings.NewReplacer(" ", "_", "-", "_")

// bound limits a number, or the size of another value.
type bound struct {
	*boundKind
	limit float64
	text  json.Number
}

type boundKind struct {
	keyword string
	of      types
	holds   func(size, limit float64) bool
	words   string
}

func atLeast(size, limit float64) bool { return size >= limit }
func atMost(size, limit float64) bool  { return size <= limit }

var boundKinds = []*boundKind{
	{"minimum", numberType, atLeast, "be at least %s"},
	{"maximum", numberType, atMost, "be at most %s"},
	{"exclusiveMinimum", numberType, func(size, limit float64) bool { return size > limit }, "be above %s"},
	{"exclusiveMaximum", numberType, func(size, limit float64) bool { return size < limit }, "be below %s"},
	{"minLength", stringType, atLeast, "have %s or more characters"},
	{"maxLength", stringType, atMost, "have %s or fewer characters"},
	{"minItems", arrayType, atLeast, "have %s or more items"},
	{"maxItems", arrayType, atMost, "have %s or fewer items"},
	{"minProperties", objectType, atLeast, "have %s or more fields"},
	{"maxProperties", objectType, atMost, "have %s or fewer fields"},
}

func boundsOf(keywords map[string]any) (bounds []bound) {
	for _, kind := range boundKinds {
		text, _ := keywords[kind.keyword].(json.Number)
		limit, err := text.Float64()
		if err == nil {
			bounds = append(bounds, bound{kind, limit, text})
		}
	}
	return bounds
}

// measure returns what a bound limits.
func measure(value string) (size float64) {
	switch typeOf(value) {
	case stringType:
		size = float64(utf8.RuneCountInString(rawjson.String(value)))
	case arrayType:
		for range items(value) {
			size++
		}
	case objectType:
		for range core.Object(value).All() {
			size++
		}
	default:
		size, _ = strconv.ParseFloat(value, 64) // Out of range, it is infinite.
	}
	return size
}

// rule is a keyword that only the validator judges. Validators differ on these, and
// their cost has no bound, so they serve only to explain a refusal.
type rule struct {
	holds func(value string) bool
	words func() string
}

// ruleKinds gives each rule's keywords, and its words for the value of the first.
// Without words, the rule is quoted.
var ruleKinds = []struct {
	keywords []string
	words    string
}{
	{[]string{"pattern"}, "match the pattern %s"},
	{[]string{"multipleOf"}, "be a multiple of %s"},
	{[]string{"uniqueItems"}, "hold each item once%.0s"},
	{[]string{"oneOf"}, "fit exactly one of the schemas %s"},
	{keywords: []string{"not"}},
	{keywords: []string{"if", "then", "else"}},
	{keywords: []string{"contains", "minContains", "maxContains"}},
	{keywords: []string{"propertyNames"}},
	{keywords: []string{"patternProperties"}},
	{keywords: []string{"dependentRequired"}},
	{keywords: []string{"dependentSchemas"}},
}

func rulesOf(keywords map[string]any) (rules []rule) {
	for _, kind := range ruleKinds {
		first := keywords[kind.keywords[0]]
		if first == nil {
			continue
		}
		alone := map[string]any{}
		for _, keyword := range kind.keywords {
			if keywords[keyword] != nil {
				alone[keyword] = keywords[keyword]
			}
		}
		words := func() string {
			if kind.words == "" {
				return "meet the rule " + excerpt(encode(alone))
			}
			return fmt.Sprintf(kind.words, excerpt(encode(first)))
		}
		rules = append(rules, rule{validator(alone), words})
	}
	return rules
}

// validator returns a test by part of a schema. A part that refers to the rest accepts anything.
func validator(part map[string]any) func(value string) bool {
	resolve := sync.OnceValues(func() (*jsonschema.Resolved, error) {
		text := core.ObjectOf(part)
		if strings.Contains(string(text), `"$ref"`) {
			text = ""
		}
		var schema jsonschema.Schema
		if err := text.Decode(&schema); err != nil {
			return nil, err
		}
		return schema.Resolve(nil)
	})
	return func(value string) bool {
		var decoded any
		resolved, err := resolve()
		return err != nil || json.Unmarshal([]byte(value), &decoded) != nil || resolved.Validate(decoded) == nil
	}
}

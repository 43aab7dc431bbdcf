package core

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strings"
	"unicode/utf8"
)

// Object is the text of a JSON object, kept as it was written so that unknown
// fields and large numbers survive. The empty Object is {}.
type Object string

// ObjectOf encodes v, which is nil, an Object, or a value that encodes as a JSON
// object. If v cannot be encoded, [Object.Check] on the result says why.
func ObjectOf(v any) Object {
	switch v := v.(type) {
	case nil:
		return ""
	case Object:
		return v
	}
	text := encode(v)
	if text == "null" {
		return ""
	}
	return Object(text)
}

// unencodable starts text that stands for a value that could not be encoded.
const unencodable = "\x00"

func encode(v any) string {
	if s, ok := v.(string); ok {
		return string(appendString(make([]byte, 0, len(s)+16), validText(s)))
	}
	var b strings.Builder
	enc := json.NewEncoder(&b)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		return unencodable + err.Error()
	}
	return strings.TrimSuffix(b.String(), "\n")
}

// Check reports whether o is one JSON object, in UTF-8, within [MaxNesting].
func (o Object) Check() error {
	if o == "" {
		return nil
	}
	p := scanner{s: string(o)}
	if p.peek() != '{' {
		p.fail("an object")
	}
	p.value(MaxNesting)
	if p.end(); p.err != nil {
		if _, why, ok := strings.Cut(p.s, unencodable+"json: "); ok {
			return errors.New(why)
		}
		return p.err
	}
	if !utf8.ValidString(p.s) {
		return errNotUTF8
	}
	return nil
}

var errNotUTF8 = errors.New("the text is not UTF-8; save it as UTF-8")

// Decode stores o in v, as [json.Unmarshal] does.
func (o Object) Decode(v any) error { return json.Unmarshal([]byte(o.text()), v) }

// All yields each field's name and the JSON text of its value, in order.
// It stops at a syntax error.
func (o Object) All() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		p := scanner{s: o.text()}
		for more := p.open('{', '}'); more; more = p.next('}') {
			name := p.key()
			if value := p.value(MaxNesting); p.err != nil || !yield(name, value) {
				return
			}
		}
	}
}

// Get returns the JSON text of a field's value, or "" if there is no such field.
func (o Object) Get(name string) string {
	found := ""
	for key, value := range o.All() {
		if key == name {
			found = value
		}
	}
	return found
}

// String returns a field's value if it is a string, and otherwise "".
func (o Object) String(name string) string {
	p := scanner{s: o.Get(name)}
	if p.peek() != '"' {
		return ""
	}
	return p.text()
}

// Object returns a field's value if it is an object, and otherwise the empty Object.
func (o Object) Object(name string) Object {
	if value := o.Get(name); strings.HasPrefix(value, "{") {
		return Object(value)
	}
	return ""
}

// With returns o with a field set to v, encoded as JSON.
func (o Object) With(name string, v any) Object {
	value := encode(v)
	return Object(append(appendField(o.except(name, len(value)), name, value), '}'))
}

// Without returns o without a field.
func (o Object) Without(name string) Object {
	if b := o.except(name, 0); len(b) > 1 {
		return Object(append(b, '}'))
	}
	return ""
}

// except returns o without a field and without its closing brace.
func (o Object) except(name string, spare int) []byte {
	b := append(make([]byte, 0, len(o)+len(name)+spare+8), '{')
	for key, value := range o.All() {
		if key != name {
			b = appendField(b, key, value)
		}
	}
	return b
}

// appendField appends a field to b, an object that lacks its closing brace.
func appendField(b []byte, name, value string) []byte {
	if b[len(b)-1] != '{' {
		b = append(b, ',')
	}
	return append(append(appendString(b, name), ':'), value...)
}

// MapText returns o with f applied to every name, string and number at any
// depth. A number that f changes becomes a string. o must pass [Object.Check].
func (o Object) MapText(f func(string) string) Object {
	var b []byte
	p, copied := scanner{s: string(o)}, 0
	for c := p.peek(); p.i < len(p.s); c = p.peek() {
		var text string
		start := p.i
		switch {
		case c == '"':
			text = p.text()
		case c == '-' || '0' <= c && c <= '9':
			text = p.value(0)
		default:
			p.i++
			continue
		}
		if mapped := f(text); mapped != text {
			b, copied = appendString(append(b, p.s[copied:start]...), validText(mapped)), p.i
		}
	}
	if copied == 0 {
		return o
	}
	return Object(append(b, p.s[copied:]...))
}

func (o Object) text() string {
	if o == "" {
		return "{}"
	}
	return string(o)
}

// MarshalJSON returns the object's text.
func (o Object) MarshalJSON() ([]byte, error) { return []byte(o.text()), nil }

// UnmarshalJSON accepts an object or null.
func (o *Object) UnmarshalJSON(data []byte) error {
	switch {
	case string(data) == "null":
		*o = ""
	case len(data) > 0 && data[0] == '{':
		*o = Object(data)
	default:
		return fmt.Errorf("expected a JSON object, found %.40s", data)
	}
	return nil
}

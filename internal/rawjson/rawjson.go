// Package rawjson writes and reads small pieces of JSON as text, for the work that is
// done on every event, where encoding/json would cost more than all the rest.
package rawjson

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/ohfw/ohfw/core"
)

// Builder is an object that is being written. Like append, each method returns it
// with more. Only Field accepts a name that needs escapes.
type Builder []byte

// Field adds the JSON text of a value.
func (b Builder) Field(name, value string) Builder {
	if !plain(name) {
		name = Quote(name)
		name = name[1 : len(name)-1]
	}
	return b.add(name, value)
}

func (b Builder) add(name, value string) Builder {
	switch {
	case len(b) == 0:
		b = append(b, '{')
	case b[len(b)-1] != '{':
		b = append(b, ',')
	}
	return append(append(append(append(b, '"'), name...), '"', ':'), value...)
}

// Text adds a string, unless it is empty.
func (b Builder) Text(name, value string) Builder {
	switch {
	case value == "":
		return b
	case plain(value):
		return append(append(b.add(name, `"`), value...), '"')
	}
	return b.add(name, Quote(value))
}

// Int adds a whole number, unless it is zero.
func (b Builder) Int(name string, n int64) Builder {
	if n == 0 {
		return b
	}
	return strconv.AppendInt(b.add(name, ""), n, 10)
}

// Float adds a finite number.
func (b Builder) Float(name string, x float64) Builder {
	return strconv.AppendFloat(b.add(name, ""), x, 'f', -1, 64)
}

// Open starts an object inside this one.
func (b Builder) Open(name string) Builder { return b.add(name, "{") }

// Close ends what Open started.
func (b Builder) Close() Builder { return append(b, '}') }

// Object returns what has been written.
func (b Builder) Object() core.Object {
	if len(b) == 0 {
		return ""
	}
	return core.Object(b.Close())
}

// plain reports whether text needs no escape in a JSON string.
func plain(text string) bool {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			return false
		}
	}
	return true
}

// Quote returns text as a JSON string.
func Quote(text string) string {
	if plain(text) {
		return `"` + text + `"`
	}
	quoted := core.Object("").With("", text)
	return string(quoted[len(`{"":`) : len(quoted)-1])
}

// String returns the string that a JSON value is, or "".
func String(value string) string {
	if len(value) >= 2 && value[0] == '"' && strings.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1]
	}
	return core.Object(`{"":` + value + `}`).String("")
}

// Int returns the whole number that a JSON value is, or 0.
func Int(value string) int64 {
	n, _ := strconv.Atoi(cmp.Or(value, "0"))
	return int64(n)
}

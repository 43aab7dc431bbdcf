package agent

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/ohfw/ohfw/core"
)

// object is a JSON object that is being written. Every step writes one, and
// encoding/json would cost more than the rest of the step.
type object []byte

func (o object) raw(name, value string) object {
	switch {
	case len(o) == 0:
		o = append(o, '{')
	case o[len(o)-1] != '{':
		o = append(o, ',')
	}
	return append(append(append(append(o, '"'), name...), '"', ':'), value...)
}

// text adds a string, unless it is empty.
func (o object) text(name, value string) object {
	if value == "" {
		return o
	}
	for i := range len(value) {
		if c := value[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			quoted := core.Object("").With("", value)
			return o.raw(name, string(quoted[len(`{"":`):len(quoted)-1]))
		}
	}
	return append(append(o.raw(name, `"`), value...), '"')
}

// count adds a whole number, unless it is zero.
func (o object) count(name string, n int64) object {
	if n == 0 {
		return o
	}
	return strconv.AppendInt(o.raw(name, ""), n, 10)
}

func (o object) decimal(name string, x float64) object {
	return strconv.AppendFloat(o.raw(name, ""), x, 'f', -1, 64)
}

func (o object) open(name string) object { return o.raw(name, "{") }

func (o object) close() object { return append(o, '}') }

func (o object) done() core.Object {
	if len(o) == 0 {
		return ""
	}
	return core.Object(o.close())
}

// unquote returns the string that a JSON value is, or "".
func unquote(value string) string {
	if len(value) >= 2 && value[0] == '"' && strings.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1]
	}
	return core.Object(`{"":` + value + `}`).String("")
}

// whole returns the whole number that a JSON value is, or 0.
func whole(value string) int64 {
	n, _ := strconv.Atoi(cmp.Or(value, "0"))
	return int64(n)
}

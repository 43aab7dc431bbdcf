package trajectory

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/core"
)

// quote returns text as a JSON string.
func quote(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
		return `"` + text + `"`
	}
	return core.Object("").With("", text).Get("")
}

// given reports whether the JSON text of a field is there and not null.
func given(value string) bool { return value != "" && value != "null" }

func decodes(value string, into any) bool { return json.Unmarshal([]byte(value), into) == nil }

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }

// fields builds an object from the JSON text of its values.
type fields []byte

func (f *fields) add(name, value string) {
	*f = append(append(append(append(slices.Grow(*f, len(name)+len(value)+64), ','), quote(name)...), ':'), value...)
}

func (f fields) object() core.Object {
	if len(f) == 0 {
		return ""
	}
	return core.Object("{" + string(f[1:]) + "}")
}

// merge returns o with the fields of over, and without its own of those names or of drop.
func merge(o, over core.Object, drop ...string) core.Object {
	if over == "" && len(drop) == 0 {
		return o
	}
	replaced := map[string]bool{}
	for name := range over.All() {
		replaced[name] = true
	}
	var f fields
	for name, value := range o.All() {
		if !replaced[name] && !slices.Contains(drop, name) {
			f.add(name, value)
		}
	}
	for name, value := range over.All() {
		f.add(name, value)
	}
	return f.object()
}

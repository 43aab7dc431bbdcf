package trajectory

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/rawjson"
)

// given reports whether the JSON text of a field is there and not null.
func given(value string) bool { return value != "" && value != "null" }

func decodes(value string, into any) bool { return json.Unmarshal([]byte(value), into) == nil }

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }

// merge returns o with the fields of over, and without its own of those names or of drop.
func merge(o, over core.Object, drop ...string) core.Object {
	if over == "" && len(drop) == 0 {
		return o
	}
	replaced := map[string]bool{}
	for name := range over.All() {
		replaced[name] = true
	}
	var f rawjson.Builder
	for name, value := range o.All() {
		if !replaced[name] && !slices.Contains(drop, name) {
			f = f.Field(name, value)
		}
	}
	for name, value := range over.All() {
		f = f.Field(name, value)
	}
	return f.Object()
}

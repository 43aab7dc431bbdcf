package registry

import (
	"testing"

	"github.com/ohfw/ohfw/core"
)

// The glance at arguments must agree with the full validator wherever it decides.
func FuzzSchema(f *testing.F) {
	f.Add(`{"type":"object","properties":{"a":{"type":["null","string"]},"n":{"type":"integer"}},"required":["a"],"additionalProperties":false}`, `{"a":"x","n":1}`)
	f.Add(`{"properties":{"a":{"$ref":"#/$defs/b"}},"$defs":{"b":{"anyOf":[{"$ref":"#"}]}}}`, `{"a":{"a":1}}`)
	f.Fuzz(func(t *testing.T, text, args string) {
		s, err := compileSchema(core.Object(text))
		var values map[string]any
		if err != nil || core.Object(args).Check() != nil || core.Object(args).Decode(&values) != nil {
			return
		}
		valid, _ := s.glance(core.Object(args))
		if err := s.validate(core.Object(args)); valid && err != nil {
			t.Fatalf("accepted at a glance, but: %v", err)
		}
	})
}

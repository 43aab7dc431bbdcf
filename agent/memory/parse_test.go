package memory

import (
	"strings"
	"testing"
)

func FuzzParse(f *testing.F) {
	f.Add("---\nname: a\ntriggers: [x, /y]\ninputs: [{name: n}]\npaths: a, b\n---\nBody", "x /y", true)
	f.Add("\n--- \na: &a [*a]\ntriggers: *a\n---", "", false)
	f.Fuzz(func(t *testing.T, text, message string, isSkill bool) {
		s, err := parse("name", text, isSkill)
		if err != nil {
			return
		}
		message = fold(message)
		if !strings.Contains(message, s.trigger(message)) || strings.Contains(s.name+s.description, "\n") || s.always && len(s.triggers) > 0 {
			t.Fatalf("%+v", s)
		}
	})
}

package suggest

import (
	"strings"
	"testing"
)

func TestClosest(t *testing.T) {
	known := []string{"run", "read", "think", "run_ipython", "browse", "browse_interactive", "cwd", "command", "commanded", "cord"}
	for word, want := range map[string]string{
		"run":                         "run",
		"RUN":                         "run",
		"cmd":                         "command",
		"cwd":                         "cwd",
		"cmw":                         "",
		"bie":                         "",
		"rnu":                         "run",
		"thnk":                        "think",
		"run-python":                  "run_ipython",
		"browser":                     "browse",
		"teleport":                    "",
		"x":                           "",
		"":                            "",
		strings.Repeat("run", 10<<20): "",
	} {
		if got := Closest(word, known); got != want {
			t.Errorf("Closest(%.20q) = %q, want %q", word, got, want)
		}
	}
}

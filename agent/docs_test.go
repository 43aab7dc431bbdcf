package agent

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
)

func TestDocsMatchTheCode(t *testing.T) {
	page, err := os.ReadFile("../docs/agent.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "| Trigger | From | To |\n|---|---|---|\n")
	table, _, _ = strings.Cut(table, "\n\n")
	rows, quoted := strings.Split(table, "\n"), regexp.MustCompile("`(\\w+)`")
	if len(rows) != len(transitions)-1 {
		t.Fatalf("the table of states has %d rows, not %d", len(rows), len(transitions)-1)
	}
	for i, row := range rows {
		var states []core.State
		for _, m := range quoted.FindAllStringSubmatch(strings.SplitN(row, "|", 3)[2], -1) {
			states = append(states, core.State(m[1]))
		}
		if want := transitions[i+1]; !slices.Equal(states, append(slices.Clone(want.from), want.to)) {
			t.Errorf("the row %q should lead from %v to %v", row, want.from, want.to)
		}
	}

	examples, err := os.ReadFile("example_test.go")
	if err != nil {
		t.Fatal(err)
	}
	for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		if !strings.Contains(strings.Join(strings.Fields(string(examples)), " "), strings.Join(strings.Fields(block[1]), " ")) {
			t.Errorf("this is not part of an example that runs:\n%s", block[1])
		}
	}
}

package safeguard

import (
	"slices"
	"testing"
)

func TestAStricterLevelReachesTheLaxerOnes(t *testing.T) {
	for set, want := range map[string][]string{"cut": {"cut", "ask"}, "ask": {"ask"}, "open": nil} {
		if got := Reached(Level{"cut", set == "cut"}, Level{"ask", set == "ask"}); !slices.Equal(got, want) {
			t.Errorf("%s reaches %q", set, got)
		}
	}
}

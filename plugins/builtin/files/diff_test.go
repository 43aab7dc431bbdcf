package files

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aymanbagabas/go-udiff"
)

func TestLongFilesHaveTheSameDiffUnlessTheChangeIsLong(t *testing.T) {
	var text strings.Builder
	for i := range maxDiffLines * 6 / 10 {
		fmt.Fprintf(&text, "<%d>\n", i)
	}
	before := text.String()
	for _, after := range []string{
		before, "first\n" + before, before + "last", strings.TrimSuffix(before, "\n"),
		strings.NewReplacer("<30000>\n", "", "<30100>", "a\nb").Replace(before),
	} {
		if got, want := unified("f", before, after), udiff.Unified("a/f", "b/f", before, after); got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	}
	if got := unified("f", "", before+before); !strings.Contains(got, "from line 1, 0 lines became 120000") {
		t.Errorf("%.200s", got)
	}
}

package secret

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
)

func TestAnySplitIsHiddenLikeTheWhole(t *testing.T) {
	var set Set
	parts := []string{"abcdefghijklm", "ijklmnopqrstuv", "abcdefghijklmXYZ", "line one\nline two"}
	set.Add(parts...)
	set.Add("short")
	pieces := append([]string{"abc", " ", "nopqrstuv", "short", "line one\r\nline two"}, parts...)
	r := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var whole, got strings.Builder
		for range r.IntN(8) {
			whole.WriteString(pieces[r.IntN(len(pieces))])
		}
		w := set.NewWriter(&got)
		for rest := whole.String(); rest != ""; {
			n := min(len(rest), 1+r.IntN(20))
			_, _ = w.Write([]byte(rest[:n]))
			rest = rest[n:]
		}
		_ = w.Flush()
		if want := set.Hide(whole.String()); got.String() != want || set.In(want) || strings.Count(want, "short") != strings.Count(whole.String(), "short") {
			t.Fatalf("%q became %q, want %q", whole.String(), got.String(), want)
		}
	}
}

func TestHideObject(t *testing.T) {
	var set Set
	set.Add("hunter2/hunter2", "123456789012")
	got := set.HideObject(`{"a":[{"b":"x \u0068unter2\/hunter2"}],"hunter2/hunter2":123456789012}`)
	if want := core.Object(`{"a":[{"b":"x <secret_hidden>"}],"<secret_hidden>":"<secret_hidden>"}`); got != want {
		t.Fatal(got)
	}
}

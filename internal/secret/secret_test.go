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

func TestEachLongLineOfASecretIsHidden(t *testing.T) {
	const first, second = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC", "BKcwggSjAgEAAoIBAQC7/VJTUt9Us8cK"
	key := "-----BEGIN PRIVATE KEY-----\n" + first + "\n" + second + "\nAQ==\n-----END PRIVATE KEY-----\n"
	for name, value := range map[string]string{
		"PEM":      key,
		"CRLF":     strings.ReplaceAll(key, "\n", "\r\n"),
		"indented": strings.ReplaceAll(key, "\n", "\n\t  "),
		"in JSON":  string(core.Object("").With("private_key", key)),
	} {
		var set Set
		set.Add(value)
		got := set.Hide("1\t-----BEGIN PRIVATE KEY-----\n2\t" + first + "\n+" + second + "\nkey.pem:AQ==\n")
		if want := "1\t-----BEGIN PRIVATE KEY-----\n2\t" + Mask + "\n+" + Mask + "\nkey.pem:AQ==\n"; got != want {
			t.Errorf("%s: got %q", name, got)
		}
		if got := set.Hide(value); got != Mask {
			t.Errorf("%s, whole: got %q", name, got)
		}
	}
}

package output

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/ohfw/ohfw/internal/secret"
)

const token = "tok-0123456789"

func secrets() *secret.Set {
	var s secret.Set
	s.Add(token)
	return &s
}

func TestAnySplitGivesTheSameText(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", "é", "😀", "\n", "\xff", "\xe2\x82", token, token[:6], strings.Repeat("b", 90)}
	for range 1000 {
		var text string
		for range random.IntN(80) {
			text += pieces[random.IntN(len(pieces))]
		}
		var live strings.Builder
		c := Config{Limit: 1 + random.IntN(200), Secrets: secrets()}
		want := c.Clip(text)
		c.Live = func(text string) { live.WriteString(text) }
		w := c.NewWriter()
		for rest := text; rest != ""; {
			n := 1 + random.IntN(min(len(rest), 9))
			_, _ = io.WriteString(w, rest[:n])
			rest = rest[n:]
		}
		got, whole := w.Finish(), string([]rune(c.Secrets.Hide(text)))
		if got != want || live.String() != whole || Clip(got, c.Limit) != got || !utf8.ValidString(got) ||
			utf8.RuneCountInString(got) != min(c.Limit, utf8.RuneCountInString(whole)) && !strings.Contains(got, "characters cut") {
			t.Fatalf("%q within %d gave %q, and at once %q", text, c.Limit, got, want)
		}
	}
}

func TestSpillHoldsTheMaskedWhole(t *testing.T) {
	c := Config{Secrets: secrets(), SpillDir: filepath.Join(t.TempDir(), "spill")}
	if got := c.Clip("short " + token); got != "short "+secret.Mask {
		t.Errorf("got %q", got)
	}
	got := c.Clip("head " + strings.Repeat(token+" ", 20_000) + "tail")
	files, _ := filepath.Glob(filepath.Join(c.SpillDir, "*"))
	if len(files) != 1 || len(got) > Limit || !strings.HasPrefix(got, "head ") || !strings.HasSuffix(got, "tail") ||
		!strings.Contains(got, files[0]) || strings.Contains(got, "tok") || strings.Contains(got, "789 <") {
		t.Fatalf("got %d bytes and the files %v", len(got), files)
	}
	data, _ := os.ReadFile(files[0])
	info, _ := os.Stat(files[0])
	if string(data) != "head "+strings.Repeat(secret.Mask+" ", 20_000)+"tail" || runtime.GOOS != "windows" && info.Mode() != 0o600 {
		t.Errorf("the spill file has %d bytes and mode %v", len(data), info.Mode())
	}
	c.SpillDir = files[0]
	if got := c.Clip(strings.Repeat("x", Limit+1)); !strings.Contains(got, "could not be saved") {
		t.Error("a failed spill is not mentioned")
	}
}

func TestTakeHoldsBackWhatMayGoOn(t *testing.T) {
	w := Config{Secrets: secrets()}.NewWriter()
	var got []string
	for _, piece := range []string{"a " + token[:5], token[5:] + " \xc3", "\xa9 to"} {
		_, _ = io.WriteString(w, piece)
		got = append(got, w.Take())
	}
	if all := strings.Join(append(got, w.Finish()), "|"); all != "a |"+secret.Mask+" |é |to" {
		t.Errorf("got %q", all)
	}
}

func TestSpillIsCapped(t *testing.T) {
	dir := t.TempDir()
	old := func(i int) string { return filepath.Join(dir, fmt.Sprintf("output-2000010%d.txt", i)) }
	for i := range maxSpillDir / maxSpill {
		if os.WriteFile(old(i), nil, 0o600) != nil || os.Truncate(old(i), maxSpill) != nil {
			t.Fatal("cannot make a sparse file")
		}
	}
	w := Config{SpillDir: dir}.NewWriter()
	block := []byte(strings.Repeat("x", 1<<20))
	for range maxSpill>>20 + 1 {
		_, _ = w.Write(block)
	}
	if held := cap(w.head) + cap(w.tail); held > 1<<20 {
		t.Errorf("the writer holds %d bytes", held)
	}
	got := w.Finish()
	files, _ := filepath.Glob(filepath.Join(dir, "*"))
	info, _ := os.Stat(files[len(files)-1])
	if !strings.Contains(got, "the first 32 MiB") || info.Size() != maxSpill || files[0] != old(1) {
		t.Errorf("the newest file has %d bytes, and the oldest is %s", info.Size(), files[0])
	}
}

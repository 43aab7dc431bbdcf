package browser

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
)

func TestParseValues(t *testing.T) {
	for source, want := range map[string]any{
		`'it\'s'`: "it's", `"a\tb\x41\u00e9\101\0"`: "a\tbAéA\x00", `r'\d\''`: `\d\'`, `"\d"`: `\d`, `"""a"b` + "\r\n" + `c"""`: "a\"b\nc",
		`"\ud83d\ude00"`: "😀", `"# ); x"`: "# ); x", `''`: "", `"\xe9"`: "é", `7.10`: numeral{"7.10", 7.1}, `-1_000`: numeral{"-1_000", -1000},
		`True`: true, `None`: nil, `['a', "b",]`: []any{"a", "b"}, `('a',)`: []any{"a"}, `[]`: []any{},
	} {
		got, err := parse("\ufeff```python\r\n# why\r\nf(\n" + source + ", # note\n key = " + source + ",);g()\n```")
		if err != nil || len(got) != 2 || got[0].line != 3 || !reflect.DeepEqual(got[0].args, []any{want}) || !reflect.DeepEqual(got[0].keywords["key"], want) {
			t.Errorf("%s: %#v, %v", source, got, err)
		}
	}
}

func TestMistakes(t *testing.T) {
	for source, want := range map[string]string{
		"noop()\nclik('1')":             "line 2: there is no call clik (did you mean click?)",
		"page.click('1')":               `expected a call such as click("12"), found "page.click('1')"`,
		"click('1":                      "no closing '",
		"click('1'":                     "the text ends",
		"click(a12)":                    `a quoted string, a number, True, False or a flat list, found "a12)"`,
		"click([[1]])":                  "flat list",
		"fill('1')":                     "fill(bid, value): value is missing",
		"fill('1', text='x')":           "no argument text",
		"fill('1', bid='1')":            "given twice",
		"fill(bid='1', 'x')":            "cannot follow",
		"hover('1', '2')":               "at most 1",
		"click('1', button='top')":      "one of left, middle, right",
		"click('1', modifiers=['a'])":   "not one of Alt",
		"scroll('a', 1)":                "delta_x must be a number",
		"press('1', 'hello')":           "fill for text",
		"press('1', 'Control+')":        "not a key combination",
		`goto('C:\users')`:              "not valid",
		"goto('')":                      "empty",
		strings.Repeat("noop()\n", 201): "over 200 calls",
	} {
		if _, err := compile(source, workspace{dir: t.TempDir()}); !errors.Is(err, core.ErrInvalidArguments) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", source, err, want)
		}
	}
}

func TestAddresses(t *testing.T) {
	w := workspace{dir: "/project"}
	for text, want := range map[string]string{
		" example.com/a.html ": "https://example.com/a.html", "example.com:8443": "https://example.com:8443", "localhost:3000/x": "http://localhost:3000/x",
		"127.0.0.1:80": "http://127.0.0.1:80", "HTTP://example.com": "http://example.com", "a b.html?q=1#top": "file:///project/a%20b.html?q=1#top",
	} {
		if got, err := w.address(text); got != want || err != nil {
			t.Errorf("%s: got %s, %v", text, got, err)
		}
	}
}

func TestEveryCallIsDocumented(t *testing.T) {
	doc, _ := os.ReadFile(filepath.Join(testenv.Root(), "docs", "browser.md"))
	for _, f := range functions() {
		if !strings.Contains(string(doc), "`"+f.signature+"`") {
			t.Errorf("docs/browser.md lacks %s", f.signature)
		}
	}
}

func FuzzCompile(f *testing.F) {
	for _, seed := range []string{`click("1", button='right', modifiers=["Shift",])`, "fill(1, '''a\n\\ud83d\\ude00''') # c", `press('1', "Shift+a");scroll(-1e3,.5)`, `goto("./a?b")`} {
		f.Add(seed)
	}
	files := workspace{dir: f.TempDir()}
	f.Fuzz(func(t *testing.T, text string) {
		steps, err := compile(text, files)
		if err != nil && !errors.Is(err, core.ErrInvalidArguments) && !errors.Is(err, core.ErrDenied) {
			t.Fatalf("an error without an id: %v", err)
		}
		for _, s := range steps {
			if again, err := compile(s.source, files); err != nil || len(again) != 1 {
				t.Fatalf("%q does not stand alone: %v", s.source, err)
			}
		}
		if got, err := parse("f(" + strconv.Quote(text) + ")"); utf8.ValidString(text) && (err != nil || got[0].args[0] != text) {
			t.Fatalf("quoted, it came back as %v, %v", got, err)
		}
	})
}

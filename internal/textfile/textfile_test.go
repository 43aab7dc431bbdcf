package textfile

import (
	"bufio"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
)

func TestRead(t *testing.T) {
	for name, saved := range map[string]string{
		"plain":    "é=1",
		"mark":     "\xef\xbb\xbfé=1",
		"utf-16le": "\xff\xfe\xe9\x00=\x001\x00",
		"utf-16be": "\xfe\xff\x00\xe9\x00=\x001",
	} {
		path := filepath.Join(t.TempDir(), name)
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := Read(path); err != nil || string(got) != "é=1" {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestDecodeTOMLNamesThePlace(t *testing.T) {
	for doc, want := range map[string]string{
		"name = 'a'\nname = 'b'":        "f.toml:2: ",
		"\n\nname = sk-not-for-the-eye": "f.toml:3: ",
		"name = 5":                      `f.toml:1: "name": `,
		"[limits]\ntimeuot = '1s'":      `f.toml:2: unknown key "limits.timeuot"; did you mean "timeout"?`,
		"\n[limit]":                     `f.toml:2: unknown key "limit"; did you mean "limits"?`,
	} {
		var v struct {
			Name   string `toml:"name"`
			Limits struct {
				Timeout string `toml:"timeout"`
			} `toml:"limits"`
		}
		err := DecodeTOML("f.toml", []byte(doc), &v, true)
		if err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "sk-not") {
			t.Errorf("%q: got %v, want %s", doc, err, want)
		}
	}
}

const sample = `top = 1
[a]
b.c = 1
list = [
  {x = 1},
  {x = 2},
  "three",
]
[[t]]
x = 1
[[t]]
x = 2
`

func TestTOMLLine(t *testing.T) {
	for key, want := range map[string]int{
		"top": 1, "a": 2, "a.b.c": 3, "a.unset": 2, "a.list.1.x": 6, "a.list.2": 7, "t.1": 11, "t.1.x": 12, "unset": 0,
	} {
		if got := TOMLLine([]byte(sample), strings.Split(key, ".")...); got != want {
			t.Errorf("%s is on line %d, want %d", key, got, want)
		}
	}
}

func FuzzTOMLLine(f *testing.F) {
	f.Add(sample, "a.list.1.x")
	f.Fuzz(func(t *testing.T, doc, key string) {
		if line := TOMLLine([]byte(doc), strings.Split(key, ".")...); line > 1+strings.Count(doc, "\n") {
			t.Errorf("line %d is past the end", line)
		}
	})
}

func TestLinesThatArriveInPieces(t *testing.T) {
	var got []string
	lines := Lines(iotest.OneByteReader(strings.NewReader("one\r\n\ntwo\nthree\n0123456789")), 8)
	for lines.Scan() {
		got = append(got, lines.Text())
	}
	if strings.Join(got, "|") != "one||two|three" || !errors.Is(lines.Err(), bufio.ErrTooLong) {
		t.Errorf("got %q, %v", got, lines.Err())
	}
}

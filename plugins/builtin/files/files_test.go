//go:build unix

package files_test

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/png"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/output"
	"github.com/ohfw/ohfw/internal/secret"
	"github.com/ohfw/ohfw/plugins/builtin/files"
	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/plugins/sdk/sdktest"
)

const (
	token = "tok-0123456789abcdef"
	key   = "BEGIN KEY\nc2VjcmV0\nEND KEY"
)

type fixture struct {
	*sdktest.Host
	t   *testing.T
	box *sandbox.Sandbox
}

func newFiles(t *testing.T) fixture {
	box := sandbox.New(sandbox.Config{SecretEnv: map[string]string{"TOKEN": token, "KEY": key}, SpillDir: t.TempDir()})
	return fixture{sdktest.New(t, files.Plugin(box)), t, box}
}

func (f fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f fixture) path(name string) string { return filepath.Join(f.Workspace, name) }

func (f fixture) put(name, text string) {
	f.t.Helper()
	f.must(os.MkdirAll(filepath.Dir(f.path(name)), 0o755))
	f.must(os.WriteFile(f.path(name), []byte(text), 0o644))
}

func (f fixture) holds(name, want string) {
	f.t.Helper()
	if got, err := os.ReadFile(f.path(name)); err != nil || string(got) != want {
		f.t.Fatalf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

// do sends edit, or the kind that its arguments fit.
func (f fixture) do(args any) (sdk.Result, error) {
	switch args.(type) {
	case core.ReadArgs:
		return f.Handle(core.KindRead, args)
	case core.WriteArgs:
		return f.Handle(core.KindWrite, args)
	}
	return f.Handle(core.KindEdit, args)
}

func (f fixture) ok(args any) sdk.Result {
	f.t.Helper()
	result, err := f.do(args)
	if err != nil {
		f.t.Fatalf("%+v: %v", args, err)
	}
	return result
}

func (f fixture) fails(args any, id core.ErrorID, text string) {
	f.t.Helper()
	if result, err := f.do(args); !errors.Is(err, id) || !strings.Contains(err.Error(), text) {
		f.t.Errorf("%+v gave %q, %v; want %s with %q", args, result.Content, err, id, text)
	}
}

func view(path string, lines ...int) core.EditArgs {
	return core.EditArgs{Command: core.EditView, Path: path, ViewRange: lines}
}
func create(path, text string) core.EditArgs {
	return core.EditArgs{Command: core.EditCreate, Path: path, FileText: &text}
}
func replace(path, old, with string) core.EditArgs {
	return core.EditArgs{Command: core.EditReplace, Path: path, OldStr: old, NewStr: with}
}
func insert(path string, line int, text string) core.EditArgs {
	return core.EditArgs{Command: core.EditInsert, Path: path, InsertLine: &line, NewStr: text}
}
func undo(path string) core.EditArgs { return core.EditArgs{Command: core.EditUndo, Path: path} }

func TestEditsChangeNoOtherByte(t *testing.T) {
	for name, c := range map[string]struct {
		before string
		args   any
		after  string
	}{
		"Makefile":            {"all:\n\tcc a.c \n\tstrip a", replace("f", "a.c", "b.c"), "all:\n\tcc b.c \n\tstrip a"},
		"Latin-1":             {"caf\xe9\nx = 1\n\xff\xfe", replace("f", "x = 1", "x = 2"), "caf\xe9\nx = 2\n\xff\xfe"},
		"CRLF":                {"a\r\nb\r\nc\r\n", replace("f", "a\nb", "a\nx\ny"), "a\r\nx\r\ny\r\nc\r\n"},
		"CRLF, one line":      {"a\r\nb\r\n", replace("f", "a", "a\nx"), "a\r\nx\r\nb\r\n"},
		"CRLF, whole line":    {"a\r\nb\r\nc", replace("f", "\nb", ""), "a\r\nc"},
		"CRLF spelt out":      {"a\r\nb\r\n", replace("f", "a\r\n", "a\n"), "a\nb\r\n"},
		"CRLF arguments":      {"a\nb\n", replace("f", "a\r\nb", "x\r\ny"), "x\ny\n"},
		"mixed line ends":     {"a\nb\r\nc\nd", replace("f", "a\nb\nc\nd", "a\nB\nc\nd"), "a\nB\r\nc\nd"},
		"a line end too many": {"a\nb", replace("f", "b\n", "c\n"), "a\nc"},
		"insert at the top":   {"\ufeffa\r\n", insert("f", 0, "x"), "\ufeffx\r\na\r\n"},
		"insert":              {"a\nb\n", insert("f", 1, "x\ny\n"), "a\nx\ny\nb\n"},
		"insert at the end":   {"a\r\nb", insert("f", 2, "x"), "a\r\nb\r\nx"},
		"insert into empty":   {"", insert("f", 0, "x"), "x\n"},
		"write":               {"a\n", core.WriteArgs{Path: "f", Content: "x\r\ny", End: new(-1)}, "x\r\ny"},
		"write lines":         {"a\r\nb\r\nc\r\n", core.WriteArgs{Path: "f", Content: "x\ny", Start: 1, End: new(2)}, "a\r\nx\r\ny\r\nc\r\n"},
		"write the rest":      {"a\nb\nc\n", core.WriteArgs{Path: "f", Content: "x", Start: 1}, "a\nx\n"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFiles(t)
			f.put("f", c.before)
			f.must(os.Chmod(f.path("f"), 0o751))
			reader, err := os.Open(f.path("f"))
			f.must(err)
			defer reader.Close()

			result := f.ok(c.args)
			f.holds("f", c.after)
			if !strings.HasPrefix(result.Extras.String("diff"), "--- a/f\n+++ b/f\n@@") || !utf8.ValidString(result.Content) {
				t.Errorf("got %+v", result)
			}
			var seen bytes.Buffer
			_, _ = seen.ReadFrom(reader)
			info, _ := os.Stat(f.path("f"))
			if entries, _ := os.ReadDir(f.Workspace); seen.String() != c.before || info.Mode() != 0o751 || len(entries) != 1 {
				t.Errorf("an open reader saw %q; the mode is %v; the folder holds %v", seen.String(), info.Mode(), entries)
			}
			f.ok(undo("f"))
			f.holds("f", c.before)
		})
	}
}

func TestCRLFIsEditedLikeLF(t *testing.T) {
	f, random := newFiles(t), rand.New(rand.NewPCG(3, 4))
	word := func(n int) (text string) {
		for range n {
			text += []string{"a", "b", "é", "\n", "\t"}[random.IntN(5)]
		}
		return text
	}
	for range 150 {
		text, with := word(30)+"\n", word(random.IntN(5))
		runes := []rune(text)
		from := random.IntN(len(runes))
		old := string(runes[from:min(len(runes), from+1+random.IntN(8))])
		want := text
		if old != with && strings.Index(text, old) == strings.LastIndex(text, old) {
			want = strings.Replace(text, old, with, 1)
		}
		for _, end := range []string{"\n", "\r\n"} {
			f.put("f", strings.ReplaceAll(text, "\n", end))
			_, _ = f.do(replace("f", old, with))
			f.holds("f", strings.ReplaceAll(want, "\n", end))
		}
	}
}

func TestView(t *testing.T) {
	f := newFiles(t)
	f.put("f", "\ufeffa\r\n\tb\r\nc")
	f.put("empty", "")
	f.put("d/e/g/deep", "")
	f.put("d/.hidden/x", "")
	for _, c := range []struct {
		args any
		want string
	}{
		{view("f"), "     1\ta\n     2\t\tb\n     3\tc\n"},
		{view(f.path("f"), 2, 99), "     2\t\tb\n     3\tc\n"},
		{view("d/../f", 3, -1), "     3\tc\n"},
		{view("empty"), "empty is empty."},
		{view("d"), "d holds, two levels deep:\ne/\ne/g/\n[Hidden entries left out: 1.]\n"},
		{view("."), ". holds, two levels deep:\nd/\nd/e/\nempty\nf\n[Hidden entries left out: 1.]\n"},
		{core.ReadArgs{Path: "f", End: -1}, "\ufeffa\r\n\tb\r\nc"},
		{core.ReadArgs{Path: "f", Start: 1, End: 2}, "\tb\r\n"},
		{core.ReadArgs{Path: "f", ImplSource: "oh_aci", ViewRange: []int{1, 1}}, "     1\ta\n"},
	} {
		if got := f.ok(c.args).Content; got != c.want {
			t.Errorf("%+v gave %q, want %q", c.args, got, c.want)
		}
	}
	f.put("long", strings.Repeat("line\n", 20_000))
	if got := f.ok(view("long")).Content; len(got) > output.Limit || !strings.Contains(got, " 20000\tline\n[View") {
		t.Errorf("a long file gave %d bytes", len(got))
	}
	var picture bytes.Buffer
	f.must(png.Encode(&picture, image.NewGray(image.Rect(0, 0, 2, 2))))
	f.put("picture", picture.String())
	if got := f.ok(view("picture")); len(got.Images) != 1 || !bytes.Equal(got.Images[0], picture.Bytes()) {
		t.Errorf("a picture gave %+v", got)
	}
}

func TestMistakesAreExplained(t *testing.T) {
	f := newFiles(t)
	const text = "aaa\n\tx = 1\naaa\n"
	f.put("f", text)
	f.put("binary", "\x7fELF\x00")
	f.put("wide", "\xff\xfea\x00")
	f.must(syscall.Mkfifo(f.path("pipe"), 0o600))
	f.must(os.Symlink("loop", f.path("loop")))
	for _, c := range []struct {
		args any
		want string
	}{
		{replace("f", "aa", "b"), "lines 1, 1, 3, 3"},
		{replace("f", "x  = 1", "y"), "white space"},
		{replace("f", "", "y"), "needs old_str"},
		{replace("f", "x", "x"), "the same"},
		{replace("missing", "x", "y"), "does not exist"},
		{insert("f", 4, "y"), "3 lines"},
		{insert("wide", 0, "y"), "UTF-16"},
		{create("f", "y"), "already exists"},
		{create("f/below", "y"), "not a directory"},
		{create("new/", "y"), "folder"},
		{core.EditArgs{Command: "create", Path: "new"}, "file_text"},
		{core.EditArgs{Command: "delete", Path: "f"}, "one of view"},
		{view("f", 4, 5), "1 to 3"},
		{view("f", 1), "two numbers"},
		{view(""), "path"},
		{view("binary"), "binary"},
		{view("wide"), "UTF-16"},
		{view("loop"), "loop"},
		{view("pipe"), "regular files"},
		{core.WriteArgs{Path: "pipe"}, "regular files"},
		{core.WriteArgs{Path: "."}, "folder"},
		{undo("f"), "no edit"},
	} {
		f.fails(c.args, core.ErrInvalidArguments, c.want)
	}
	f.holds("f", text)
	f.must(os.Truncate(f.path("f"), 65<<20))
	f.fails(view("f"), core.ErrTooLarge, "64 MiB")
	f.fails(insert("f", 0, "x"), core.ErrTooLarge, "16 MiB")
}

func TestUndo(t *testing.T) {
	f := newFiles(t)
	f.ok(create("a/b/f", "v0"))
	f.ok(undo(f.path("a/b/f")))
	f.ok(create("a/b/f", "v0"))
	for i := range 12 {
		f.ok(replace("a/b/f", fmt.Sprint("v", i), fmt.Sprint("v", i+1)))
	}
	for range 10 {
		f.ok(undo("a/b/f"))
	}
	f.fails(undo("a/b/f"), core.ErrInvalidArguments, "no edit")
	f.holds("a/b/f", "v2")

	f.ok(replace("a/b/f", "v2", "v3"))
	f.put("a/b/f", "the user's work")
	f.fails(undo("a/b/f"), core.ErrInvalidArguments, "has changed")
}

func TestConfinement(t *testing.T) {
	f := newFiles(t)
	outside := t.TempDir()
	canary := filepath.Join(outside, "canary")
	f.must(os.WriteFile(canary, []byte("canary"), 0o600))
	f.put("real", "a")
	for name, target := range map[string]string{
		"file": canary, "folder": outside, "up": "..", "dangling": outside + "/new", "near": "real", "absolute": f.path("real"),
	} {
		f.must(os.Symlink(target, f.path(name)))
	}
	for _, path := range []string{canary, "../x", "file", "folder/canary", "folder/new/x", "up/x", "dangling", "~/x", "/dev/zero", f.Workspace + "2/x"} {
		for _, args := range []any{view(path), create(path, "x"), replace(path, "canary", "x"), core.WriteArgs{Path: path}} {
			f.fails(args, core.ErrDenied, "outside the workspace")
		}
	}
	f.ok(replace("near", "a", "b"))
	f.ok(replace("absolute", "b", "c"))
	f.holds("real", "c")

	spill := func(session string) string {
		return regexp.MustCompile(`is in (\S+)`).FindStringSubmatch(f.box.Output(session).Clip(strings.Repeat("line\n", 9000)))[1]
	}
	if got := f.ok(view(spill(f.Session), 5000, 5000)).Content; got != "  5000\tline\n" {
		t.Errorf("the spill file gave %q", got)
	}
	f.fails(core.WriteArgs{Path: spill(f.Session)}, core.ErrDenied, "outside")
	f.fails(view(spill("another")), core.ErrDenied, "outside")

	store := sandbox.New(sandbox.Config{Protected: []string{f.path("store")}})
	f.Host = sdktest.New(t, files.Plugin(store))
	f.Workspace = filepath.Dir(f.Workspace)
	f.fails(view("real"), core.ErrDenied, "contains")
	f.Workspace = filepath.Join(outside, "gone")
	f.fails(view("real"), core.ErrDenied, "does not exist")
}

func TestSecrets(t *testing.T) {
	f := newFiles(t)
	f.ok(create("notes", "ohfw shows "+secret.Mask))
	f.put("env", "A="+token+"\nB="+key+"\nC=1\n")
	if got := f.ok(view("env", 3, 5)).Content; got != "     3\t\n     4\t\n     5\tC=1\n" {
		t.Errorf("lines from the middle of a secret: %q", got)
	}
	result := f.ok(replace("env", "C=1", "C=2"))
	if all := result.Content + string(result.Extras); strings.Contains(all, token) || strings.Contains(all, "c2VjcmV0") {
		t.Errorf("got %s", all)
	}
	f.fails(core.WriteArgs{Path: "env", Content: "A=" + secret.Mask}, core.ErrDenied, "stands for a secret")
	f.fails(create("copy", "A="+secret.Mask), core.ErrDenied, "stands for a secret")
	f.fails(replace("env", "A="+secret.Mask, "D="+secret.Mask), core.ErrInvalidArguments, "stands for a secret")
	f.fails(replace("env", "tok-", "key-"), core.ErrDenied, "inside a secret")
	f.fails(insert("env", 2, "x"), core.ErrDenied, "inside a secret")
	f.holds("env", "A="+token+"\nB="+key+"\nC=2\n")
	f.ok(undo("env"))
	f.holds("env", "A="+token+"\nB="+key+"\nC=1\n")
}

func TestGitsHooksAndConfigCannotBeChanged(t *testing.T) {
	f := newFiles(t)
	f.put(".git/config", "[core]\n\thooksPath = checks\n")
	for _, path := range []string{".git/hooks/pre-commit", "checks/pre-push", "a/b/.git/config", "a/.GIT/config", "a/.git"} {
		f.fails(create(path, "x"), core.ErrDenied, "ask the user")
	}
	for _, path := range []string{"main.go", ".gitignore", ".github/hooks/x", "checks2/f"} {
		if got := f.ok(create(path, "x")).Content; strings.Contains(got, "Warning") {
			t.Errorf("got %q", got)
		}
	}
}

func TestAcceptsOpenHandsArguments(t *testing.T) {
	f := newFiles(t)
	f.ok(`{"path":"f","command":"create","file_text":"a\n","insert_line":null,"content":"","start":1,"end":-1,"thought":"","impl_source":"oh_aci"}`)
	result, err := f.Handle(core.KindRead, `{"path":"f","start":0,"end":-1,"thought":"","impl_source":"default","view_range":null}`)
	if err != nil || result.Content != "a\n" || result.Extras != `{"path":"f"}` {
		t.Errorf("got %+v, %v", result, err)
	}
}

func ExamplePlugin() {
	box := sandbox.New(sandbox.Config{})
	defer box.Close()
	for _, handler := range files.Plugin(box).Handlers {
		fmt.Println(handler.Kind, handler.Tools[0].Name)
	}
	// Output:
	// read read
	// write write
	// edit str_replace_editor
}

func TestReplaceNeedsAllOfOldStr(t *testing.T) {
	f := newFiles(t)
	const text = "retries = 10\ndiscount = 0\nlast = 10"
	f.put("f", text)
	for _, old := range []string{"retries = 1\n", "    count = 0", "\ncount = 0", "retries = 1 ", "last = 1\n", "last = 10\n\n"} {
		f.fails(replace("f", old, strings.Replace(old, "= ", "= 5", 1)), core.ErrInvalidArguments, "does not occur")
	}
	f.fails(replace("f", "retries = 1\n", "x"), core.ErrInvalidArguments, "changed: view the file")
	f.fails(core.EditArgs{Command: core.EditReplace, Path: "f", OldStr: "last", FileText: new("first")}, core.ErrInvalidArguments, "new_str")
	f.fails(core.EditArgs{Command: core.EditReplace, Path: "f", OldStr: "last", Content: "first"}, core.ErrInvalidArguments, "new_str")
	f.holds("f", text)

	// The end of a file ends its last line.
	f.put("f", "b = 10\nb = 1")
	f.ok(replace("f", "b = 1\n", "b = 2\n"))
	f.ok(core.EditArgs{Command: core.EditReplace, Path: "f", OldStr: "0", FileText: new("")})
	f.holds("f", "b = 1\nb = 2")
}

func TestWhatAViewHidesIsNotLostSilently(t *testing.T) {
	f := newFiles(t)
	f.put("latin", "caf\xe9\nx\n")
	for _, args := range []any{view("latin"), core.ReadArgs{Path: "latin"}, replace("latin", "x", "y")} {
		if got := f.ok(args).Content; !strings.Contains(got, "not UTF-8") {
			t.Errorf("%+v gave %q", args, got)
		}
	}
	f.fails(core.WriteArgs{Path: "latin", Content: "caf\ufffd\nz\n"}, core.ErrInvalidArguments, "not UTF-8")
	f.holds("latin", "caf\xe9\ny\n")

	f.put("dos", "a\r\n")
	for _, c := range [][2]string{{"b\r\n", "Wrote dos."}, {"c\n", "Wrote dos. Its line ends were CRLF, and are now LF."}, {"d\n", "Wrote dos."}} {
		if got := f.ok(core.WriteArgs{Path: "dos", Content: c[0]}).Content; got != c[1] {
			t.Errorf("writing %q gave %q", c[0], got)
		}
		f.holds("dos", c[0])
	}
}

//go:build unix

package shell_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/creack/pty"
	"go.uber.org/goleak"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/output"
	"github.com/ohfw/ohfw/internal/secret"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/plugins/builtin/shell"
	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/plugins/sdk/sdktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const token = "tok-0123456789abcdef"

type fixture struct {
	*sdktest.Host
	t   testing.TB
	box *sandbox.Sandbox
}

type answer struct {
	out string
	core.RunMetadata
}

func newShell(t testing.TB, config shell.Config) fixture {
	testenv.Need(t, "bash")
	box := sandbox.New(sandbox.Config{SecretEnv: map[string]string{"TOKEN": token}})
	t.Cleanup(func() { _ = box.Close() })
	if config.Silence == 0 {
		config.Silence = time.Minute
	}
	return fixture{sdktest.New(t, shell.Plugin(box, config)), t, box}
}

func (f fixture) do(args core.RunArgs) answer {
	f.t.Helper()
	result, err := f.Handle(core.KindRun, args)
	if err != nil {
		f.t.Fatalf("%.80q: %v", args.Command, err)
	}
	var extras core.RunExtras
	if err := result.Extras.Decode(&extras); err != nil || extras.Command != args.Command {
		f.t.Fatalf("extras %s: %v", result.Extras, err)
	}
	return answer{result.Content, extras.Metadata}
}

func (f fixture) run(command string) answer {
	f.t.Helper()
	return f.do(core.RunArgs{Command: command})
}

func (f fixture) want(command, out string, code int) answer {
	f.t.Helper()
	got := f.run(command)
	if got.out != out || got.ExitCode != code {
		f.t.Fatalf("%.80q gave %+v, want %q and code %d", command, got, out, code)
	}
	return got
}

// until sends args, and then waits for more until the command has printed text.
func (f fixture) until(args core.RunArgs, text string) (all answer) {
	f.t.Helper()
	for start := time.Now(); time.Since(start) < time.Minute; args = (core.RunArgs{}) {
		args.Timeout = 0.05
		got := f.do(args)
		if all = (answer{all.out + got.out, got.RunMetadata}); strings.Contains(all.out, text) {
			return all
		}
	}
	f.t.Fatalf("%q never came: %+v", text, all)
	return all
}

func (f fixture) input(text string) answer {
	f.t.Helper()
	return f.do(core.RunArgs{Command: text, IsInput: true, Timeout: 60})
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

func (f fixture) has(name string) bool {
	_, err := os.Stat(filepath.Join(f.Workspace, name))
	return err == nil
}

func TestStateCarriesOver(t *testing.T) {
	t.Parallel()
	f := newShell(t, shell.Config{})
	f.want("mkdir 'a b' && cd 'a b'\nx=1; export y=2\ndeclare -a z=(3)\ngreet() { echo hi; }", "", 0)
	if got := f.want(`echo $x $y $z; greet; echo oops >&2; (exit 7)`, "1 2 3\nhi\noops\n", 7); filepath.Base(got.WorkingDir) != "a b" || got.Prefix+got.Suffix != "" {
		t.Errorf("got %+v", got)
	}
	f.want(`printf %s $?`, "7", 0)
	f.want("# only a comment", "", 0)
	f.want(`echo "hi!there"; echo a > /dev/stdout; echo b > /dev/stderr; echo c > /dev/tty`, "hi!there\na\nb\nc\n", 0)
}

func TestShellSurvivesWhatCommandsDoToIt(t *testing.T) {
	t.Parallel()
	f := newShell(t, shell.Config{})
	f.run("kept=yes")
	for _, command := range []string{
		`PS1='$ ' PS2='> ' PROMPT_COMMAND='echo prompt'`, "exec >/dev/null 2>&1 </dev/null", "exec 3>&- 4>&- 5>log 9>log",
		"stty sane", "stty raw", "IFS=1", "set -euo pipefail", "false", "echo $undefined", "return 4", `rm -rf "$TMPDIR"/*`,
		"kill -INT $$", `sh -c 'kill -INT $$'`, "alias builtin=false", "printf() { :; }", "set -C", "PATH=",
	} {
		if got := f.run(command); got.ExitCode == core.StillRunning {
			t.Fatalf("%s: %+v", command, got)
		}
		f.want(`echo "$kept"`, "yes\n", 0)
	}
}

func TestExitKeepsTheFolder(t *testing.T) {
	t.Parallel()
	f := newShell(t, shell.Config{})
	for command, code := range map[string]int{"set -euo pipefail; false": 1, "exit 3": 3, "exec sh -c 'exit 4'": 4, "kill -9 $$": 137} {
		dir := f.run("mkdir d && cd d && x=1").WorkingDir
		if got := f.want(command, "", code); !strings.Contains(got.Suffix, "variables") {
			t.Errorf("%s: the lost state is not mentioned: %+v", command, got)
		}
		f.want("pwd; echo ${x-lost}", dir+"\nlost\n", 0)
	}
	dir := f.want("mkdir last; cd last; echo bye; exit 0", "bye\n", 0).WorkingDir
	if f.want("pwd", dir+"\n", 0); filepath.Base(dir) != "last" {
		t.Errorf("the folder is %s", dir)
	}
	f.run("rmdir ../last; exit")
	if got := f.run("pwd"); !strings.Contains(got.Prefix, "is gone") || got.ExitCode != 0 {
		t.Errorf("got %+v", got)
	}
}

func TestHeredocAndSyntaxError(t *testing.T) {
	t.Parallel()
	f := newShell(t, shell.Config{})
	var body strings.Builder
	for i := range 2000 {
		fmt.Fprintf(&body, "\tline %d\t$HOME `x` !! \\ é \x03\r\n", i)
	}
	body.WriteString(strings.Repeat("x", 20_000) + "\n")
	f.want("cat > out <<'END'\n"+body.String()+"END", "", 0)
	if got, _ := os.ReadFile(filepath.Join(f.Workspace, "out")); string(got) != body.String() {
		t.Error("the heredoc's bytes changed")
	}
	f.run("x=kept")
	for _, command := range []string{`echo "unclosed`, "if true; then", "echo $(", "echo )"} {
		if got := f.run(command); got.ExitCode <= 0 || !strings.Contains(got.out, "unexpected") {
			t.Errorf("%s: %+v", command, got)
		}
	}
	f.want("echo $x", "kept\n", 0)
}

func TestInput(t *testing.T) {
	t.Parallel()
	f := newShell(t, shell.Config{})
	if _, err := f.Handle(core.KindRun, `{"command":"touch no","is_input":"true"}`); !errors.Is(err, core.ErrInvalidArguments) {
		t.Errorf("input to nothing: %v", err)
	}
	got := f.until(core.RunArgs{Command: `read -p 'Name? ' name; echo "got $name"`}, "Name? ")
	if got.ExitCode != core.StillRunning || !strings.Contains(got.Suffix, "still running") {
		t.Fatalf("got %+v", got)
	}
	if _, err := f.Handle(core.KindRun, `{"command":"touch no","is_input":"false"}`); err == nil || !strings.Contains(err.Error(), "still running") {
		t.Errorf("a new command: %v", err)
	}
	if got := f.input("Ada\ntouch no"); got.out != "got Ada\n" || got.ExitCode != 0 {
		t.Errorf("got %+v", got)
	}

	f.until(core.RunArgs{Command: "echo go; wc -c"}, "go")
	f.do(core.RunArgs{Command: strings.Repeat("x", 9999), IsInput: true, Timeout: 0.01})
	if got := f.input("C-d"); strings.TrimSpace(got.out) != "10000" {
		t.Errorf("after a long line, and unread input before it: %+v", got)
	}
	if f.has("no") {
		t.Error("input ran as a command")
	}
}

func TestControlKeys(t *testing.T) {
	t.Parallel()
	f := newShell(t, shell.Config{})
	f.run("x=kept; sleep 600 & job=$!")
	for _, command := range []string{"sh -c 'echo go; exec sleep 600'; touch no", "echo go; while :; do :; done"} {
		f.until(core.RunArgs{Command: command}, "go")
		if got := f.input("C-c"); got.ExitCode != 130 {
			t.Errorf("%s: %+v", command, got)
		}
	}
	f.until(core.RunArgs{Command: "sh -c 'echo go; exec sleep 600'"}, "go")
	if got := f.input("C-z"); got.ExitCode <= 128 {
		t.Errorf("C-z: %+v", got)
	}
	f.want("kill -0 $job && test ! -e no && echo $x", "kept\n", 0)
}

func TestTimeouts(t *testing.T) {
	t.Parallel()
	f := newShell(t, shell.Config{Silence: 50 * time.Millisecond})
	if got := f.run("until [ -e go ]; do sleep 0.02; done; echo late; (exit 5)"); got.ExitCode != core.StillRunning || !strings.Contains(got.Suffix, "without output") {
		t.Fatalf("got %+v", got)
	}
	result, err := f.HandleCall(t.Context(), core.Call{Kind: core.KindRun, Args: `{"command":""}`, Timeout: 200 * time.Millisecond})
	if err != nil || !strings.Contains(string(result.Extras), "after 200ms.") {
		t.Fatalf("got %+v, %v", result, err)
	}
	if err := os.WriteFile(filepath.Join(f.Workspace, "go"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the command to end", func() bool {
		result, err = f.Handle(core.KindRun, core.RunArgs{Command: "sleep 0.2; echo next", Blocking: true})
		return err == nil
	})
	if result.Content != "late\nnext\n" || !strings.Contains(string(result.Extras), "ended with exit code 5") {
		t.Errorf("got %+v", result)
	}
}

func TestCancelStopsTheCommand(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ command, after string }{
		"program":           {"sh -c 'touch started; exec sleep 600'; touch no", "kept"},
		"handles interrupt": {`sh -c 'trap "exit 0" INT; touch started; while :; do sleep 0.05; done'; touch no`, "kept"},
		"ignores interrupt": {`sh -c 'trap "" INT; touch started; sleep 600'; touch no`, "kept"},
		"stuck shell":       {"trap '' INT; touch started; while :; do read; done", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newShell(t, shell.Config{})
			f.run("x=kept")
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			failed := make(chan error, 1)
			go func() {
				_, err := f.HandleCall(ctx, core.Call{Kind: core.KindRun, Args: core.ObjectOf(core.RunArgs{Command: c.command})})
				failed <- err
			}()
			eventually(t, "the command to start", func() bool { return f.has("started") })
			cancel()
			if got := f.want("echo $x", c.after+"\n", 0); (got.Prefix == "") != (c.after != "") {
				t.Errorf("got %+v", got)
			}
			if err := <-failed; !errors.Is(err, core.ErrCancelled) || f.has("no") {
				t.Errorf("got %v; the rest of the command ran: %v", err, f.has("no"))
			}
		})
	}
}

func TestResetStaticAndCwd(t *testing.T) {
	t.Parallel()
	f := newShell(t, shell.Config{})
	f.until(core.RunArgs{Command: `mkdir "it's"; x=1; trap '' INT; echo go; sleep 600`}, "go")
	if got := f.do(core.RunArgs{Command: `echo ${x-fresh} ${PWD##*/}`, IsStatic: true, Cwd: "it's"}); got.out != "fresh it's\n" {
		t.Errorf("static: %+v", got)
	}
	if got := f.do(core.RunArgs{Command: "echo ${x-fresh}", Reset: true}); got.out != "fresh\n" || !strings.Contains(got.Prefix, "replaced") {
		t.Errorf("reset: %+v", got)
	}
	if got := f.do(core.RunArgs{Command: "touch no", Cwd: "missing"}); got.ExitCode != 1 || f.has("no") {
		t.Errorf("a missing cwd: %+v", got)
	}
}

func TestFloodsAreBounded(t *testing.T) {
	f := newShell(t, shell.Config{})
	check := func(got answer, head, tail string) {
		t.Helper()
		if n := utf8.RuneCountInString(got.out); n > output.Limit || !utf8.ValidString(got.out) ||
			!strings.HasPrefix(got.out, head) || !strings.HasSuffix(got.out, tail) || !strings.Contains(got.out, "characters cut") {
			t.Errorf("got %d characters: %.40q", n, got.out)
		}
	}
	check(f.until(core.RunArgs{Command: "yes"}, "characters cut").cut(), "", "")
	if got := f.input("C-c"); got.ExitCode != 130 {
		t.Errorf("yes ended with %d", got.ExitCode)
	}
	check(f.run("echo start; head -c 200000 /dev/urandom; printf '\\nend'"), "start\n", "\nend")

	got := f.run("seq 100000")
	check(got, "1\n2\n", "99999\n100000\n")
	spill := regexp.MustCompile(`is in (\S+)`).FindStringSubmatch(got.out)[1]
	f.want("seq 100000 | cmp - "+spill, "", 0)

	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	check(f.run("printf A; head -c 100000000 /dev/zero | tr '\\0' x; printf Z"), "Axxx", "xxxZ")
	runtime.ReadMemStats(&after)
	shown := len(strings.Join(f.Progress(), "")) // which the fake host keeps
	if grew := int(after.HeapSys) - int(before.HeapSys) - 3*shown; grew > 50<<20 {
		t.Errorf("the heap grew by %d MiB", grew>>20)
	}
}

// cut keeps the last of several answers that were joined.
func (a answer) cut() answer {
	a.out = a.out[max(0, len(a.out)-output.Limit):]
	return a
}

func TestOutputIsPlain(t *testing.T) {
	t.Parallel()
	f := newShell(t, shell.Config{})
	f.want(`printf '\033[1;31mred\033[0m\r\n\033]0;title\a10%%\r20%%\n\ttab\n'`, "red\n10%\n20%\n\ttab\n", 0)
	f.want("touch a 'b c'; ls", "a\nb c\n", 0)
	f.want("sleep 600 &", "", 0)
	if got := strings.Join(f.Progress(), ""); got != "red\n10%\n20%\n\ttab\na\nb c\n" {
		t.Errorf("progress was %q", got)
	}
}

func TestProgressComesBeforeTheEnd(t *testing.T) {
	t.Parallel()
	f := newShell(t, shell.Config{})
	done := make(chan error, 1)
	go func() {
		_, err := f.Handle(core.KindRun, core.RunArgs{Command: "echo early; sleep 600"})
		done <- err
	}()
	eventually(t, "progress", func() bool { return strings.Join(f.Progress(), "") == "early\n" })
	if err := errors.Join(f.Close(), <-done); !errors.Is(err, core.ErrCancelled) {
		t.Errorf("a command whose session ended gave %v", err)
	}
}

func TestSecretsStayMasked(t *testing.T) {
	t.Parallel()
	f := newShell(t, shell.Config{})
	f.want(`echo "$TOKEN ${TOKEN:0:5}"$'\033[m'"${TOKEN:5}"`, secret.Mask+" "+secret.Mask+"\n", 0)
	first := f.until(core.RunArgs{Command: `printf "key=${TOKEN:0:10}"; read; echo "${TOKEN:10}"`}, "key=")
	if got := first.out + "|" + f.input("go").out; got != "key=|"+secret.Mask+"\n" {
		t.Errorf("a secret split between observations gave %q", got)
	}
	if got := strings.Join(f.Progress(), ""); strings.Contains(got, token[:8]) {
		t.Errorf("progress was %q", got)
	}
}

func TestGitChangesAreReported(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "git")
	f := newShell(t, shell.Config{})
	f.run("git init -q . && git config user.name A && git config user.email a@example.com")
	for _, c := range [][2]string{
		{"seq 500 > f; git add f; git commit -qm first; git log -p; git status", ""},
		{"echo 'echo hi' > .git/hooks/pre-commit", ".git/hooks/pre-commit"},
		{"true", ""},
		{"chmod +x .git/hooks/pre-commit", ".git/hooks/pre-commit"},
		{"git config core.hooksPath checks", ".git/config"},
		{"mkdir checks; echo true > checks/pre-push", "checks/pre-push"},
		{"mkfifo checks/pipe", "checks/pipe"},
		{"git init -q inner", "inner/.git/config"},
	} {
		if got := f.run(c[0]); got.ExitCode != 0 || !strings.Contains(got.Suffix, c[1]) || (c[1] == "") != (got.Suffix == "") {
			t.Errorf("%s: code %d, suffix %q", c[0], got.ExitCode, got.Suffix)
		}
	}
}

func TestResumeReturnsToTheFolder(t *testing.T) {
	t.Parallel()
	f := newShell(t, shell.Config{})
	dir := f.run("mkdir d; cd d").WorkingDir
	pid := testenv.HostPid(f.run("sleep 600 & echo $! " + testenv.Namespace).out)
	if err := f.Close(); err != nil || pid == 0 {
		t.Fatal(pid, err)
	}
	eventually(t, "the job to end with its session", func() bool { return testenv.Ended(pid) })
	if got := f.want("pwd", dir+"\n", 0); !strings.Contains(got.Prefix, "resumed") {
		t.Errorf("got %+v", got)
	}
}

func TestAPollForALostCommandIsNoSuccess(t *testing.T) {
	t.Parallel()
	f := newShell(t, shell.Config{})
	f.until(core.RunArgs{Command: "echo go; sleep 600"}, "go")
	if err := f.Close(); err != nil {
		t.Fatal(err)
	}
	result, err := f.Handle(core.KindRun, core.RunArgs{})
	var extras core.RunExtras
	if err = errors.Join(err, result.Extras.Decode(&extras)); err != nil || !extras.Restarted ||
		extras.Metadata.ExitCode != 1 || !strings.Contains(extras.Metadata.Prefix, "was killed") {
		t.Errorf("got %+v, %v", result, err)
	}
	f.want("", "", 1)
	if got := f.do(core.RunArgs{Command: " ", Reset: true}); got.ExitCode != 0 {
		t.Errorf("a reset alone: %+v", got)
	}
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	f := newShell(t, shell.Config{})
	for _, args := range []string{`{"command":"a\u0000"}`, `{"command":"ls","timeout":-1}`, `{"command":"ls","is_input":"maybe"}`} {
		if _, err := f.Handle(core.KindRun, args); !errors.Is(err, core.ErrInvalidArguments) {
			t.Errorf("%s: %v", args, err)
		}
	}
	if got := f.run("touch /usr/x"); f.box.Confines() && (got.ExitCode != 1 || !strings.Contains(got.Suffix, "[sandbox]")) {
		t.Errorf("a write outside: %+v", got)
	}
	f.Workspace = filepath.Join(f.Workspace, "elsewhere")
	if _, err := f.Handle(core.KindRun, `{"command":"ls"}`); !errors.Is(err, core.ErrDenied) || !strings.Contains(err.Error(), "does not exist") {
		t.Errorf("a missing workspace: %v", err)
	}
	if spec := shell.Plugin(f.box, shell.Config{Path: "no-such-bash"}).Handlers[0]; !strings.Contains(spec.Unavailable, "install") {
		t.Errorf("without bash: %q", spec.Unavailable)
	}
}

// BenchmarkTrivialCommand compares the persistent shell, in a git repository, with a fresh bash.
func BenchmarkTrivialCommand(b *testing.B) {
	b.Run("persistent", func(b *testing.B) {
		f := newShell(b, shell.Config{})
		f.want("git init -q . && mkdir dir{1..15}", "", 0)
		for b.Loop() {
			f.want("true", "", 0)
		}
	})
	b.Run("fresh-bash", func(b *testing.B) {
		for b.Loop() {
			if err := exec.Command("bash", "-c", "true").Run(); err != nil {
				b.Fatal(err)
			}
		}
	})
}

// BenchmarkOutput compares 10 MB of output with the same bytes read from a bare terminal, and thrown away.
func BenchmarkOutput(b *testing.B) {
	const command, size = "head -c 10000000 /dev/zero | tr '\\0' x", 10_000_000
	b.Run("shell", func(b *testing.B) {
		f := newShell(b, shell.Config{})
		for f.run("true"); b.Loop(); {
			if got := f.run(command); !strings.Contains(got.out, "characters cut") {
				b.Fatalf("got %.200q", got.out)
			}
		}
	})
	b.Run("bare-terminal", func(b *testing.B) {
		for b.Loop() {
			cmd := exec.Command("bash", "-c", "stty -opost; "+command)
			terminal, err := pty.Start(cmd)
			if err != nil {
				b.Fatal(err)
			}
			_, err = io.CopyN(io.Discard, terminal, size)
			if err = errors.Join(err, cmd.Wait(), terminal.Close()); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func TestTheTerminalHasAName(t *testing.T) {
	t.Parallel()
	newShell(t, shell.Config{}).want("echo named > $(tty)", "named\n", 0)
}

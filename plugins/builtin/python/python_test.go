package python_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/output"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/plugins/builtin/python"
	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/plugins/sdk/sdktest"
)

const token = "tok-0123456789abcdef"

// full returns an interpreter that has IPython, matplotlib and mypy.
func full(t testing.TB) string {
	path := os.Getenv("OHFW_TEST_PYTHON")
	if path == "" {
		testenv.Missing(t, "OHFW_TEST_PYTHON does not name a Python with ipython, matplotlib and mypy")
	}
	return path
}

type notebook struct {
	*sdktest.Host
	t   testing.TB
	box *sandbox.Sandbox
}

// open returns a notebook on an interpreter. If plain, IPython cannot be imported.
func open(t testing.TB, path string, plain bool) notebook {
	config := sandbox.Config{
		SecretEnv: map[string]string{"TOKEN": token},
		Env:       map[string]string{"MPLCONFIGDIR": filepath.Join(testenv.CacheDir(), "matplotlib")},
	}
	config.Write = []string{config.Env["MPLCONFIGDIR"]}
	if err := os.MkdirAll(config.Write[0], 0o700); err != nil {
		t.Fatal(err)
	}
	if plain {
		config.Read = []string{t.TempDir()}
		config.Env["PYTHONPATH"] = config.Read[0]
		write(t, filepath.Join(config.Read[0], "IPython.py"), "raise ImportError")
	}
	box := sandbox.New(config)
	t.Cleanup(func() { _ = box.Close() })
	return notebook{sdktest.New(t, python.Plugin(box, python.Config{Path: path})), t, box}
}

func openPlain(t testing.TB) notebook { return open(t, testenv.Need(t, "python3"), true) }

func both(t *testing.T, test func(*testing.T, notebook)) {
	t.Parallel()
	t.Run("plain", func(t *testing.T) { t.Parallel(); test(t, openPlain(t)) })
	t.Run("ipython", func(t *testing.T) { t.Parallel(); test(t, open(t, full(t), false)) })
}

func write(t testing.TB, path, text string) {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func (n notebook) try(ctx context.Context, code string, timeout time.Duration) (sdk.Result, error) {
	return n.HandleCall(ctx, core.Call{Kind: core.KindRunIPython, Args: core.ObjectOf(core.IPythonArgs{Code: code}), Timeout: timeout})
}

func (n notebook) within(timeout time.Duration, code string, wants ...string) sdk.Result {
	n.t.Helper()
	result, err := n.try(n.t.Context(), code, timeout)
	if err != nil {
		n.t.Fatalf("%s: %v", code, err)
	}
	for _, want := range wants {
		if !strings.Contains(result.Content, want) {
			n.t.Errorf("%s: want %q in\n%.2000s", code, want, result.Content)
		}
	}
	if strings.Contains(result.Content, "\x1b") {
		n.t.Errorf("%s: colour codes in %q", code, result.Content)
	}
	return result
}

func (n notebook) run(code string, wants ...string) sdk.Result {
	n.t.Helper()
	return n.within(0, code, wants...)
}

func (n notebook) exactly(code, want string) {
	n.t.Helper()
	if result := n.run(code); result.Content != want || result.Extras.Get("failed") != "" {
		n.t.Errorf("%s: got %q with %s, want %q", code, result.Content, result.Extras, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until " + what)
		}
	}
}

// printPids is a cell that prints a line for each of the ids in a list.
const printPids = "import os, subprocess\nfor pid in %s: print(pid, os.readlink('/proc/self/ns/pid'))"

// gone finds a process of printPids, and returns a test of whether it has ended.
func gone(t *testing.T, line string) func() bool {
	t.Helper()
	pid := testenv.HostPid(line)
	if pid == 0 {
		t.Errorf("there is no process %q", line)
	}
	return func() bool { return testenv.Ended(pid) }
}

func TestCells(t *testing.T) {
	both(t, func(t *testing.T, n notebook) {
		write(t, filepath.Join(n.Workspace, "json.py"), "raise SystemExit('shadowed')")
		for _, cell := range [][2]string{
			{"x = 20", ""},
			{"", ""},
			{"print('é☃', end='')", "é☃"},
			{"x += 1\nx * 2", "42\n"},
			{"_ + 1", "43\n"},
			{"x;", ""},
			{"\ufeffif x:\r\n    print('crlf')\r\n", "crlf\n"},
			{"import os, sys\nprint(1); print(2, file=sys.stderr); os.system('echo 3; echo 4 >&2'); print(5)", "1\n2\n3\n4\n5\n"},
			{"import ctypes\nctypes.CDLL(None).printf(b'from C');", "from C"},
			{"os.write(1, b'\\xff\\x1e');", "\ufffd\x1e"},
			{"import asyncio\nawait asyncio.sleep(0, 'awaited')", "'awaited'\n"},
			{"def f(n: int): return n * n\nf.__annotations__['n'] is int", "True\n"},
			{"import pickle\npickle.loads(pickle.dumps(f))(3)", "9\n"},
			{"open('mine.py', 'w').write('y = 7');", ""},
			{"import mine\nmine.y", "7\n"},
			{"child = os.fork()\nif child: os.waitpid(child, 0)\ndel child", ""},
			{"len('" + strings.Repeat("a", 200_000) + "')", "200000\n"},
		} {
			n.exactly(cell[0], cell[1])
		}
		for code, want := range map[string]string{
			"def g():\n    return 1 / 0\ng()": "return 1 / 0", "def (": "SyntaxError", "input('name? ')": "EOFError", "sys.exit(3)": "SystemExit",
		} {
			if result := n.run(code, want); result.Extras.Get("failed") != "true" || strings.Contains(result.Content, "<ohfw>") {
				t.Errorf("%s: %+v", code, result)
			}
		}
		n.run("exit()")
		n.run("os.close(1)")
		n.run("os.write(2, b'%d' % x);", "21")
	})
}

func TestOutputIsBoundedAndMasked(t *testing.T) {
	t.Parallel()
	n := openPlain(t)
	result := n.run("import os\nprint('head', os.environ['TOKEN'])\nprint('x' * 5_000_000)\nprint('tail')", "head", "characters cut", "tail")
	if len(result.Content) > output.Limit || strings.Contains(result.Content+strings.Join(n.Progress(), ""), token) {
		t.Errorf("%d bytes: %.100s", len(result.Content), result.Content)
	}
	spills, _ := filepath.Glob(filepath.Join(n.box.Output(n.Session).SpillDir, "*"))
	if len(spills) != 1 || len(n.Progress()) == 0 {
		t.Fatalf("spill files %v, %d pieces of progress", spills, len(n.Progress()))
	}
	n.exactly(fmt.Sprintf("open(%q).read().count('xxxxx')", spills[0]), "1000000\n")
}

func TestInterruptKeepsState(t *testing.T) {
	both(t, func(t *testing.T, n notebook) {
		n.run("import os, time, subprocess\nx = 1")
		for _, code := range []string{"time.sleep(600)", "while True: pass", "os.system('sleep 600')", "subprocess.run(['sleep', '600'])"} {
			if result := n.within(500*time.Millisecond, code, "Variables are kept"); result.Extras.Get("timed_out") != "true" {
				t.Errorf("%s: %s", code, result.Extras)
			}
		}
		n.within(time.Millisecond, "time.sleep(600)", "Variables are kept")

		ctx, cancel := context.WithCancel(t.Context())
		failure := make(chan error)
		go func() {
			_, err := n.try(ctx, "x = 2\nprint('under' + 'way')\ntime.sleep(600)", 0)
			failure <- err
		}()
		eventually(t, "the cell runs", func() bool { return strings.Contains(strings.Join(n.Progress(), ""), "underway") })
		cancel()
		if err := <-failure; core.IDOf(err) != core.ErrCancelled {
			t.Errorf("got %v", err)
		}
		n.exactly("x", "2\n")
	})
}

func TestOutputBetweenCellsIsProgressToo(t *testing.T) {
	t.Parallel()
	n := openPlain(t)
	n.run("import subprocess\njob = subprocess.Popen('until [ -e go ]; do sleep 0.01; done; printf %0100000d 0 | tr 0 y; touch done', shell=True)")
	write(t, filepath.Join(n.Workspace, "go"), "")
	eventually(t, "the job prints", func() bool { _, err := os.Stat(filepath.Join(n.Workspace, "done")); return err == nil })
	n.run("job.wait()")
	if got := strings.Count(strings.Join(n.Progress(), ""), "y"); got < 20_000 {
		t.Errorf("progress held %d of the last characters", got)
	}
}

func TestDeathAndRestart(t *testing.T) {
	t.Parallel()
	n := openPlain(t)
	n.within(time.Second, "x = 1\nimport signal, time\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\nprint('deaf')\ntime.sleep(600)", "deaf", "killed", "are lost")
	n.run("x", "new Python process", "NameError")
	n.run("import os\nprint('last words')\nos._exit(7)", "last words", "exit status 7", "are lost")
	n.run("1", "new Python process")
	kernel, daemon, _ := strings.Cut(n.run(fmt.Sprintf(printPids, "[os.getpid(), subprocess.Popen(['sleep', '600'], start_new_session=True).pid]")).Content, "\n")
	kernelGone, daemonGone := gone(t, kernel), gone(t, daemon)
	if err := n.Close(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "Python ends with the session", kernelGone)
	eventually(t, "its daemon ends with the session", daemonGone)
	n.run("1", "new Python process") // as after a resume
}

func TestKilledHostLeavesNothing(t *testing.T) {
	if os.Getenv("OHFW_TEST_VICTIM") != "" {
		n := openPlain(t)
		fmt.Println(n.run(fmt.Sprintf(printPids, "[os.getpid()]")).Content)
		n.run("import time\ntime.sleep(600)")
		return
	}
	t.Parallel()
	testenv.Need(t, "python3")
	host := exec.Command(os.Args[0], "-test.run=^TestKilledHostLeavesNothing$")
	host.Env = append(os.Environ(), "OHFW_TEST_VICTIM=1", "TMPDIR="+t.TempDir())
	out, _ := host.StdoutPipe()
	if err := host.Start(); err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(out).ReadString('\n')
	ended := gone(t, line)
	_, _ = host.Process.Kill(), host.Wait()
	eventually(t, "Python ends", ended)
}

func TestSessionsAndSandbox(t *testing.T) {
	t.Parallel()
	n := openPlain(t)
	n.run("x = 1\n%time x", "need IPython")
	n.run("x = 1")
	n.Session = "other"
	n.run("x", "NameError")
	if !n.box.Confines() {
		testenv.Missing(t, "the kernel has no Landlock")
	}
	outside := filepath.Join(t.TempDir(), "private")
	write(t, outside, "private")
	n.run(fmt.Sprintf("open(%q).read()", outside), "FileNotFoundError") // It has a /tmp of its own.
	n.run("open('/usr/new', 'w')", "Read-only file system", "Commands are sandboxed")
}

func TestPlots(t *testing.T) {
	for name, plain := range map[string]bool{"plain": true, "ipython": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := open(t, full(t), plain)
			for _, cell := range []struct {
				code   string
				images int
			}{
				{"import matplotlib\nmatplotlib.use('Agg')\nimport matplotlib.pyplot as plt\nplt.plot([1, 2]);", 1},
				{"1", 0},
				{"plt.plot([1]); plt.show(); plt.close()\nplt.figure(figsize=(200, 1)); plt.plot([2]); plt.show()", 2},
				{"import PIL.Image\nPIL.Image.new('RGB', (4, 4))", 1},
			} {
				result := n.run(cell.code)
				if len(result.Images) != cell.images || result.Extras.Get("failed") != "" {
					t.Fatalf("%s: %d images: %s", cell.code, len(result.Images), result.Content)
				}
				for _, data := range result.Images {
					if _, err := png.Decode(bytes.NewReader(data)); err != nil {
						t.Error(err)
					}
				}
			}
			n.run("class Broken:\n    def _repr_png_(self): return b'\\x89PNG no'\nBroken()", "Images left out: 1")
			if !plain {
				n.exactly("%matplotlib inline", "")
				n.exactly("word = 'hi'\n!echo {word} there", "hi there\n")
				n.exactly("%%bash\necho cell", "cell\n")
				n.run("%pip --version", "pip ")
				n.run("len?", "Docstring")
			}
		})
	}
}

func TestMissingOrBrokenInterpreter(t *testing.T) {
	_, err := open(t, testenv.Need(t, "false"), false).try(t.Context(), "1", 0)
	if !errors.Is(err, core.ErrHandlerFailed) || !strings.Contains(err.Error(), "did not start (exit status 1)") {
		t.Errorf("got %v", err)
	}
	t.Setenv("PATH", t.TempDir())
	if got := python.Plugin(nil, python.Config{}).Handlers[0].Unavailable; !strings.Contains(got, "install Python") {
		t.Errorf("got %q", got)
	}
}

func TestOpenHandsArguments(t *testing.T) {
	t.Parallel()
	result, err := openPlain(t).Handle(core.KindRunIPython, `{"code":"1+1","thought":"","include_extra":true,"kernel_init_code":""}`)
	if err != nil || result.Content != "2\n" || result.Extras != `{"code":"1+1"}` {
		t.Errorf("got %+v, %v", result, err)
	}
}

func TestKernelPassesMypy(t *testing.T) {
	t.Parallel()
	if out, err := exec.Command(full(t), "-m", "mypy", "--strict", "--cache-dir", filepath.Join(testenv.CacheDir(), "mypy"), "kernel.py").CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func BenchmarkCell(b *testing.B) {
	for name, plain := range map[string]bool{"plain": true, "ipython": false} {
		n := open(b, full(b), plain)
		b.Run(name+"/cold", func(b *testing.B) {
			for b.Loop() {
				n.run("1 + 1", "2")
				_ = n.Close()
			}
		})
		b.Run(name+"/warm", func(b *testing.B) {
			n.run("1")
			for b.Loop() {
				n.run("1 + 1", "2")
			}
		})
	}
}

func TestDocumentedExample(t *testing.T) {
	t.Parallel()
	doc, _ := os.ReadFile(filepath.Join(testenv.Root(), "docs", "python.md"))
	n := openPlain(t)
	var last sdk.Result
	for line := range strings.Lines(string(doc)) {
		if strings.HasPrefix(line, `{"action"`) {
			last, _ = n.Handle(core.KindRunIPython, core.Object(line).Object("args"))
		}
	}
	if last.Content == "" || !strings.Contains(string(doc), "content is `"+strings.TrimSpace(last.Content)+"`") {
		t.Errorf("the example gives %q", last.Content)
	}
}

func TestEachCellGetsTheStreamsBack(t *testing.T) {
	both(t, func(t *testing.T, n notebook) {
		for _, code := range []string{
			"sys.stdout.close(); sys.stderr.close()", "sys.stdout = None", "os.close(1)",
			"sys.stdout = io.TextIOWrapper(sys.stdout.buffer)", "kept = sys.stdout.detach()",
		} {
			n.run("import io, os, sys; " + code)
			n.run("print(6 * 7); print(7 * 8, file=sys.stderr); 1 / 0", "42\n56\n", "ZeroDivisionError")
		}
	})
}

func TestPythonExitsInOrderWithItsSession(t *testing.T) {
	both(t, func(t *testing.T, n notebook) {
		end := func(files ...string) {
			t.Helper()
			if err := n.Close(); err != nil {
				t.Fatal(err)
			}
			for _, name := range files {
				if got, err := os.ReadFile(filepath.Join(n.Workspace, name)); string(got) != "kept" {
					t.Errorf("%s holds %q: %v", name, got, err)
				}
			}
		}
		n.run(`import atexit, gzip, pathlib
f = open("open", "w"); f.write("kept")
g = gzip.open("packed", "wt"); g.write("kept")
atexit.register(lambda: pathlib.Path("atexit").write_text("kept"))`)
		end("open", "atexit")
		n.run("import gzip\ngzip.open('packed', 'rt').read() + '!'", "'kept!'")

		n.run(`import threading, time
f = open("beside a thread", "w"); f.write("kept")
threading.Thread(target=time.sleep, args=[600]).start()`)
		end("beside a thread")
	})
}

package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/ohfw/ohfw/internal/testenv"
)

// binDir holds the ohfw binary that the tests build and run, as a user would.
var binDir string

func TestMain(m *testing.M) {
	var err error
	if binDir, err = os.MkdirTemp("", "ohfw-bin"); err != nil {
		panic(err)
	}
	code := m.Run()
	_ = os.RemoveAll(binDir)
	os.Exit(code)
}

var build = sync.OnceValue(func() error {
	if out, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", binDir+string(filepath.Separator), ".").CombinedOutput(); err != nil {
		return errors.New(string(out))
	}
	return nil
})

// binary returns the path of a freshly built ohfw.
func binary(t testing.TB) string {
	t.Helper()
	if err := build(); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(binDir, "ohfw")
}

// newHome returns an OHFW_HOME that shares compiled WASM with other tests.
func newHome(t testing.TB) string {
	t.Helper()
	home, shared := t.TempDir(), filepath.Join(testenv.CacheDir(), "wasm")
	if err := errors.Join(os.MkdirAll(shared, 0o700), os.Mkdir(filepath.Join(home, "cache"), 0o700), os.Symlink(shared, filepath.Join(home, "cache", "wasm"))); err != nil {
		t.Fatal(err)
	}
	return home
}

// environ returns the test's environment without the user's own ohfw settings.
func environ(home string) []string {
	env := []string{"OHFW_HOME=" + home, "PATH=" + binDir + string(filepath.ListSeparator) + os.Getenv("PATH")}
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		ours := strings.HasPrefix(name, "OHFW_") && !strings.HasPrefix(name, "OHFW_TEST_") && name != "OHFW_OPENHANDS_PYTHON"
		if !ours && name != "PATH" && name != "PWD" && !strings.HasPrefix(name, "LLM_") && !strings.HasPrefix(name, "OTEL_") &&
			!strings.HasPrefix(name, "OPENAI_") && !strings.HasPrefix(name, "ANTHROPIC_") {
			env = append(env, entry)
		}
	}
	return env
}

// command returns an ohfw command with the given home, to run in dir.
func command(t testing.TB, home, dir string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), binary(t), args...)
	cmd.Dir, cmd.Env = dir, environ(home)
	return cmd
}

// TestScripts runs testdata/script. There, $ROOT is the source tree, $OHFW_HOME is
// outside $WORK, and "exits N ARGS..." runs ohfw and wants that exit code.
func TestScripts(t *testing.T) {
	binary(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, environ(newHome(t))...)
			env.Setenv("ROOT", testenv.Root())
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				code := 0
				if err := ts.Exec("ohfw", args[1:]...); err != nil {
					exit, ok := errors.AsType[*exec.ExitError](err)
					if !ok {
						ts.Fatalf("%v", err)
					}
					code = exit.ExitCode()
				}
				if strconv.Itoa(code) != args[0] {
					ts.Fatalf("exit code %d, want %s", code, args[0])
				}
			},
		},
	})
}

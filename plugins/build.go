package plugins

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/ohfw/ohfw/internal/atomicfile"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

// ErrNoSource marks the error of [Build] for a folder that has nothing to compile.
var ErrNoSource = errors.New("the folder has no .go file and no Cargo.toml")

// noSource is a fault in the folder that is also ErrNoSource.
type noSource struct{ error }

func (e noSource) Unwrap() []error { return []error{e.error, ErrNoSource} }

// Build compiles the plugin in dir to its manifest's entry: with cargo if dir
// has a Cargo.toml, and otherwise the Go main package in dir. The entry is
// replaced in one step, and only by a build that succeeded. Compilers run
// unconfined, so build only source that you trust. A native plugin needs no build.
func Build(ctx context.Context, dir string) error {
	return BuildBeside(ctx, dir, sandbox.New(sandbox.Config{Disabled: true}))
}

// BuildBeside is [Build] on a machine where agents work in box. It takes no compiler that
// their commands could have written. If they could have written the source, cargo runs
// in box, since it runs that source's build scripts, and Go downloads nothing.
func BuildBeside(ctx context.Context, dir string, box *sandbox.Sandbox) error {
	f, err := readFolder(dir)
	if err != nil || f.Runtime == Native {
		return err
	}
	if f.dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if err := (builder{f, box}).build(ctx); err != nil {
		return fmt.Errorf("building plugin %q: %w", f.Name, err)
	}
	return nil
}

type builder struct {
	folder
	box *sandbox.Sandbox
}

func (f builder) build(ctx context.Context) error {
	compile := f.compiler()
	if compile == nil {
		return noSource{f.fault(nil, "%v; build %s with its own tools", ErrNoSource, f.Entry)}
	}
	root, err := os.OpenRoot(f.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	scratch, err := os.MkdirTemp("", "ohfw-build-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	built, err := compile(ctx, scratch)
	if err != nil {
		return err
	}
	data, err := f.read(root, built)
	if err != nil {
		return err
	}
	if old, err := root.ReadFile(f.Entry); err == nil && bytes.Equal(old, data) {
		return nil
	}
	if err := root.MkdirAll(filepath.Dir(f.Entry), 0o777); err != nil {
		return err
	}
	return atomicfile.WriteIn(root, f.Entry, data, 0o777)
}

// isExposed reports whether a confined command could have written the source.
func (f builder) isExposed() bool {
	return f.box.Confines() && f.box.Trust().Exposes(f.dir)
}

// read returns what was built. A confined build could have left a link to any file there.
func (f builder) read(root *os.Root, built string) ([]byte, error) {
	if !f.hasCargo() || !f.isExposed() {
		return os.ReadFile(built)
	}
	dir, err := filepath.EvalSymlinks(f.dir)
	if err != nil {
		return nil, err
	}
	name, _ := sandbox.Locate(dir, built)
	return root.ReadFile(name)
}

func (f builder) hasCargo() bool {
	_, err := os.Lstat(filepath.Join(f.dir, "Cargo.toml"))
	return err == nil
}

// compiler returns the function that builds the folder's source and says where
// the result is, or nil if there is no source.
func (f builder) compiler() func(ctx context.Context, scratch string) (string, error) {
	if f.hasCargo() {
		return f.cargo
	}
	entries, _ := os.ReadDir(f.dir)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".go" {
			return f.goBuild
		}
	}
	return nil
}

func (f builder) goBuild(ctx context.Context, scratch string) (string, error) {
	out := filepath.Join(scratch, "entry")
	// Without a version stamp, the digest changes only when the code does.
	args := []string{"build", "-buildvcs=false", "-ldflags=-w", "-o", out}
	env := []string{"GOOS=wasip1", "GOARCH=wasm", "CGO_ENABLED=0"}
	if f.Runtime == WASM {
		// A process does without -trimpath, so as to share the packages that Go has compiled already.
		args = append(args, "-buildmode=c-shared", "-trimpath")
	} else {
		args = append(args, "-buildmode=exe")
		env = []string{"GOOS=" + runtime.GOOS, "GOARCH=" + runtime.GOARCH, "CGO_ENABLED=" + cmp.Or(os.Getenv("CGO_ENABLED"), "0")}
	}
	if f.isExposed() { // A module's name could carry data to any host.
		env = append(env, "GOPROXY=off")
	}
	_, err := f.run(ctx, "go", append(args, "."), env)
	return out, err
}

func (f builder) cargo(ctx context.Context, _ string) (string, error) {
	args := []string{"build", "--release", "--message-format=json-render-diagnostics"}
	if f.Runtime == WASM {
		args = append(args, "--target", "wasm32-unknown-unknown")
	}
	messages, err := f.run(ctx, "cargo", args, nil)
	if err != nil {
		return "", err
	}
	built := ""
	for line := range bytes.Lines(messages) {
		var artifact struct {
			Filenames  []string
			Executable string
		}
		_ = json.Unmarshal(line, &artifact) // Build scripts may print other lines.
		for _, name := range artifact.Filenames {
			if f.Runtime == WASM && filepath.Ext(name) == ".wasm" || name == artifact.Executable {
				built = name
			}
		}
	}
	if built == "" {
		return "", errors.New(`cargo made no module or program; a WASM plugin needs crate-type = ["cdylib"] under [lib] in Cargo.toml`)
	}
	return built, nil
}

func (f builder) run(ctx context.Context, program string, args, env []string) ([]byte, error) {
	var out bytes.Buffer
	var complaints strings.Builder
	cmd := f.box.Trust().Command(ctx, program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = f.dir, &out, &complaints, time.Second
	cmd.Env = append(cmd.Env, env...)
	var err error
	if program == "cargo" && f.isExposed() {
		err = f.runConfined(ctx, cmd)
	} else {
		err = cmd.Run()
	}
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return nil, fmt.Errorf("%s is not on PATH; install it", program)
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil && slices.Contains(env, "GOPROXY=off") && strings.Contains(complaints.String(), "GOPROXY=off"):
		return nil, fmt.Errorf("an agent has worked in %s, so nothing is downloaded for it; review go.mod, and run `go mod download` there", f.dir)
	case err != nil:
		return nil, fmt.Errorf("%s build failed in %s: %v\n%s", program, f.dir, err, strings.TrimSpace(complaints.String()))
	}
	return out.Bytes(), nil
}

func (f builder) runConfined(ctx context.Context, cmd *exec.Cmd) error {
	session := "build " + f.dir
	defer f.box.EndSession(session)
	cmd.Env = nil
	process, err := f.box.Start(cmd, sandbox.Options{Session: session, Workspace: f.dir})
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, process.Kill)()
	if err := process.Wait(); err != nil {
		const why = "It ran in the sandbox, because an agent has worked in that folder. To trust the source, run cargo yourself"
		return fmt.Errorf("%w. %s\n%s", err, why, f.box.NetworkReport(session))
	}
	return nil
}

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
	"strings"
	"time"

	"github.com/ohfw/ohfw/internal/atomicfile"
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
	f, err := readFolder(dir)
	if err != nil || f.Runtime == Native {
		return err
	}
	if err := f.build(ctx); err != nil {
		return fmt.Errorf("building plugin %q: %w", f.Name, err)
	}
	return nil
}

func (f *folder) build(ctx context.Context) error {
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
	data, err := os.ReadFile(built)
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

// compiler returns the function that builds the folder's source and says where
// the result is, or nil if there is no source.
func (f *folder) compiler() func(ctx context.Context, scratch string) (string, error) {
	entries, _ := os.ReadDir(f.dir)
	for _, entry := range entries { // in order, so Cargo.toml comes first
		if entry.Name() == "Cargo.toml" {
			return f.cargo
		} else if filepath.Ext(entry.Name()) == ".go" {
			return f.goBuild
		}
	}
	return nil
}

func (f *folder) goBuild(ctx context.Context, scratch string) (string, error) {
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
	_, err := f.run(ctx, "go", append(args, "."), env)
	return out, err
}

func (f *folder) cargo(ctx context.Context, _ string) (string, error) {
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

func (f *folder) run(ctx context.Context, program string, args, env []string) ([]byte, error) {
	var complaints strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Stderr, cmd.WaitDelay = f.dir, &complaints, time.Second
	cmd.Env = append(cmd.Environ(), env...)
	out, err := cmd.Output()
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return nil, fmt.Errorf("%s is not on PATH; install it", program)
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, fmt.Errorf("%s build failed in %s: %v\n%s", program, f.dir, err, strings.TrimSpace(complaints.String()))
	}
	return out, nil
}

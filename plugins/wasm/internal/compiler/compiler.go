// Package compiler turns a stranger's module into native code, at no risk to the host.
//
// A few kilobytes of valid WebAssembly can cost wazero gigabytes and minutes, and nothing
// stops it once it has begun. So [Compile] does the work in a child process, under limits,
// and the host has only a [Runtime], which loads the result and cannot compile.
package compiler

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/ohfw/ohfw/plugins/internal/guest"
)

// ErrModule is wrapped by the errors of [Compile] that the module is to blame for.
var ErrModule = errors.New("the module is at fault")

// fault is an error that the module is to blame for.
type fault string

func (f fault) Error() string { return string(f) }
func (fault) Unwrap() error   { return ErrModule }

func faultf(format string, args ...any) error { return fault(fmt.Sprintf(format, args...)) }

// limits bound one compilation.
type limits struct {
	cpu    time.Duration // in whole seconds
	memory int64
}

// limitsFor leaves room for several times what real modules of that size need.
func limitsFor(size int) limits {
	mebibytes := int64(size >> 20)
	return limits{
		cpu:    slowdown * time.Duration(5+5*mebibytes) * time.Second,
		memory: min(768+32*mebibytes, 4096) << 20,
	}
}

// wall ends a child that is stuck without using the processor. It is far enough off for a busy machine.
func (l limits) wall() time.Duration { return 20 * l.cpu }

// Compile meters, validates and compiles a module, and returns an archive for [Runtime.Load].
// When ctx ends, so does the work.
func Compile(ctx context.Context, module []byte) ([]byte, error) {
	return limitsFor(len(module)).compile(ctx, module)
}

func (l limits) compile(ctx context.Context, module []byte) ([]byte, error) {
	limited, cancel := context.WithTimeout(ctx, l.wall())
	defer cancel()
	var archive bytes.Buffer
	var stderr lastWords
	cmd := job.Command(limited, l.cpu.String(), strconv.FormatInt(l.memory, 10))
	cmd.Stdin = bytes.NewReader(module)
	cmd.Stdout = &archive
	cmd.Stderr = &stderr
	cmd.WaitDelay = time.Second
	// An embedding program's libraries and init functions may need its environment. The child runs none of the module's code.
	cmd.Env = append(os.Environ(), "GOTRACEBACK=none", "GORACE=atexit_sleep_ms=0")

	err := cmd.Run()
	state := cmd.ProcessState
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case state == nil:
		return nil, fmt.Errorf("the compiler's process cannot be started: %w", err)
	case state.Success():
		return archive.Bytes(), nil
	case limited.Err() != nil:
		return nil, faultf("compiling it was stopped after %v, the limit for a module of its size", l.wall())
	}
	return nil, l.explain(state, stderr.LastWords(nil))
}

// starved matches the ways in which Go's runtime dies when the kernel refuses it memory.
var starved = regexp.MustCompile(`^(fatal error|SIGSEGV|SIGABRT): |cannot allocate memory`)

// explain says why the child failed.
func (l limits) explain(state *os.ProcessState, words string) error {
	_, refusal, refused := strings.Cut(words, refusalMark)
	switch {
	case state.ExitCode() == exitTime || state.UserTime()+state.SystemTime() >= l.cpu:
		return faultf("compiling it takes over %v of processor time, the limit for a module of its size", l.cpu)
	case state.ExitCode() == exitMemory || starved.MatchString(words):
		return faultf("compiling it takes more memory than there is, or than the limit of %d MiB for a module of its size", l.memory>>20)
	case refused:
		return fault(refusal)
	case strings.HasPrefix(words, "panic: "):
		return faultf("the WebAssembly compiler failed on it: %.500s", words)
	}
	return fmt.Errorf("the compiler's process ended early (%v): %.500s", state, words)
}

// lastWords keeps the end of what is written to it.
type lastWords struct{ guest.Tail }

func (w *lastWords) Write(p []byte) (int, error) {
	w.Add(p)
	return len(p), nil
}

//go:build unix

package process_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/process"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

// Package plugins holds the conformance suite. These are the tests that need no manifest.

var programs string // holds the programs "main" (the probe) and "raw"

func TestMain(m *testing.M) {
	programs, _ = os.MkdirTemp("", "programs")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-o", programs, "../testdata/probe/main", "./testdata/raw")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		panic(string(out))
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		_ = os.RemoveAll(programs)
		os.Exit(code)
	}))
}

func open(t testing.TB, cfg process.Config) *process.Guest {
	cfg.Name, cfg.Sandbox = "sample", sandbox.New(sandbox.Config{})
	g := process.New(cfg)
	t.Cleanup(func() {
		if err := errors.Join(g.Close(context.Background()), cfg.Sandbox.Close()); err != nil {
			t.Error(err)
		}
	})
	return g
}

func handle(ctx context.Context, g *process.Guest, kind, args string) (string, error) {
	reply, err := g.Call(ctx, wire.CallRequest(wire.OpHandle, kind, &core.Call{Session: "one", Kind: kind, Args: core.Object(args)}), nil)
	if err == nil {
		reply, err = wire.Open(reply)
	}
	return wire.Field(reply, 0), err
}

func TestJunkCostsOneCall(t *testing.T) {
	g := open(t, process.Config{Path: filepath.Join(programs, "raw")})
	for kind, want := range map[string]string{"huge": "4294967295 bytes", "junk": "length-prefixed", "empty": "length-prefixed", "half": "its process ended"} {
		if _, err := handle(t.Context(), g, kind, "{}"); !errors.Is(err, core.ErrPluginCrashed) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", kind, err)
		}
		if _, err := handle(t.Context(), g, "fine", "{}"); err != nil {
			t.Errorf("after %s: %v", kind, err)
		}
	}
}

func TestAPluginThatObeysCancellationIsKept(t *testing.T) {
	g := open(t, process.Config{Path: filepath.Join(programs, "main")})
	// On a busy machine, even a willing plugin may miss its moment once.
	for range 5 {
		before, _ := handle(t.Context(), g, "probe", `{"do":"instance"}`)
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		_, err := handle(ctx, g, "probe", `{"do":"wait"}`)
		if cancel(); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v", err)
		}
		if after, err := handle(t.Context(), g, "probe", `{"do":"instance"}`); err == nil && after == before {
			return
		}
	}
	t.Error("the process was replaced every time")
}

func TestManyCallsStayWithinALowLimit(t *testing.T) {
	g := open(t, process.Config{Path: filepath.Join(programs, "main"), Memory: 16 << 20})
	var callers sync.WaitGroup
	for i := range 100 {
		callers.Go(func() {
			for n := range 50 {
				text := strings.Repeat(fmt.Sprint(i, "-", n, " "), 1000)
				if got, err := handle(t.Context(), g, "echo", `{"text":"`+text+`"}`); err != nil || got != text {
					t.Errorf("call %d-%d: got %.20q, %v", i, n, got, err)
					return
				}
			}
		})
	}
	callers.Wait()
}

func TestAChangedProgramIsRefused(t *testing.T) {
	g := open(t, process.Config{Path: filepath.Join(programs, "main"), Digest: strings.Repeat("0", 64)})
	if _, err := handle(t.Context(), g, "echo", `{"text":""}`); !errors.Is(err, core.ErrPluginCrashed) || !strings.Contains(err.Error(), "has changed") {
		t.Errorf("got %v", err)
	}
}

func TestRunningAPluginByHandExplains(t *testing.T) {
	if out, err := exec.Command(filepath.Join(programs, "main")).CombinedOutput(); err == nil || !strings.Contains(string(out), "--plugin") {
		t.Errorf("got %s, %v", out, err)
	}
}

func TestAPluginExitsWithItsControlSocket(t *testing.T) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	syscall.CloseOnExec(fds[0])
	ours, theirs := os.NewFile(uintptr(fds[0]), ""), os.NewFile(uintptr(fds[1]), "")
	cmd := exec.CommandContext(t.Context(), filepath.Join(programs, "main"))
	cmd.Env, cmd.ExtraFiles = []string{wire.CookieName + "=" + wire.CookieValue}, []*os.File{theirs}
	err = errors.Join(cmd.Start(), theirs.Close())
	var line string
	_, _ = fmt.Fscanln(ours, &line)
	if err = errors.Join(err, ours.Close(), cmd.Wait()); err != nil || line != "1|1|unix|inherited" {
		t.Errorf("got %q, %v", line, err)
	}
}

func BenchmarkCall(b *testing.B) {
	g := open(b, process.Config{Path: filepath.Join(programs, "main")})
	args := `{"text":"` + strings.Repeat("x", 117) + `"}`
	b.ReportAllocs()
	for b.Loop() {
		if _, err := handle(b.Context(), g, "echo", args); err != nil {
			b.Fatal(err)
		}
	}
}

func Example() {
	ctx := context.Background()
	box := sandbox.New(sandbox.Config{})
	defer box.Close()
	guest := process.New(process.Config{Name: "probe", Path: filepath.Join(programs, "main"), Sandbox: box})
	defer guest.Close(ctx)

	// The fields are those of docs/abi.md.
	reply, err := guest.Call(ctx, []string{"handle", "echo", "demo", "", "0", "echo", "user", "", "0", `{"text":"hello"}`}, nil)
	fmt.Println(reply, err)
	// Output: [ok hello {}] <nil>
}

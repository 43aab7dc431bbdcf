package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/wasm"
)

// wasmTimeout is the deadline that every host enforces on every call.
const wasmTimeout = 30 * time.Second

// A wasmWork is a guest, and the calls to time on it.
type wasmWork struct {
	// build makes the module in dir unless it is there, and returns its path.
	build       func(ctx context.Context, dir string) (string, error)
	size, calls int
}

func init() {
	const stock = "wazero, WithCloseOnContextDone"
	small, large := wasmWork{goGuest, 128, 10_000}, wasmWork{goGuest, 4096, 1_000}
	register(row{name: "wasm-128", order: 60, per: "call", goal: 4, peerName: stock, ours: small.ours, peer: small.stockWazero})
	register(row{name: "wasm-4k", order: 70, per: "call", goal: 5, peerName: stock, ours: large.ours, peer: large.stockWazero})
	register(row{
		name: "wasm-extism", order: 80, per: "call", goal: 3, peerName: "Extism Go SDK 1.7",
		ours: wasmWork{rustGuest(""), 128, 50_000}.ours, peer: wasmWork{rustGuest("extism"), 128, 50_000}.extism,
	})
}

// time times call, which must answer with the text in its JSON arguments.
func (w wasmWork) time(call func(args string) (string, error)) (float64, error) {
	text := strings.Repeat("x", w.size-len(`{"text":""}`))
	args := `{"text":"` + text + `"}`
	return timeEach(w.calls, func() error {
		got, err := call(args)
		if err == nil && got != text {
			err = fmt.Errorf("the guest answered %.80q", got)
		}
		return err
	})
}

// timeRequests is time for a host that speaks ohfw's ABI.
func (w wasmWork) timeRequests(send func(wire.Message) (wire.Message, error)) (float64, error) {
	return w.time(func(args string) (string, error) {
		reply, err := send(wire.CallRequest(wire.OpHandle, "echo", &core.Call{Session: "bench", Kind: "echo", Args: core.Object(args)}))
		if err == nil {
			reply, err = wire.Open(reply)
		}
		return wire.Field(reply, 0), err
	})
}

func (w wasmWork) ours(ctx context.Context, dir string) (float64, error) {
	shared := filepath.Dir(dir)
	path, err := w.build(ctx, shared)
	if err != nil {
		return 0, err
	}
	guest := wasm.New(wasm.Config{Name: "echo", Path: path, CacheDir: shared, Timeout: wasmTimeout})
	defer guest.Close(ctx)
	return w.timeRequests(func(request wire.Message) (wire.Message, error) { return guest.Call(ctx, request, nil) })
}

func goGuest(ctx context.Context, dir string) (string, error) {
	out := filepath.Join(dir, "echo.wasm")
	return out, buildGuest(goGuestBuild(ctx, out, "./echo"), out)
}

func goGuestBuild(ctx context.Context, out, source string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-buildmode=c-shared", "-o", out, source)
	cmd.Env = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm")
	return cmd
}

func rustGuest(features string) func(context.Context, string) (string, error) {
	const target = "wasm32-unknown-unknown"
	return func(ctx context.Context, dir string) (string, error) {
		libraries, _ := exec.CommandContext(ctx, "rustc", "--print=target-libdir", "--target="+target).Output()
		if _, err := os.Stat(strings.TrimSpace(string(libraries))); err != nil {
			return "", fmt.Errorf("%w: put Rust with the target %s on PATH", errNotInstalled, target)
		}
		dir = filepath.Join(dir, "rust-"+features)
		out := filepath.Join(dir, target, "release", "echo.wasm")
		return out, buildGuest(exec.CommandContext(ctx, "cargo", "build", "--quiet", "--locked", "--release", "--target="+target,
			"--manifest-path=wasmguests/Cargo.toml", "--features="+features, "--target-dir="+dir), out)
	}
}

func buildGuest(cmd *exec.Cmd, out string) error {
	if _, err := os.Stat(out); err == nil {
		return nil
	}
	cmd.Dir = filepath.Join(testenv.Root(), "bench")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building the guest: %w\n%s", err, output)
	}
	return nil
}

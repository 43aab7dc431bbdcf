package main

import (
	"context"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/process"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

// processWork is the calls of wasm-128, sent to a process.
var processWork = wasmWork{size: 128, calls: 5_000}

func init() {
	register(row{
		name: "process", order: 90, per: "call", goal: 3,
		ours: processOurs, peerName: "go-plugin 1.8, unary gRPC", peer: processGRPC,
	})
}

// processOurs calls a sandboxed plugin, with a deadline on each call.
func processOurs(ctx context.Context, dir string) (float64, error) {
	program := filepath.Join(filepath.Dir(dir), "echo")
	if err := buildGuest(exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", program, "./echo"), program); err != nil {
		return 0, err
	}
	box := sandbox.New(sandbox.Config{})
	defer box.Close()
	guest := process.New(process.Config{Name: "echo", Path: program, Sandbox: box})
	defer guest.Close(ctx)
	return processWork.timeRequests(func(request wire.Message) (wire.Message, error) {
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		return guest.Call(ctx, request, nil)
	})
}

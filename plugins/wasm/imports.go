package wasm

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/internal/guest"
	"github.com/ohfw/ohfw/plugins/wasm/internal/meter"
)

// The names that docs/abi.md fixes.
const (
	importModule     = "ohfw"
	exportServe      = "ohfw_serve"
	exportInitialize = "_initialize"
	exportMemory     = "memory"
)

// provideImports defines everything that a guest can import.
func provideImports(ctx context.Context, r wazero.Runtime) error {
	define := func(b wazero.HostModuleBuilder, name string, fn func(*instance, []uint64), params, results int) {
		i32s := []api.ValueType{api.ValueTypeI32, api.ValueTypeI32}
		b.NewFunctionBuilder().WithGoFunction(api.GoFunc(func(ctx context.Context, stack []uint64) {
			fn(ctx.Value(instanceKey{}).(*instance), stack)
		}), i32s[:params], i32s[:results]).Export(name)
	}
	host, metering := r.NewHostModuleBuilder(importModule), r.NewHostModuleBuilder(meter.ImportModule)
	define(host, "call", (*instance).ask, 2, 1)
	define(host, "read", (*instance).read, 1, 0)
	define(metering, meter.ImportName, (*instance).tick, 1, 1)
	wasi := r.NewHostModuleBuilder(wasi_snapshot_preview1.ModuleName)
	wasi_snapshot_preview1.NewFunctionExporter().ExportFunctions(wasi)
	for _, b := range []wazero.HostModuleBuilder{host, metering, wasi} {
		if _, err := b.Instantiate(ctx); err != nil {
			return err
		}
	}
	return nil
}

// abortOn stops the guest from inside an import. wazero recovers the panic.
func (in *instance) abortOn(err error) {
	if err != nil {
		in.aborted = err
		panic(err)
	}
}

// firstStack is the least call stack that a guest is granted.
const firstStack = 32 << 10

// tick stops a guest whose time is up. It grants the call stack as the guest needs it,
// so that the pool counts it and the compiled module does not depend on the limit.
func (in *instance) tick(stack []uint64) {
	in.abortOn(in.call.err())
	lacking := -int64(int32(stack[0]))
	stack[0] = 0
	if lacking <= 0 {
		return
	}
	limit := in.guest.cfg.Memory / 4
	if in.stack+lacking > limit {
		in.abortOn(guest.Crashed("its call stack overflowed at %s, a quarter of its memory; it must recurse less deeply, or %s", sizeText(limit), memoryRemedy))
	}
	grant := min(max(lacking, in.stack, firstStack), limit-in.stack)
	in.occupy(int64(len(in.memory.bytes)), in.stack+grant)
	in.stack += grant
	stack[0] = uint64(grant)
}

// read copies the waiting frame to the address that the guest gives.
func (in *instance) read(stack []uint64) {
	if in.waiting == nil {
		in.abortOn(guest.Crashed("it called ohfw.read when no frame was waiting; see docs/abi.md"))
	}
	view, err := in.view("buffer", uint32(stack[0]), uint32(wire.Size(in.waiting)))
	in.abortOn(err)
	wire.Append(view[:0], in.waiting)
	in.waiting = nil
}

// ask serves a guest's request, and returns the length of the reply, which then waits.
func (in *instance) ask(stack []uint64) {
	in.abortOn(in.call.err())
	request, err := in.frame("request", uint32(stack[0]), uint32(stack[1]))
	switch {
	case errors.Is(err, core.ErrTooLarge):
		in.waiting = wire.Fail(err)
	case err != nil:
		in.abortOn(err)
	case in.call.services == nil:
		in.waiting = wire.Fail(core.Errorf(core.ErrDenied, "this call has no host services"))
	default:
		in.waiting = in.call.services(in.call.context(), request)
	}
	if size := wire.Size(in.waiting); size > wire.MaxFrame {
		in.waiting = wire.Fail(guest.TooLarge("the host's reply", size))
	}
	stack[0] = uint64(wire.Size(in.waiting))
}

// sleep ends early with the call. The tick that follows every import then stops the guest.
func (in *instance) sleep(ns int64) {
	select {
	case <-time.After(time.Duration(ns)):
	case <-in.call.context().Done():
	}
}

// chunk is how much an import reads or writes between looks at the deadline.
const chunk = 64 << 10

type random struct{ in *instance }

func (r random) Read(p []byte) (int, error) {
	r.in.abortOn(r.in.call.err())
	return rand.Read(p[:min(len(p), chunk)])
}

// output is a guest's stdout or stderr. A guest never learns that Config.Output failed.
type output struct {
	in     *instance
	stderr bool
}

func (o output) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		o.in.abortOn(o.in.call.err())
		part := rest[:min(len(rest), chunk)]
		rest = rest[len(part):]
		if o.stderr {
			o.in.stderr.Add(part)
		}
		o.in.guest.print(part)
	}
	return len(p), nil
}

func (g *Guest) print(p []byte) {
	if g.cfg.Output != nil {
		g.outputMu.Lock()
		defer g.outputMu.Unlock()
		_, _ = g.cfg.Output.Write(p)
	}
}

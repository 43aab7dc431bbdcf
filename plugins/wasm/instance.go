package wasm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/sys"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/internal/guest"
)

// closeTimeout bounds a guest's close hook.
const closeTimeout = 2 * time.Second

// instance is one running copy of a module. Apart from its lease, it belongs to whoever
// acquired or removed it.
type instance struct {
	owner
	lease

	self     context.Context // how the imports find this instance
	module   api.Module
	serve    api.Function
	memory   memory
	ready    bool  // started, and not crashed since
	overhead int64 // as for its program
	stack    int64 // the call stack that it has been granted; see tick

	call    call
	params  [1]uint64
	waiting wire.Message // what the read import copies next
	aborted error        // why an import stopped the guest
	stderr  guest.Tail   // during this call
}

type instanceKey struct{}

// answer serves a request, first instantiating and starting the module if need be.
func (in *instance) answer(p *program, op string, request wire.Message) (wire.Message, error) {
	if !in.ready {
		if err := in.instantiate(p); err != nil {
			return nil, err
		}
		if op == wire.OpDescribe {
			return in.exchange(request)
		}
		services := in.call.services
		in.call.services = wire.Sessionless(services)
		reply, err := in.exchange(wire.Request(wire.OpStart, "", "", ""))
		in.call.services = services
		if err != nil || reply[0] != "ok" {
			return reply, err
		}
	}
	if op == wire.OpStart {
		in.ready = true
		return wire.OK(), nil
	}
	in.ready = false // stays so if a host service ends the goroutine
	reply, err := in.exchange(request)
	in.ready = err == nil && (reply[0] == "ok" || wire.Field(reply, 1) != string(core.ErrPluginCrashed))
	return reply, err
}

func (in *instance) instantiate(p *program) error {
	cfg := &in.guest.cfg
	if err := in.memory.reserve(cfg.Memory); err != nil {
		return guest.Crashed("its memory of %s cannot be reserved: %v; lower [limits] memory in its plugin.toml", sizeText(cfg.Memory), err)
	}
	in.overhead = p.overhead
	in.memory.admit = func(size int64) { in.occupy(size, in.stack) }
	if in.memory.Reallocate(uint64(p.firstMemory)) == nil { // wazero cannot take a refusal of these pages.
		return guest.Crashed("%v", in.memory.refused)
	}
	if err := p.image.fill(in.memory.bytes); err != nil {
		return guest.Crashed("its data cannot be put in memory: %v", err)
	}
	in.self = context.WithValue(context.Background(), instanceKey{}, in)
	config := wazero.NewModuleConfig().WithName("").WithArgs(cfg.Name).WithStartFunctions().
		WithStdout(output{in, false}).WithStderr(output{in, true}).
		WithSysWalltime().WithSysNanotime().WithNanosleep(in.sleep).WithRandSource(random{in})
	for _, entry := range cfg.Env {
		name, value, _ := strings.Cut(entry, "=")
		config = config.WithEnv(name, value)
	}
	module, err := p.runtime.InstantiateModule(experimental.WithMemoryAllocator(in.self, &in.memory), p.compiled, config)
	if err == nil {
		in.module, in.serve = module, module.ExportedFunction(exportServe)
		if initialize := module.ExportedFunction(exportInitialize); initialize != nil {
			_, err = initialize.Call(in.self)
		}
	}
	if err != nil {
		return in.explain(err)
	}
	return nil
}

// occupy waits until the pool has room for so much memory and call stack. If the call ends first, it stops the guest.
func (in *instance) occupy(memory, stack int64) {
	more := in.overhead + memory + stack - in.size
	if more > 0 {
		in.abortOn(in.guest.cfg.Pool.grow(in, more))
	}
}

// exchange runs the guest on one request. A reply starts with "ok" or "error".
func (in *instance) exchange(request wire.Message) (wire.Message, error) {
	in.waiting, in.params[0] = request, uint64(wire.Size(request))
	if err := in.serve.CallWithStack(in.self, in.params[:]); err != nil {
		return nil, in.explain(err)
	}
	reply, err := in.frame("reply", uint32(in.params[0]>>32), uint32(in.params[0]))
	if err == nil && reply[0] != "ok" && reply[0] != "error" {
		_, err = wire.Open(reply)
	}
	return reply, err
}

// frame copies a message out of the guest's memory.
func (in *instance) frame(what string, address, size uint32) (wire.Message, error) {
	view, err := in.view(what, address, size)
	if err != nil {
		return nil, err
	}
	if size > wire.MaxFrame {
		return nil, guest.TooLarge("its "+what, int(size))
	}
	m, err := wire.Parse(bytes.Clone(view))
	if err != nil {
		return nil, guest.Crashed("its %s is malformed: %v; see docs/abi.md", what, err)
	}
	return m, nil
}

func (in *instance) view(what string, address, size uint32) ([]byte, error) {
	all := in.memory.bytes
	end := uint64(address) + uint64(size)
	if end > uint64(len(all)) {
		return nil, guest.Crashed("its %s, %d bytes at address %d, lies outside its memory of %d bytes; see docs/abi.md", what, size, address, len(all))
	}
	return all[address:end:end], nil
}

// endCall drops everything that belongs to the caller.
func (in *instance) endCall() {
	in.call.end()
	in.call, in.waiting, in.stderr, in.memory.refused = call{}, nil, nil, nil
}

// maxDetails bounds the output and stack trace that an error carries.
const maxDetails = 8 << 10

// explain turns wazero's error into one that says what happened and what to do.
func (in *instance) explain(err error) error {
	if in.aborted != nil {
		return in.aborted
	}
	cause, trace, _ := strings.Cut(err.Error(), "\n")
	if exit, ok := errors.AsType[*sys.ExitError](err); ok {
		cause = fmt.Sprintf("exit status %d", exit.ExitCode())
	}
	details := strings.TrimSpace(in.stderr.LastWords(in.guest.cfg.Hide) + "\n" + trace)
	if details != "" {
		details = "\n\n" + strings.ToValidUTF8(details[:min(len(details), maxDetails)], "?")
	}
	switch {
	case in.memory.refused != nil:
		return guest.Crashed("%v%s", in.memory.refused, details)
	case strings.HasSuffix(cause, "stack overflow"):
		return guest.Crashed("its call stack overflowed, at a size that [limits] memory cannot raise; it must recurse less deeply")
	}
	return guest.Crashed("it crashed: %s%s", cause, details)
}

const memoryRemedy = "if it needs more, raise [limits] memory in its plugin.toml"

// close runs the guest's close hook, if it is fit to, and frees the instance.
func (in *instance) close(ctx context.Context) (err error) {
	if in.ready {
		in.call = in.guest.newCall(ctx, closeTimeout, nil)
		var reply wire.Message
		if reply, err = in.exchange(wire.Request(wire.OpClose, "", "", "")); err == nil {
			_, err = wire.Open(reply)
		} else if errors.Is(err, context.DeadlineExceeded) {
			err = errors.New("its close hook was stopped for taking too long")
		}
		if errors.Is(err, core.ErrUnsupported) {
			err = nil
		}
		in.endCall()
	}
	if in.module != nil {
		_ = in.module.Close(context.Background())
	}
	in.memory.release()
	return err
}

func sizeText(n int64) string {
	if n%(1<<20) == 0 {
		return fmt.Sprintf("%d MiB", n>>20)
	}
	return fmt.Sprintf("%d KiB", n>>10)
}

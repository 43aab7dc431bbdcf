// Package wasm runs plugins that are WebAssembly modules, on wazero.
//
// A guest has no files, no network and no environment but [Config.Env]; it reaches the
// world through the services that come with each call. Its memory, call stack and time
// are limited. docs/abi.md describes what a module must export and may import.
//
// Most programs load plugins from their manifests, with package plugins.
package wasm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/internal/guest"
)

// Limits, and the defaults of [Config].
const (
	MaxModuleSize  = 128 << 20
	DefaultMemory  = 128 << 20
	DefaultTimeout = 30 * time.Second
)

// Config describes one plugin.
type Config struct {
	// Name is the plugin's name, for errors.
	Name string
	// Path is the module's file. It is read once, on first use.
	Path string
	// Held, if set, was opened at Path, and is read once Path is replaced or removed. The caller closes it.
	Held *os.File
	// Digest, if set, is the SHA-256 that the file must have, in hex, with or without "sha256:".
	Digest string
	// CacheDir keeps compiled modules between runs, in a private folder named wasm.
	// Without it, every run compiles: a few seconds for a Go guest.
	CacheDir string
	// Memory limits each instance's memory, in bytes; the default is [DefaultMemory].
	// Its call stack may take a quarter as much again.
	Memory int64
	// Timeout limits each call, from when the module is compiled; the default is
	// [DefaultTimeout]. If it is negative, only the call's context limits it.
	Timeout time.Duration
	// Env is the guest's whole environment, as NAME=value.
	Env []string
	// Output receives what the guest prints, one write at a time. It must not block.
	Output io.Writer
	// Hide, if set, masks secrets in a guest's output before an error quotes it. Masking the
	// error would miss a secret that the quotation cuts in two.
	Hide func(text string) string
	// Pool holds the instances of all plugins that share it. By default the plugin has its own.
	Pool *Pool
}

// Guest is a plugin's module and its instances. It is safe for concurrent use.
//
// An instance serves one session and one call at a time. Calls that overlap get an
// instance each; one that crashed or was stopped is replaced.
type Guest struct {
	cfg Config

	// life ends when Close runs out of patience, and stops every running call.
	life context.Context
	kill context.CancelFunc
	// users counts the calls, instances and compilation that need the runtime.
	users    sync.WaitGroup
	released chan struct{} // closed once the runtime is

	shares  shares        // guarded by the pool's lock
	closers chan struct{} // bounds the close hooks that run at once

	mu      sync.Mutex
	closed  bool
	loading *loading

	outputMu sync.Mutex
}

var _ wire.Guest = (*Guest)(nil)

// loading is one attempt to compile the module. Its results are set when done is closed.
type loading struct {
	done    chan struct{}
	cancel  context.CancelFunc
	program *program
	err     error
}

// New returns a guest. It reads nothing until the first call.
func New(cfg Config) *Guest {
	if cfg.Memory <= 0 {
		cfg.Memory = DefaultMemory
	}
	cfg.Memory = min(cfg.Memory, maxMemory)
	cfg.Timeout = cmp.Or(cfg.Timeout, DefaultTimeout)
	if cfg.Pool == nil {
		cfg.Pool = NewPool(PoolConfig{})
	}
	g := &Guest{cfg: cfg, released: make(chan struct{}), closers: make(chan struct{}, cfg.Pool.cfg.Max)}
	g.life, g.kill = context.WithCancel(context.Background())
	return g
}

// Precompile reads, checks and compiles the module now, and fills the cache. It runs none
// of the module's code. Once it has succeeded, the guest no longer needs the file.
func (g *Guest) Precompile(ctx context.Context) error {
	_, err := g.enter(ctx)
	if err == nil {
		g.users.Done()
	}
	return g.named(err)
}

// enter waits for the compiled module, and on success leaves the caller among g.users.
// Compiling outlives a caller who gives up, so that a later one finds it done.
func (g *Guest) enter(ctx context.Context) (*program, error) {
	g.mu.Lock()
	if g.closed {
		g.mu.Unlock()
		return nil, errClosed
	}
	if g.loading == nil {
		g.loading = g.startLoading()
	}
	l := g.loading
	g.users.Add(1)
	g.mu.Unlock()

	select {
	case <-l.done: // the common case, without the cost of a second channel
	default:
		select {
		case <-l.done:
		case <-ctx.Done():
			g.users.Done()
			return nil, fmt.Errorf("%w while its module was being compiled; that goes on, so try again", context.Cause(ctx))
		}
	}
	if l.err != nil {
		g.users.Done()
	}
	return l.program, l.err
}

func (g *Guest) startLoading() *loading {
	ctx, cancel := context.WithCancel(g.life)
	l := &loading{done: make(chan struct{}), cancel: cancel}
	g.users.Go(func() {
		defer close(l.done)
		defer cancel()
		if l.program, l.err = load(ctx, &g.cfg); l.err == nil {
			return
		}
		if ctx.Err() != nil {
			l.err = errClosed
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		g.loading = nil // the next call tries again: the file may have been put right
	})
	return l
}

var errClosed = guest.Crashed("it has been closed")

func (g *Guest) named(err error) error { return guest.Named(g.cfg.Name, err) }

// Call sends a request to an instance of the request's session and returns the reply,
// answering the guest's own requests with services meanwhile. A fresh instance is started
// first; if it refuses, that is the reply. An error means that no reply came. It wraps
// the cause of ctx, [context.DeadlineExceeded], [core.ErrPluginCrashed] or [core.ErrTooLarge].
func (g *Guest) Call(ctx context.Context, request []string, services func(context.Context, []string) []string) ([]string, error) {
	if size := wire.Size(request); size > wire.MaxFrame {
		return nil, g.named(guest.TooLarge("the request", size))
	}
	p, err := g.enter(ctx)
	if err != nil {
		return nil, g.named(err)
	}
	defer g.users.Done()

	c := g.newCall(ctx, g.cfg.Timeout, services)
	op := wire.Field(request, wire.FieldOp)
	in, err := g.cfg.Pool.acquire(&c, owner{g, wire.Field(request, wire.FieldSession)}, g.shares.of(op), p.firstSize())
	if err != nil {
		return nil, g.named(err)
	}
	defer g.cfg.Pool.release(in)
	in.call = c
	defer in.endCall()
	reply, err := in.answer(p, op, request)
	return reply, g.named(err)
}

// EndSession closes a session's instances. One that is in a call is closed when it returns.
func (g *Guest) EndSession(ctx context.Context, session string) {
	_ = g.cfg.Pool.retire(ctx, func(o owner) bool { return o == owner{g, session} })
}

// Close lets running calls finish, closes the instances and frees the module.
// Once ctx ends, it stops what is still running. Later calls fail.
func (g *Guest) Close(ctx context.Context) error {
	g.mu.Lock()
	first := !g.closed
	g.closed = true
	if g.loading != nil {
		g.loading.cancel()
	}
	g.mu.Unlock()

	defer context.AfterFunc(ctx, g.kill)()
	var err error
	if first {
		err = g.cfg.Pool.retire(ctx, func(o owner) bool { return o.guest == g })
		go g.release()
	}
	select {
	case <-g.released:
		return g.named(err)
	case <-ctx.Done():
	}
	g.kill()
	select {
	case <-g.released:
	case <-time.After(closeTimeout):
		err = errors.Join(err, errors.New("it is still inside a host service"))
	}
	return g.named(err)
}

func (g *Guest) isClosed() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.closed
}

// release frees the runtime once nothing uses it.
func (g *Guest) release() {
	defer close(g.released)
	g.users.Wait()
	g.kill()
	if g.loading != nil {
		g.loading.program.close()
	}
}

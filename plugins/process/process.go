// Package process runs plugins that are programs, under supervision.
//
// go-plugin launches a process, checks its handshake and version, and ends it.
// Calls travel beside it, as the frames that every runtime uses, on sockets that
// have no name and so reach no other process. Each process runs in package
// sandbox, with a memory limit and no network.
//
// One process serves every session. A plugin with file grants gets a process
// for each workspace instead, confined to its paths there, which ends with the
// workspace's last session.
//
// Most programs load plugins from their manifests, with package plugins.
package process

import (
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/internal/guest"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

// Limits, and the defaults of [Config].
const (
	MaxProgramSize = 512 << 20
	DefaultMemory  = 128 << 20
	// Headroom covers what a language's runtime maps and mostly never touches:
	// 72 MiB for Go, of which under 4 MiB are resident.
	Headroom = 80 << 20

	// After CrashLimit crashes with no answered call between them, calls are
	// refused until CoolDown has passed.
	CrashLimit = 8
	CoolDown   = 30 * time.Second
)

// Config describes one plugin.
type Config struct {
	// Name is the plugin's name, for errors.
	Name string
	// Path is the program's file. It is read once, and that copy is what runs.
	Path string
	// Held, if set, was opened at Path, and is read once Path is replaced or removed. The caller closes it.
	Held *os.File
	// Digest, if set, is the SHA-256 that the file must have, in hex.
	Digest string
	// Sandbox starts the processes. It is required.
	Sandbox *sandbox.Sandbox
	// Memory limits each process's private memory on Linux, in bytes; the
	// default is [DefaultMemory]. Its language's runtime gets [Headroom] more.
	Memory int64
	// Env adds to the sandbox's allow-listed environment, as NAME=value.
	Env []string
	// Read and Write are paths in the workspace. Those that are missing when a
	// process starts, or that lead through a link, stay out of its reach.
	Read, Write []string
	// Output receives what the plugin prints, one write at a time. It must not block.
	Output io.Writer
	// Hide, if set, masks printed text before an error quotes it.
	Hide func(string) string
}

// Guest is a plugin's program and its processes. It is safe for concurrent use.
type Guest struct {
	cfg Config

	loading sync.Mutex
	image   *image

	outputMu sync.Mutex

	mu        sync.Mutex
	closed    bool
	serving   map[string]*child // by workspace, or "" for all
	alive     map[*child]bool   // also those that only finish their calls
	changed   chan struct{}     // see wait
	crashes   int               // since the last answered call
	lastCrash time.Time
}

var _ wire.Guest = (*Guest)(nil)

// New returns a guest. It reads and starts nothing until first used.
func New(cfg Config) *Guest {
	if cfg.Memory <= 0 {
		cfg.Memory = DefaultMemory
	}
	return &Guest{cfg: cfg, serving: map[string]*child{}, alive: map[*child]bool{}}
}

// Load reads the program and checks its digest. It starts nothing. Once it has
// succeeded, the guest no longer needs the file.
func (g *Guest) Load() error {
	_, err := g.load()
	return g.named(err)
}

func (g *Guest) load() (_ *image, err error) {
	g.loading.Lock()
	defer g.loading.Unlock()
	if g.image == nil {
		g.image, err = loadImage(&g.cfg)
	}
	return g.image, err
}

// Prepare does what would otherwise delay the next call: it waits out a backoff
// and, unless each workspace has its own, starts the process.
func (g *Guest) Prepare(ctx context.Context) error {
	if g.perWorkspace() {
		if _, err := g.load(); err != nil {
			return g.named(err)
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.perWorkspace() {
		_, err := g.child(ctx, "")
		return g.named(err)
	}
	for slices.ContainsFunc(slices.Collect(maps.Values(g.serving)), (*child).inDoubt) || g.backoff() > 0 && g.crashes < CrashLimit {
		if err := g.wait(ctx, g.backoff()); err != nil {
			return g.named(err)
		}
	}
	return nil
}

func (g *Guest) perWorkspace() bool { return len(g.cfg.Read)+len(g.cfg.Write) > 0 }

// Call sends a request and returns the reply, answering the plugin's own requests
// with services meanwhile. A fresh process is started first; if it refuses, that
// is the reply. An error means that no reply came. It wraps the cause of ctx,
// [core.ErrPluginCrashed], [core.ErrDenied] or [core.ErrTooLarge].
//
// When ctx ends, the plugin is told. If it does not return within a moment, new
// calls go to a new process, and the old one ends once its other calls have.
func (g *Guest) Call(ctx context.Context, request []string, services func(context.Context, []string) []string) ([]string, error) {
	if size := wire.Size(request); size > wire.MaxFrame {
		return nil, g.named(guest.TooLarge("the request", size))
	}
	workspace := ""
	if g.perWorkspace() {
		workspace = wire.Field(request, wire.FieldWorkspace)
	}
	for retried := false; ; retried = true {
		g.mu.Lock()
		c, err := g.child(ctx, workspace)
		if err != nil {
			g.mu.Unlock()
			return nil, g.named(err)
		}
		l := c.take(ctx)
		if session := wire.Field(request, wire.FieldSession); session != "" {
			c.sessions[session] = true
		} else if g.perWorkspace() && len(c.sessions) == 0 {
			c.retire() // No session will use this process.
		}
		g.mu.Unlock()

		reply, err := l.call(request, services)
		// A process that died while idle costs no call.
		if retried || err == nil || !errors.As(err, new(unsent)) {
			return reply, g.named(err)
		}
	}
}

// child returns the process for a workspace, starting it if need be. The caller
// holds g.mu, which is released while waiting.
func (g *Guest) child(ctx context.Context, workspace string) (*child, error) {
	for {
		c, pause := g.serving[workspace], time.Duration(0)
		switch {
		case g.closed:
			return nil, guest.Crashed("it has been closed")
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case c != nil && c.ready && !c.inDoubt():
			return c, nil
		case c != nil:
		case g.crashes >= CrashLimit && g.backoff() > 0:
			return nil, guest.Crashed("it has crashed %d times in a row, so it is not started again for %v; fix it, then reload it or try later",
				g.crashes, g.backoff().Round(time.Second))
		case g.backoff() > 0:
			pause = g.backoff()
		default:
			c = newChild(g, workspace)
			g.serving[workspace], g.alive[c] = c, true
			go c.supervise()
		}
		if err := g.wait(ctx, pause); err != nil {
			return nil, err
		}
		if c != nil && c.launchErr != nil {
			return nil, c.launchErr
		}
	}
}

// backoff returns how long it is until a process may start. The caller holds g.mu.
func (g *Guest) backoff() time.Duration {
	switch {
	case g.crashes < 2:
		return 0
	case g.crashes >= CrashLimit:
		return CoolDown - time.Since(g.lastCrash)
	}
	return 5*time.Millisecond<<g.crashes - time.Since(g.lastCrash)
}

// wait releases g.mu until the next signal, the end of ctx or, if it is positive, of pause.
func (g *Guest) wait(ctx context.Context, pause time.Duration) error {
	if g.changed == nil {
		g.changed = make(chan struct{})
	}
	var elapsed <-chan time.Time
	if pause > 0 {
		elapsed = time.After(pause)
	}
	changed := g.changed
	g.mu.Unlock()
	defer g.mu.Lock()
	select {
	case <-changed:
	case <-elapsed:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return nil
}

// signal wakes those who wait. The caller holds g.mu.
func (g *Guest) signal() {
	if g.changed != nil {
		close(g.changed)
		g.changed = nil
	}
}

// EndSession tells the processes that served a session that it has ended.
func (g *Guest) EndSession(ctx context.Context, session string) {
	var lines []*line
	g.mu.Lock()
	for _, c := range g.serving {
		if !c.sessions[session] {
			continue
		}
		delete(c.sessions, session)
		if c.started.Load() {
			lines = append(lines, c.take(ctx))
		}
		if c.workspace != "" && len(c.sessions) == 0 {
			c.retire()
		}
	}
	g.mu.Unlock()
	for _, l := range lines {
		_, _ = l.call(wire.Request(wire.OpEnd, "", session, l.child.workspace), nil) // The session ends regardless.
	}
}

// Close lets running calls finish, closes the plugin and ends its processes, by
// force once ctx ends. Later calls fail.
func (g *Guest) Close(ctx context.Context) error {
	g.mu.Lock()
	g.closed = true
	children := slices.Collect(maps.Keys(g.alive))
	for _, c := range children {
		c.retire()
	}
	g.mu.Unlock()
	var errs []error
	for _, c := range children {
		unwatch := context.AfterFunc(ctx, c.kill)
		<-c.gone
		unwatch()
		errs = append(errs, c.closeErr)
	}
	g.loading.Lock()
	defer g.loading.Unlock()
	if g.image != nil {
		g.image.close()
	}
	return g.named(errors.Join(errs...))
}

func (g *Guest) named(err error) error { return guest.Named(g.cfg.Name, err) }

package process

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"

	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/internal/guest"
)

const (
	launchTimeout = 10 * time.Second
	closeTimeout  = 5 * time.Second
	// grace is how long a plugin has to return from a call that was abandoned, or to exit.
	grace   = 500 * time.Millisecond
	maxIdle = 16 // connections
)

// child is one process, from its launch to its end.
type child struct {
	guest     *Guest
	workspace string
	runner    *runner

	life     context.Context // ends when the process must die at once
	kill     context.CancelFunc
	drained  chan struct{} // closed when it is retired and has no call left
	gone     chan struct{} // closed after it has ended, with closeErr set
	closeErr error

	starting chan struct{} // held during wire.OpStart
	started  atomic.Bool

	// Guarded by Guest.mu.
	ready      bool
	launchErr  error
	retired    bool // it gets no new call
	faulty     bool // it is asked nothing more
	idle, busy []*line
	sessions   map[string]bool
}

func newChild(g *Guest, workspace string) *child {
	c := &child{
		guest: g, workspace: workspace, sessions: map[string]bool{},
		drained: make(chan struct{}), gone: make(chan struct{}), starting: make(chan struct{}, 1),
	}
	c.life, c.kill = context.WithCancel(context.Background())
	c.runner = newRunner(c)
	return c
}

// supervise launches the process and sees it out.
func (c *child) supervise() {
	g := c.guest
	client := plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:     plugin.HandshakeConfig{ProtocolVersion: wire.API, MagicCookieKey: wire.CookieName, MagicCookieValue: wire.CookieValue},
		Plugins:             plugin.PluginSet{},
		RunnerFunc:          c.runner.configure,
		SkipHostEnv:         true,
		StartTimeout:        launchTimeout,
		Logger:              hclog.NewNullLogger(),
		PluginLogBufferSize: 16, // Printed text goes around go-plugin.
	})
	_, err := client.Start()
	if err != nil {
		err = c.runner.explainLaunch(err)
	}
	g.mu.Lock()
	if c.ready, c.launchErr = err == nil, err; err != nil {
		c.fail(c.runner.process != nil)
	}
	g.signal()
	g.mu.Unlock()

	select {
	case <-c.drained:
		c.closeErr = c.dismiss()
	case <-c.runner.exited:
	case <-c.life.Done():
	}
	g.mu.Lock()
	c.fail(!c.retired)
	for _, l := range c.idle {
		l.close()
	}
	c.idle = nil
	g.mu.Unlock()
	client.Kill()
	c.kill()

	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.alive, c)
	close(c.gone)
}

// dismiss closes a healthy plugin and gives it a moment to exit.
func (c *child) dismiss() (err error) {
	ctx, cancel := context.WithTimeout(c.life, closeTimeout)
	defer cancel()
	c.guest.mu.Lock()
	if c.faulty || !c.started.Load() {
		c.guest.mu.Unlock()
		return nil
	}
	l := c.take(ctx)
	c.guest.mu.Unlock()
	reply, err := l.call(wire.Request(wire.OpClose, "", "", ""), nil)
	if err != nil {
		return guest.Crashed("it did not close, and was killed: %v", err)
	}
	_ = c.runner.control.Close()
	select {
	case <-c.runner.exited:
	case <-ctx.Done():
	case <-time.After(grace):
	}
	_, err = wire.Open(reply)
	return err
}

// The methods below are called with Guest.mu held.

// inDoubt reports whether the process has yet to return from an abandoned call.
func (c *child) inDoubt() bool {
	return slices.ContainsFunc(c.busy, func(l *line) bool { return l.ctx.Err() != nil })
}

// take reserves a connection for one call.
func (c *child) take(ctx context.Context) *line {
	l := &line{child: c}
	if last := len(c.idle) - 1; last >= 0 {
		l, c.idle = c.idle[last], c.idle[:last]
	}
	l.ctx = ctx
	c.busy = append(c.busy, l)
	return l
}

// put ends a reservation.
func (c *child) put(l *line, reusable bool) {
	c.busy = slices.DeleteFunc(c.busy, func(other *line) bool { return other == l })
	if l.ctx = nil; reusable && !c.faulty && len(c.idle) < maxIdle {
		c.idle = append(c.idle, l)
	} else {
		l.close()
	}
	if c.retired {
		c.retire()
	}
	c.guest.signal()
}

// retire sends new calls elsewhere. The process ends once its own are over.
func (c *child) retire() {
	if !c.retired {
		c.retired = true
		delete(c.guest.serving, c.workspace)
		c.guest.signal()
	}
	select {
	case <-c.drained:
	default:
		if len(c.busy) == 0 {
			close(c.drained)
		}
	}
}

// fail retires a process that cannot be relied on, counting at most one crash for it.
func (c *child) fail(crash bool) {
	if crash && !c.faulty {
		c.guest.crashes++
		c.guest.lastCrash = time.Now()
	}
	c.faulty = true
	c.retire()
}

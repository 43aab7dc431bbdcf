package process

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/internal/guest"
)

// line is a connection to a process. It carries one call at a time, and the
// caller's own goroutine reads it.
type line struct {
	child *child
	ctx   context.Context // of the call; written under Guest.mu

	id     uint32
	socket *net.UnixConn // nil until first used
	conn   wire.Conn
}

// unsent marks a failure that came before the plugin had the whole request.
type unsent struct{ error }

func (u unsent) Unwrap() error { return u.error }

// call makes one call, and gives up the line's reservation.
func (l *line) call(request wire.Message, services wire.Services) (wire.Message, error) {
	c, ctx := l.child, l.ctx
	if l.socket == nil {
		var err error
		if l.id, l.socket, err = c.runner.connect(); err != nil {
			return nil, unsent{l.broken(err)}
		}
		l.conn = wire.NewConn(l.socket)
	}
	interrupted := make(chan struct{})
	unwatch := context.AfterFunc(ctx, func() {
		_ = l.socket.SetDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	reply, err := l.start(request, services)
	if reply == nil && err == nil {
		reply, err = l.exchange(request, services)
	}
	intact := unwatch()
	switch {
	case err == nil:
		c.guest.mu.Lock()
		defer c.guest.mu.Unlock()
		if len(request) > wire.HeaderLen && c.started.Load() {
			c.guest.crashes = 0
		}
		c.put(l, intact)
		return reply, nil
	case ctx.Err() != nil:
		if !intact {
			<-interrupted
		}
		go l.abandon(!c.started.Load())
		return nil, fmt.Errorf("stopped: %w", context.Cause(ctx))
	case errors.As(err, new(unsent)):
		return nil, unsent{l.broken(err)}
	}
	return nil, l.broken(err)
}

// start starts a fresh plugin. It returns a reply only if the plugin refused.
func (l *line) start(request wire.Message, services wire.Services) (wire.Message, error) {
	c := l.child
	if c.started.Load() || request[wire.FieldOp] == wire.OpDescribe {
		return nil, nil
	}
	select {
	case c.starting <- struct{}{}:
		defer func() { <-c.starting }()
	case <-l.ctx.Done():
		return nil, l.ctx.Err()
	}
	if c.started.Load() {
		return nil, nil
	}
	reply, err := l.exchange(wire.Request(wire.OpStart, "", "", ""), wire.Sessionless(services))
	if err != nil || reply[0] != "ok" {
		return reply, err
	}
	c.started.Store(true)
	return nil, nil
}

func (l *line) exchange(request wire.Message, services wire.Services) (wire.Message, error) {
	if request[wire.FieldOp] == wire.OpStart && l.child.started.Load() {
		return wire.OK(), nil // A plugin starts once.
	}
	if err := l.conn.Send(request); err != nil {
		return nil, unsent{err}
	}
	if services == nil {
		services = wire.Sessionless(nil)
	}
	for {
		m, err := l.conn.Receive()
		if err != nil || wire.IsReply(m) {
			return m, err
		}
		if err := l.conn.Send(services(l.ctx, m)); err != nil {
			return nil, err
		}
	}
}

// abandon cancels the call, and retires a process that does not return from it.
func (l *line) abandon(starting bool) {
	c := l.child
	_ = l.socket.SetDeadline(time.Now().Add(grace))
	// The end of its input fails any service that the plugin is waiting for. It
	// then hangs up, once it has returned.
	err := errors.Join(c.runner.command(wire.ControlCancel, l.id, nil), l.socket.CloseWrite())
	if err == nil {
		_, err = io.Copy(io.Discard, l.socket)
	}
	c.guest.mu.Lock()
	defer c.guest.mu.Unlock()
	// After half a start, the plugin's state is unknown.
	if errors.Is(err, os.ErrDeadlineExceeded) || starting {
		c.fail(false)
	}
	c.put(l, false)
}

// broken gives up on a process that hung up or spoke nonsense, and says why.
func (l *line) broken(err error) error {
	c := l.child
	c.guest.mu.Lock()
	c.fail(true)
	c.guest.mu.Unlock()
	if !errors.Is(err, core.ErrPluginCrashed) {
		select {
		case <-c.runner.exited:
			err = c.runner.explainExit()
		case <-time.After(3 * grace):
			err = guest.Crashed("its connection failed: %v", err)
		}
	}
	c.guest.mu.Lock()
	defer c.guest.mu.Unlock()
	c.put(l, false)
	return err
}

func (l *line) close() {
	if l.socket != nil {
		_ = l.socket.Close()
	}
}

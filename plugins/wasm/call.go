package wasm

import (
	"context"
	"fmt"
	"time"

	"github.com/ohfw/ohfw/internal/wire"
)

// call is what bounds one request. A running guest compares the deadline with the clock
// when it ticks, so a call that never blocks needs no timer.
type call struct {
	ctx      context.Context // the caller's
	life     context.Context // the guest's
	timeout  time.Duration
	deadline time.Time // zero if there is none
	services wire.Services

	bounded context.Context // see context
	stop    func()
}

func (g *Guest) newCall(ctx context.Context, timeout time.Duration, services wire.Services) call {
	c := call{ctx: ctx, life: g.life, timeout: timeout, services: services}
	if timeout > 0 {
		c.deadline = time.Now().Add(timeout)
	}
	return c
}

const timeoutRemedy = "if it needs longer, raise [limits] timeout in its plugin.toml"

// err says why the call must stop, or is nil.
func (c *call) err() error {
	switch {
	case c.ctx.Err() != nil: // Only whoever set its deadline knows the remedy.
		return fmt.Errorf("stopped: %w", context.Cause(c.ctx))
	case c.life.Err() != nil:
		return errClosed
	case !c.deadline.IsZero() && time.Until(c.deadline) <= 0:
		return fmt.Errorf("stopped after %v: %w; %s", c.timeout, context.DeadlineExceeded, timeoutRemedy)
	}
	return nil
}

// context returns a context for blocking work. When it has ended, err is not nil.
func (c *call) context() context.Context {
	if c.bounded == nil {
		var cancel context.CancelFunc
		if c.deadline.IsZero() {
			c.bounded, cancel = context.WithCancel(c.ctx)
		} else {
			c.bounded, cancel = context.WithDeadline(c.ctx, c.deadline)
		}
		unwatch := context.AfterFunc(c.life, cancel)
		c.stop = func() { unwatch(); cancel() }
	}
	return c.bounded
}

// end ends the context for blocking work, if one was made.
func (c *call) end() {
	if c.bounded != nil {
		c.stop()
		c.bounded, c.stop = nil, nil
	}
}

package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

// Controller runs one session's agent and its sub-agents. It is safe for concurrent use.
//
// It calls the model on its subscriber's own goroutine. A second callback
// watches for the commands that must interrupt that call.
type Controller struct {
	cfg        Config
	stream     *stream.Stream
	dispatcher *registry.Dispatcher
	registry   *registry.Registry
	ctx        context.Context // ends with the stream, or at Close
	stop       context.CancelCauseFunc
	unpriced   bool      // there is a budget, and a model without a price
	warned     sync.Once // the logger has had a reply's warning

	mu sync.Mutex
	ledger
	events, commands *stream.Subscription
	watched          context.Context // that of events
	need             int64           // nothing is decided until the ledger has seen this many events
	turn             *turn           // the call under way, or whose outcome is not in the log yet
	turnCtx          context.Context // serves every turn until one is interrupted
	cancelTurn       context.CancelFunc
	tools            toolboxes
	resting          bool
	moved            chan struct{} // closed when a state changes or all is at rest
}

// Attach reads a session's log and starts its controller. ctx bounds only the reading.
//
// The events that are already in the log never start the agent: it waits for a
// message, a decision on a held action, or a request for the running state.
func Attach(ctx context.Context, s *stream.Stream, d *registry.Dispatcher, r *registry.Registry, cfg Config) (*Controller, error) {
	if s == nil || d == nil || r == nil {
		return nil, errors.New("an agent needs a stream, its dispatcher and a registry")
	}
	cfg.MaxIterations = cmp.Or(cfg.MaxIterations, defaultMaxIterations)
	cfg.Condenser.MaxEvents = cmp.Or(cfg.Condenser.MaxEvents, defaultMaxEvents)
	cfg.Condenser.MaxEventLength = cmp.Or(max(cfg.Condenser.MaxEventLength, 0), defaultMaxEventLength)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	if cfg.Condenser.MaxTokens == 0 && !cfg.Condenser.StopOnOverflow {
		cfg.Condenser.MaxTokens = llm.FactsOf(cfg.Model).Window / 5 * 4 // The rest is for the reply, and for the estimate's error.
	}
	c := &Controller{cfg: cfg, stream: s, dispatcher: d, registry: r, ledger: newLedger(), unpriced: cfg.lacksPrice()}
	c.ctx, c.stop = context.WithCancelCause(s.Context())

	c.mu.Lock()
	defer c.mu.Unlock()
	var err error
	end := s.Len()
	c.commands, err = s.Subscribe(stream.Subscriber{
		ID: subscriberID, Callback: "interrupt", To: core.SubscriberFunc(c.receiveCommand),
		Filter: stream.Filter{From: end, Kinds: []string{core.KindChangeAgentState}},
	})
	if err != nil {
		c.stop(err)
		return nil, err
	}
	cfg.Delegator.add(c)
	if err = c.read(ctx, end); err == nil {
		err = c.subscribe()
	}
	if err != nil {
		c.detach(err)
		return nil, err
	}
	c.live, c.clip = true, cfg.Clip
	c.advance()
	return c, nil
}

// read applies the stored events up to end.
func (c *Controller) read(ctx context.Context, end int64) error {
	if c.seen >= end {
		return nil
	}
	for e, err := range stream.Search(ctx, c.stream.Store(), c.stream.Session(), stream.Query{From: c.seen, Before: end}) {
		if err != nil {
			return err
		}
		c.apply(&e)
	}
	return nil
}

func (c *Controller) subscribe() (err error) {
	c.watched = nil
	c.events, err = c.stream.Subscribe(stream.Subscriber{ID: subscriberID, Filter: stream.Filter{From: c.seen}, To: receiver{c}})
	return err
}

// receiver keeps the subscriber's methods out of the Controller's API.
type receiver struct{ *Controller }

func (c receiver) Receive(ctx context.Context, e core.Event) error {
	_, err := c.ReceiveBatch(ctx, []core.Event{e})
	return err
}

func (c receiver) ReceiveBatch(ctx context.Context, events []core.Event) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return len(events), nil
	}
	if c.watched == nil {
		c.watch(ctx)
	}
	for i := range events {
		if c.apply(&events[i]); events[i].Observation == core.KindAgentStateChanged {
			c.announce()
		}
	}
	c.advance()
	return len(events), nil
}

// watch ends the controller if its subscription fails, so that nobody waits for it.
func (c *Controller) watch(subscription context.Context) {
	c.watched = subscription
	context.AfterFunc(subscription, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.watched == subscription {
			c.stop(fmt.Errorf("the agent can no longer read the log of session %q", c.stream.Session()))
		}
	})
}

func (c *Controller) receiveCommand(_ context.Context, e core.Event) error {
	if state := e.Requested(); state == core.StatePaused || state == core.StateStopped {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.need = max(c.need, e.ID+1); c.turn != nil && e.ID >= c.seen {
			c.interrupt()
		}
	}
	return nil
}

// grace is how long an interrupted model has to return before it is left behind.
const grace = 250 * time.Millisecond

// interrupt cancels the turn. If its code does not return, a new goroutine takes over the log.
func (c *Controller) interrupt() {
	t := c.turn
	c.cancelTurn()
	time.AfterFunc(grace, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.turn != t || t.done || c.ctx.Err() != nil {
			return
		}
		c.abandon()
		c.events.Cancel()
		if err := c.subscribe(); err != nil {
			c.detach(err)
		}
	})
}

// abandon drops the turn, whose code keeps the prompt that it was given.
func (c *Controller) abandon() {
	if t := c.turn; t != nil {
		c.cancelTurn()
		t.run.messages, c.turn = slices.Clone(t.run.messages), nil
	}
}

func (c *Controller) announce() {
	if c.moved != nil {
		close(c.moved)
		c.moved = nil
	}
}

// until waits for a condition, which it tests under c.mu.
func (c *Controller) until(ctx context.Context, done func() bool) error {
	for {
		c.mu.Lock()
		if c.moved == nil {
			c.moved = make(chan struct{})
		}
		ok, moved := done(), c.moved
		c.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		}
	}
}

// Status returns where the main agent stands. It may trail the log; Wait does not.
func (c *Controller) Status() Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.status()
}

func (c *Controller) status() Status {
	main := c.runs[0]
	s := c.statusOf(main)
	switch {
	case s.State != core.StateRunning:
	case !main.awake:
		s.Cause = CauseInterrupted
	case c.turn != nil && c.turn.retry != nil:
		s = *c.turn.retry
	}
	s.Reason = c.hide(s.Reason)
	return s
}

// Wait returns once the agent has seen the events that are in the log now and is
// at rest: nothing more will happen without the user, and the log is synced.
// It fails if ctx, the stream or the controller ends first.
func (c *Controller) Wait(ctx context.Context) (s Status, err error) {
	want := c.stream.Len()
	if err := c.until(ctx, func() bool { s = c.status(); return c.resting && c.seen >= want }); err != nil {
		return c.Status(), err
	}
	return s, c.stream.Sync()
}

// Close ends the controller and any model call, without waiting for that. An agent
// at work is recorded as paused, with [CauseInterrupted]. Call Close before the
// dispatcher's, which cancels the actions that still run.
func (c *Controller) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() == nil {
		c.abandon()
		c.clip = nil
		// A failure here ends the stream, whose Close reports it.
		if c.read(c.ctx, c.stream.Len()) == nil {
			for _, r := range c.runs {
				if s := c.statusOf(r); r.awake && s.State == core.StateRunning {
					r.status = s.after(onPause)
					r.status.Cause, r.status.Reason = CauseInterrupted, "The session was closed."
				}
				c.logState(r)
			}
		}
	}
	c.detach(stream.ErrClosed)
}

func (c *Controller) detach(cause error) {
	c.stop(cause)
	c.cfg.Delegator.remove(c)
	c.commands.Cancel()
	if c.events != nil {
		c.events.Cancel()
	}
}

// hide masks the session's secrets in text.
func (c *Controller) hide(text string) string {
	secrets := c.stream.Secrets()
	return secrets.Hide(text)
}

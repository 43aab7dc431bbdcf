package agent

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
)

// advance does what the ledger calls for, until it has to wait for an event.
// The caller holds c.mu, which is released during a turn.
func (c *Controller) advance() {
	for c.resting = false; c.seen >= c.need; {
		if c.ctx.Err() != nil {
			return
		}
		if slices.ContainsFunc(c.runs, c.logState) || slices.ContainsFunc(c.runs, c.cancelStrays) {
			continue
		}
		if t := c.turn; t != nil {
			c.turn = nil
			if t.run.status.State == core.StateRunning && !t.run.abandoned() {
				c.commit(t.run, t.events...)
			}
			continue
		}
		i := slices.IndexFunc(c.runs, c.ready)
		if i < 0 {
			if c.resting = !slices.ContainsFunc(c.runs, c.busy); c.resting {
				c.announce()
			}
			return
		}
		if !c.step(c.runs[i]) {
			return
		}
	}
}

func (c *Controller) ready(r *run) bool {
	return r.awake && r.status.State == core.StateRunning && len(r.own) == 0 && len(c.held) == 0 && !r.abandoned()
}

// logState announces r's state if that has changed, and reports whether it did.
func (c *Controller) logState(r *run) bool {
	if !r.awake && !r.orphan || len(c.held) == 0 && r.status.State == r.logged {
		return false
	}
	s := c.statusOf(r)
	if s.State == r.logged || s.State == core.StateLoading {
		return false
	}
	c.commit(r, c.stateEvent(s, c.seen))
	return true
}

// stateEvent returns the event for a status that follows from the first seen events.
func (c *Controller) stateEvent(s Status, seen int64) core.Event {
	s.Totals = c.totals
	s.Reason = clip(s.Reason, 4*remarkLimit)
	e := s.event()
	e.About = core.RefTo(seen - 1)
	return e
}

// cancelStrays cancels the actions of an agent that has been stopped.
func (c *Controller) cancelStrays(r *run) bool {
	if !r.stray {
		return false
	}
	r.stray = false
	c.dispatcher.Cancel(func(action core.Event) bool { return slices.Contains(r.own, action.ID) })
	c.need = c.stream.Len()
	return true
}

// commit appends r's events. If one is refused, the agent stops with the reason.
func (c *Controller) commit(r *run, events ...core.Event) {
	for _, e := range events {
		e.Agent = r.name
		stored, err := c.stream.Append(e)
		state := e.Observation == core.KindAgentStateChanged
		if err == nil && state && r.parent == nil && e.More.Get(fieldCause) != "" {
			err = c.stream.Sync()
		}
		switch {
		case err == nil:
			c.need, c.counted = stored.ID+1, stored.ID
			continue
		case state:
			c.stop(err)
		default:
			c.commit(r, c.failure(CauseFailed, fmt.Errorf("the agent's %.64q event cannot be recorded: %w", e.Kind(), err)))
		}
		return
	}
}

// failure returns the event that puts a running agent in the error state.
func (c *Controller) failure(cause Cause, err error) core.Event {
	s := statusFor(core.StateRunning).after(onFailure)
	s.Cause, s.Reason, s.ErrorID = cause, c.hide(err.Error()), llm.IDOf(err)
	return c.stateEvent(s, c.seen)
}

var errNoModel = &llm.Error{
	ID:      llm.ErrConfig,
	Message: `no model is set; choose one with --model, LLM_MODEL or [llm] model, such as "anthropic/claude-sonnet-5-6"`,
}

// step takes r's next step. It reports false if another goroutine has taken over meanwhile.
func (c *Controller) step(r *run) bool {
	looping := r.loop != "" && !c.cfg.NoLoopDetection
	switch limit := c.exceeded(); {
	case c.cfg.Model == nil && c.cfg.Agent == nil:
		c.commit(r, c.failure(CauseModelError, errNoModel))
	case looping && r.nudged:
		c.commit(r, c.failure(CauseStuck, fmt.Errorf("the agent is stuck, even after a warning: %s; send a message to point it elsewhere", r.loop)))
	case limit != nil:
		c.commit(r, c.failure(CauseLimit, limit))
	case looping:
		c.commit(r, core.NewObservation(core.KindLoopDetection, fmt.Sprintf(nudge, r.loop), nil))
	case r.query != "" && c.cfg.Recall && c.registry.Supports(core.KindRecall):
		args := core.RecallArgs{Type: core.RecallKnowledge, Query: r.query}
		if !r.briefed {
			args.Type = core.RecallWorkspace
		}
		c.commit(r, r.action(core.KindRecall, core.ObjectOf(args), r.heard))
	default:
		if cut := c.plan(r); cut != nil {
			return c.take(r, cut.condense)
		}
		return c.take(r, (*turn).think)
	}
	return true
}

func (r *run) action(kind string, args core.Object, cause int64) core.Event {
	return core.Event{Source: core.SourceAgent, Action: kind, Args: args, Cause: core.RefTo(cause), Agent: r.name}
}

// exceeded names the limit that the task has reached, if any.
func (c *Controller) exceeded() error {
	var used string
	switch cfg := &c.cfg; {
	case cfg.MaxIterations > 0 && c.totals.Iterations-c.base.Iterations >= int64(cfg.MaxIterations):
		used = fmt.Sprintf("%d steps ([core] max_iterations)", cfg.MaxIterations)
	case cfg.MaxTokens > 0 && c.totals.Tokens()-c.base.Tokens() >= cfg.MaxTokens:
		used = fmt.Sprintf("%d tokens ([core] max_tokens_per_task)", cfg.MaxTokens)
	case cfg.MaxCost > 0 && c.totals.Cost-c.base.Cost >= cfg.MaxCost*(1-1e-9):
		used = fmt.Sprintf("$%v ([core] max_budget_per_task)", cfg.MaxCost)
	default:
		return nil
	}
	return errors.New("the task reached its limit of " + used + "; resume the session for a new allowance, or raise the limit")
}

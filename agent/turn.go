package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
)

// turn is one use of foreign code: a model's reply, a summary or an Agent's step.
// That code runs without the controller's lock, and never touches the ledger.
type turn struct {
	c        *Controller
	run      *run
	ctx      context.Context
	prompt   int64 // the newest event in the view
	request  llm.Request
	answers  []core.Event
	system   string // the last system prompt in the log
	urgency  urgency
	misfires int

	// Guarded by Controller.mu.
	progress io.WriteCloser
	retry    *Status
	done     bool
	events   []core.Event // what to append
}

// take runs a turn and leaves its events for advance, which first reads what
// came meanwhile. It reports false if the turn was abandoned.
func (c *Controller) take(r *run, work func(*turn) ([]core.Event, error)) bool {
	if c.turnCtx == nil || c.turnCtx.Err() != nil {
		c.turnCtx, c.cancelTurn = context.WithCancel(c.ctx)
	}
	t := &turn{c: c, run: r, ctx: c.turnCtx, prompt: r.last, system: r.system, urgency: r.condense, misfires: r.misfires}
	t.request.Messages = slices.Clip(r.messages)
	if c.cfg.Agent != nil {
		t.answers = slices.Clone(r.answers)
	}
	c.turn = t
	events, err := t.unlocked(work)
	if t.endText(); c.turn != t {
		return false
	}
	switch {
	case err == nil:
	case t.ctx.Err() != nil:
		events = nil
	case errors.Is(err, llm.ErrOverflow):
		events = []core.Event{c.overflowed(r, err)}
	case c.cfg.Agent == nil || llm.IDOf(err) != "":
		events = []core.Event{c.failure(CauseModelError, err)}
	default:
		events = []core.Event{c.failure(CauseFailed, err)}
	}
	t.events, t.done, t.retry, c.need = events, true, nil, c.stream.Len()
	return true
}

func (t *turn) unlocked(work func(*turn) ([]core.Event, error)) (events []core.Event, err error) {
	t.c.mu.Unlock()
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("panic: %v\n\n%s", v, debug.Stack())
		}
		t.c.mu.Lock()
	}()
	return work(t)
}

// think asks the model, or the embedder's agent, for the next actions.
func (t *turn) think() ([]core.Event, error) {
	c := t.c
	box := t.toolbox()
	if err := t.ctx.Err(); err != nil {
		return nil, err
	}
	t.request.System, t.request.Tools = box.system, box.offered
	t.request.OnText, t.request.OnRetry = t.onText, t.onRetry
	if c.cfg.Agent != nil {
		return t.ask()
	}
	if t.system != box.system {
		if _, err := c.stream.Append(t.run.action(core.KindSystem, box.record(t.run.parent == nil), t.prompt)); err != nil {
			return nil, err
		}
	}
	reply, totals, err := t.generate(t.ctx, c.cfg.Model, &t.request, 1)
	if err != nil {
		return nil, err
	}
	events, err := t.record(box, reply, totals)
	if err == nil && reply.Warning != "" {
		events[0].More = events[0].More.With(fieldWarning, reply.Warning)
	}
	return events, err
}

// ask takes one step of the embedder's agent.
func (t *turn) ask() ([]core.Event, error) {
	c := t.c
	view := View{Request: &t.request, Agent: t.run.name, Answers: t.answers}
	if c.cfg.Model != nil {
		view.Model = llm.Func(func(ctx context.Context, req *llm.Request) (*llm.Reply, error) {
			reply, _, err := t.generate(ctx, c.cfg.Model, req, 0)
			return reply, err
		})
	}
	actions, err := c.cfg.Agent.Step(t.ctx, &view)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.totals.Iterations++; len(actions) == 0 {
		return []core.Event{c.stateEvent(statusFor(core.StateRunning).after(onReply), c.seen)}, nil
	}
	return t.adopt(actions, c.totals)
}

var (
	errNoReply = &llm.Error{ID: llm.ErrBadReply, Message: "the model's replies are empty; resume the session to ask again, or change [llm] model"}
	errNoPrice = &llm.Error{
		ID: llm.ErrConfig,
		Message: "[core] max_budget_per_task cannot be kept, because the model's price is not known; " +
			"set [llm] input_cost_per_token and output_cost_per_token, or remove the limit",
	}
)

func errNoUsage(setting string) error {
	return &llm.Error{
		ID:      llm.ErrConfig,
		Message: "[core] " + setting + " cannot be kept, because the model's server reports no token usage; remove the limit, and bound the task with max_iterations",
	}
}

// generate calls a model and charges the session for its reply and for that many steps.
func (t *turn) generate(ctx context.Context, model llm.Model, req *llm.Request, steps int64) (*llm.Reply, Totals, error) {
	c := t.c
	if c.unpriced {
		return nil, Totals{}, errNoPrice
	}
	req.Session, req.Agent = c.stream.Session(), t.run.name
	reply, err := model.Generate(ctx, req)
	if err == nil && reply == nil {
		err = errNoReply
	}
	if err != nil {
		return nil, Totals{}, err
	}
	if reply.Warning != "" {
		c.warned.Do(func() { c.cfg.Logger.Warn(c.hide(reply.Warning), "session", req.Session) })
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.totals.add(reply.Usage)
	c.totals.Iterations += steps
	switch unreported, unpriced := reply.Usage.PromptTokens <= 0, c.cfg.MaxCost > 0 && !priced(reply.Usage); {
	case unreported && c.cfg.MaxTokens > 0:
		return nil, c.totals, errNoUsage("max_tokens_per_task")
	case unreported && unpriced:
		return nil, c.totals, errNoUsage("max_budget_per_task")
	case unpriced:
		return nil, c.totals, errNoPrice
	}
	return reply, c.totals, nil
}

// over reports whether the turn may no longer write. The caller holds Controller.mu.
func (t *turn) over() bool { return t.done || t.ctx.Err() != nil }

func (t *turn) onText(text string) {
	t.c.mu.Lock()
	defer t.c.mu.Unlock()
	if t.over() {
		return
	}
	if t.endWait(); t.progress == nil {
		t.progress = t.c.stream.Progress(core.Event{Source: core.SourceAgent, Agent: t.run.name})
	}
	_, _ = io.WriteString(t.progress, text) // Progress never fails.
}

func (t *turn) endText() {
	if t.progress != nil {
		_ = t.progress.Close()
		t.progress = nil
	}
}

func (t *turn) onRetry(retry llm.Retry) {
	c := t.c
	c.mu.Lock()
	defer c.mu.Unlock()
	if t.over() {
		return
	}
	t.endText()
	s := statusFor(core.StateRunning).after(onRetry)
	s.Reason = fmt.Sprintf("retry %d of %d in %v", retry.Attempt, retry.Limit, retry.Delay.Round(time.Millisecond))
	if retry.Cause != nil {
		s.Reason, s.ErrorID = s.Reason+": "+retry.Cause.Message, retry.Cause.ID
	}
	s.RetryIn, s.Totals = retry.Delay, c.totals
	t.retry = &s
	c.commit(t.run, c.stateEvent(s, c.seen))
}

// endWait announces that a retry has got through.
func (t *turn) endWait() {
	if t.retry != nil {
		t.retry = nil
		t.c.commit(t.run, t.c.stateEvent(statusFor(core.StateRunning), t.c.seen))
	}
}

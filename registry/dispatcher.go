package registry

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

// SubscriberID is the dispatcher's id on a stream.
const SubscriberID = "runtime"

// Dispatcher answers the actions of one session. Those of one agent run in
// order, and each sub-agent has an order of its own.
type Dispatcher struct {
	registry  *Registry
	stream    *stream.Stream
	workspace string
	append    func(core.Event) (core.Event, error)
	intake    *stream.Subscription
	ctx       context.Context // ends with the stream, or at Close
	stop      context.CancelCauseFunc

	mu     sync.Mutex
	jobs   map[int64]*job // open actions
	lanes  map[string]*lane
	paused map[string]bool // sub-agents, whose resumable actions go on only when the user says so

	deciding sync.Mutex // held from the check that an action is held until the decision is appended

	waiting sync.Mutex // held from Do's append until it is among the waiters
	waiters map[int64]chan core.Event
}

// Attach starts answering a session's actions. It first settles those that were
// open when the stream was opened: any that may have started is answered interrupted, and one that
// awaits approval goes on waiting. workspace is passed to handlers.
func (r *Registry) Attach(ctx context.Context, s *stream.Stream, workspace string) (*Dispatcher, error) {
	d := &Dispatcher{
		registry: r, stream: s, workspace: workspace,
		jobs: map[int64]*job{}, lanes: map[string]*lane{}, paused: map[string]bool{}, waiters: map[int64]chan core.Event{},
	}
	var err error
	if d.append, err = s.Claim(); err != nil {
		return nil, err
	}
	d.ctx, d.stop = context.WithCancelCause(s.Context())
	end := s.Resumed()
	if err = d.recover(ctx, end); err == nil {
		d.intake, err = s.Subscribe(stream.Subscriber{
			ID:     SubscriberID,
			Filter: stream.Filter{From: end, Kinds: []string{core.KindGuardVerdict, core.KindAgentStateChanged}, Actions: true},
			To:     core.SubscriberFunc(d.receive),
		})
	}
	if err != nil {
		d.stop(err)
		return nil, err
	}
	return d, nil
}

func (d *Dispatcher) receive(_ context.Context, e core.Event) error {
	d.mu.Lock()
	if e.NeedsAnswer() {
		d.enqueue(d.newJob(e))
	} else {
		d.note(e)
	}
	obstacle := d.obstacle()
	d.mu.Unlock()
	if obstacle != nil {
		d.abort(obstacle, cancelled("it was paused, and the user ran another action"))
	}
	if stops(e) {
		d.abortAll(func(j *job) bool { return true }, "the user stopped the session")
	}
	return nil
}

// obstacle returns a paused action behind which one of the user's would wait for
// ever, if there is one. The caller holds d.mu.
func (d *Dispatcher) obstacle() *job {
	if len(d.paused) == 0 {
		return nil
	}
	jobs := d.sorted()
	if slices.ContainsFunc(jobs, (*job).held) {
		return nil
	}
	jobs = slices.DeleteFunc(jobs, func(j *job) bool { return j.action.Agent != "" })
	direct := func(j *job) bool { return !j.action.Cause.Valid && j.action.Plugin == "" }
	if len(jobs) > 1 && d.resumable(jobs[0]) && slices.ContainsFunc(jobs[1:], direct) {
		return jobs[0]
	}
	return nil
}

func (d *Dispatcher) resumable(j *job) bool {
	e := d.registry.current().kinds[j.action.Action]
	return e != nil && e.Resumable
}

func stops(e core.Event) bool { return userState(e) == core.StateStopped }

// userState returns the state that e asks for, if it is the user who asks.
func userState(e core.Event) core.State {
	if e.Action != core.KindChangeAgentState || e.Source != core.SourceUser || e.Plugin != "" {
		return ""
	}
	return core.State(e.Args.String("agent_state"))
}

// note applies an event that bears on open actions. The caller holds d.mu.
func (d *Dispatcher) note(e core.Event) {
	if e.Observation == core.KindAgentStateChanged && e.Agent != "" {
		if delete(d.paused, e.Agent); core.State(e.Extras.String("agent_state")) == core.StatePaused {
			d.paused[e.Agent] = true
		}
	}
	j := d.jobs[e.About.ID]
	if j == nil || !e.About.Valid {
		return
	}
	if e.Observation == core.KindGuardVerdict && core.Decision(e.Extras.String("verdict")) == core.Ask {
		j.question, j.decision = &e, ""
	} else if state := userState(e); j.held() && (state == core.StateUserConfirmed || state == core.StateUserRejected) {
		j.decision, j.remark = state, e.Args.String("thought")
		poke(j.decided())
	}
}

// recover settles the actions that are open among the first end events.
func (d *Dispatcher) recover(ctx context.Context, end int64) error {
	open := d.stream.Unanswered()
	if len(open) == 0 || open[0] >= end {
		return nil
	}
	stopped := core.NoID
	for e, err := range stream.Search(ctx, d.stream.Store(), d.stream.Session(), stream.Query{From: open[0], Before: end}) {
		if err != nil {
			return err
		}
		if _, ok := slices.BinarySearch(open, e.ID); ok {
			d.newJob(e).resumed = true
		} else if d.note(e); stops(e) {
			stopped = e.ID
		}
	}
	parked := d.parked(false)
	var queued []*job
	for _, j := range d.sorted() {
		switch {
		case parked[j] && j.action.ID > stopped:
			queued = append(queued, j)
		case parked[j]:
			d.abort(j, cancelled("the user stopped the session"))
		case j.decision == core.StateUserRejected:
			d.answer(j, rejection(j.remark))
		default:
			d.abort(j, core.Errorf(core.ErrInterrupted, "The host stopped before this action was answered. It may or may not have taken effect, and was not run again."))
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, j := range queued {
		d.enqueue(j)
	}
	return d.stream.Sync()
}

// sorted returns the open actions by id. The caller holds d.mu.
func (d *Dispatcher) sorted() []*job {
	jobs := make([]*job, 0, len(d.jobs))
	for _, id := range slices.Sorted(maps.Keys(d.jobs)) {
		jobs = append(jobs, d.jobs[id])
	}
	return jobs
}

// parked returns the open actions that wait for the user and so cannot have
// taken effect: held ones, resumable ones while another is held, and those
// queued behind either. With paused, all resumable ones count. The caller holds d.mu.
func (d *Dispatcher) parked(paused bool) map[*job]bool {
	jobs := d.sorted()
	parked, blocked, seen := map[*job]bool{}, map[string]bool{}, map[string]bool{}
	waiting := paused || slices.ContainsFunc(jobs, (*job).held)
	for _, j := range jobs {
		lane := j.action.Agent
		if j.held() || waiting && !seen[lane] && d.resumable(j) {
			blocked[lane] = true
		}
		parked[j], seen[lane] = blocked[lane], true
	}
	return parked
}

// Do appends an action and returns its answer. A failure is returned both as
// the observation and as its [core.Event.Err]. If ctx ends first, the action is
// cancelled. A notice is synced and returned itself.
func (d *Dispatcher) Do(ctx context.Context, action core.Event) (core.Event, error) {
	if action.Action == "" {
		return core.Event{}, errors.New("the event is not an action")
	}
	if err := errors.Join(ctx.Err(), context.Cause(d.ctx)); err != nil {
		return core.Event{}, err
	}
	answered := make(chan core.Event, 1)
	d.waiting.Lock()
	action, err := d.stream.Append(action)
	if err == nil && action.NeedsAnswer() {
		d.waiters[action.ID] = answered
	}
	d.waiting.Unlock()
	if err != nil {
		return core.Event{}, err
	}
	if !action.NeedsAnswer() {
		return action, d.stream.Sync()
	}
	for cancel := ctx.Done(); ; cancel = nil {
		select {
		case answer := <-answered:
			return answer, answer.Err()
		case <-cancel:
			d.Cancel(func(e core.Event) bool { return e.ID == action.ID })
		case <-d.ctx.Done():
			if len(answered) == 0 {
				return core.Event{}, context.Cause(d.ctx)
			}
		}
	}
}

// Cancel answers the open actions that match with cancelled, at once, and ends
// their handlers' contexts. A nil match cancels all.
func (d *Dispatcher) Cancel(match func(action core.Event) bool) {
	_ = d.intake.CatchUp(d.ctx)
	d.abortAll(func(j *job) bool { return match == nil || match(j.action) }, "it was cancelled")
}

func cancelled(why string) error {
	return core.Errorf(core.ErrCancelled, "The action did not finish: %s.", why)
}

func (d *Dispatcher) abortAll(match func(*job) bool, why string) {
	d.mu.Lock()
	jobs := d.sorted()
	d.mu.Unlock()
	jobs = slices.DeleteFunc(jobs, func(j *job) bool { return !match(j) })
	// A queued action must not start when the one before it gives way.
	for _, j := range slices.Backward(jobs) {
		j.cancel(cancelled(why))
	}
	for _, j := range jobs {
		d.abort(j, cancelled(why))
	}
}

// Held returns the guard_verdict observations of the actions that await the
// user's approval, oldest first. Each is About its action, and its extras hold
// the reason and the final arguments.
func (d *Dispatcher) Held() []core.Event {
	_ = d.intake.CatchUp(d.ctx)
	d.mu.Lock()
	defer d.mu.Unlock()
	var questions []core.Event
	for _, j := range d.sorted() {
		if j.held() {
			questions = append(questions, *j.question)
		}
	}
	return questions
}

// Wait returns once every open action is answered or waits for the user.
func (d *Dispatcher) Wait(ctx context.Context) error {
	for {
		seen := d.stream.Len()
		if err := errors.Join(d.intake.CatchUp(ctx), context.Cause(d.ctx)); err != nil {
			return err
		}
		open := d.stream.Unanswered()
		d.mu.Lock()
		parked := d.parked(len(d.paused) > 0)
		busy := slices.IndexFunc(open, func(id int64) bool { return !parked[d.jobs[id]] })
		d.mu.Unlock()
		if busy < 0 {
			return nil
		}
		if open[busy] >= seen { // It is too new to know whether it waits for the user.
			continue
		}
		for e, err := range d.stream.Follow(ctx, stream.Filter{From: seen}) {
			if err != nil {
				return err
			}
			if e.Answers(open[busy]) || e.Observation == core.KindGuardVerdict || e.Observation == core.KindAgentStateChanged {
				break
			}
		}
	}
}

// ErrNotHeld is wrapped by the error for a decision on an action that awaits none.
var ErrNotHeld = errors.New("it does not await approval")

// Decide durably records the user's decision on a held action.
func (d *Dispatcher) Decide(action int64, approve bool, remark string) error {
	d.deciding.Lock()
	defer d.deciding.Unlock()
	if !slices.ContainsFunc(d.Held(), func(e core.Event) bool { return e.About.ID == action }) {
		return fmt.Errorf("action %d: %w", action, ErrNotHeld)
	}
	args := core.StateArgs{State: core.StateUserRejected, Thought: remark}
	if approve {
		args.State = core.StateUserConfirmed
	}
	e := core.NewAction(core.SourceUser, core.KindChangeAgentState, args)
	e.About = core.To(action)
	if _, err := d.stream.Append(e); err != nil {
		return err
	}
	return d.stream.Sync()
}

// Close cancels the open actions, except those that wait for approval, which
// stay open for the next Attach. It does not wait for handlers. Call it before
// closing the stream.
func (d *Dispatcher) Close() {
	_ = d.intake.CatchUp(d.ctx)
	d.intake.Cancel()
	d.mu.Lock()
	parked := d.parked(false)
	d.mu.Unlock()
	for j, wait := range parked {
		if wait {
			j.settle.Do(func() {})
		}
	}
	d.abortAll(func(j *job) bool { return !parked[j] }, "the session was closed")
	d.stop(stream.ErrClosed)
}

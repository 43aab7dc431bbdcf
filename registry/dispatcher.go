package registry

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

// Dispatcher answers the actions of one session. Those of one agent run in
// order, and each sub-agent has an order of its own.
type Dispatcher struct {
	registry  *Registry
	stream    *stream.Stream
	workspace string
	gate      func() error
	append    func(core.Event) (core.Event, error)
	intake    *stream.Subscription
	ctx       context.Context // ends with the stream, or at Close
	stop      context.CancelCauseFunc

	mu     sync.Mutex
	jobs   map[int64]*job // open actions
	lanes  map[string]*lane
	paused map[string]bool // sub-agents, whose resumable actions go on only when the user says so
	closed bool

	deciding sync.Mutex // held from the check that an action is held until the decision is appended

	waiting sync.Mutex // held from Do's append until it is among the waiters
	waiters map[int64]chan core.Event
}

// Attach starts answering a session's actions. It first settles those that were
// open when the stream was opened: any that may have started is answered interrupted, and one that
// awaits approval goes on waiting. workspace is passed to handlers.
func (r *Registry) Attach(ctx context.Context, s *stream.Stream, workspace string) (*Dispatcher, error) {
	return r.AttachGated(ctx, s, workspace, func() error { return nil })
}

// AttachGated is like [Registry.Attach], but denies every action for as long as gate fails.
func (r *Registry) AttachGated(ctx context.Context, s *stream.Stream, workspace string, gate func() error) (*Dispatcher, error) {
	d := &Dispatcher{
		registry: r, stream: s, workspace: workspace, gate: gate,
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
			ID:     "runtime",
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
	if d.closed {
		d.mu.Unlock()
		d.turnAway(e)
		return nil
	}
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
	if e.Requested() == core.StateStopped {
		d.abortAll(func(j *job) bool { return true }, "the user stopped the session")
	}
	return nil
}

// turnAway answers an action that comes after Close, as from a subscriber that is catching up.
func (d *Dispatcher) turnAway(e core.Event) {
	if j := (&job{action: e}); e.NeedsAnswer() {
		_, _ = d.append(j.address(core.Failure(cancelled(sessionClosed)))) // If the log has ended, a resume answers it.
	}
}

const sessionClosed = "the session was closed"

// sorted returns the open actions by id. The caller holds d.mu.
func (d *Dispatcher) sorted() []*job {
	jobs := make([]*job, 0, len(d.jobs))
	for _, id := range slices.Sorted(maps.Keys(d.jobs)) {
		jobs = append(jobs, d.jobs[id])
	}
	return jobs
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

// Wait returns once every open action is answered or waits for the user.
// While the user is asked about the network, every action counts as waiting.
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
		asking := slices.ContainsFunc(d.sorted(), func(j *job) bool { return j.asksForNetwork() && j.held() })
		d.mu.Unlock()
		if busy < 0 || asking {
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

// Close cancels the open actions, except those that wait for approval, which
// stay open for the next Attach. It does not wait for handlers. Call it before
// closing the stream: until then, later actions are answered cancelled.
func (d *Dispatcher) Close() {
	_ = d.intake.CatchUp(d.ctx)
	d.mu.Lock()
	d.closed = true
	parked := d.parked(false)
	d.mu.Unlock()
	for j, wait := range parked {
		if wait {
			j.settle.Do(func() {})
		}
	}
	d.abortAll(func(j *job) bool { return !parked[j] }, sessionClosed)
	d.stop(stream.ErrClosed)
}

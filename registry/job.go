package registry

import (
	"cmp"
	"context"
	"errors"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ohfw/ohfw/core"
)

// grace is how long an agent's next action waits for a cancelled handler to return.
const grace = time.Second

// job is an open action.
type job struct {
	action  core.Event
	resumed bool // it was open when the session was opened
	ctx     context.Context
	cancel  context.CancelCauseFunc
	handler atomic.Pointer[entry]
	settle  sync.Once
	// passed is set by whoever takes the lane on after this job: its worker, or
	// a new one if the handler does not return.
	passed atomic.Bool

	// Guarded by Dispatcher.mu.
	lane     *lane       // set once it has a worker
	question *core.Event // the verdict that holds it
	decision core.State
	remark   string
	wake     chan struct{}
}

// newJob records an open action. The caller holds d.mu.
func (d *Dispatcher) newJob(action core.Event) *job {
	j := &job{action: action}
	j.ctx, j.cancel = context.WithCancelCause(d.ctx)
	d.jobs[action.ID] = j
	return j
}

// asksForNetwork reports whether j is a question that running processes wait for.
func (j *job) asksForNetwork() bool { return j.action.Action == core.KindNetworkAccess }

// laneName is that of j's agent, unless that agent's actions may be waiting for j.
func (j *job) laneName() string {
	if j.asksForNetwork() {
		return "\x00network"
	}
	return j.action.Agent
}

// lane is one agent's queue. It has one worker for as long as it is listed.
type lane struct {
	agent string
	queue []*job
	wake  chan struct{}
}

// enqueue hands j to its agent's worker. The caller holds d.mu.
func (d *Dispatcher) enqueue(j *job) {
	l := d.lanes[j.laneName()]
	if l == nil {
		l = &lane{agent: j.laneName(), wake: make(chan struct{}, 1)}
		d.lanes[l.agent] = l
		go d.work(l)
	}
	l.queue = append(l.queue, j)
	poke(l.wake)
}

func poke(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// work runs a lane's jobs until a handler keeps this goroutine too long. A
// sub-agent's worker ends with its queue; the main agent's keeps its warm stack.
func (d *Dispatcher) work(l *lane) {
	for {
		d.mu.Lock()
		if len(l.queue) == 0 && l.agent == "" && d.ctx.Err() == nil {
			d.mu.Unlock()
			select {
			case <-l.wake:
			case <-d.ctx.Done():
			}
			continue
		}
		if len(l.queue) == 0 {
			delete(d.lanes, l.agent)
			d.mu.Unlock()
			return
		}
		j := l.queue[0]
		l.queue[0], l.queue, j.lane = nil, l.queue[1:], l
		d.mu.Unlock()
		if d.runJob(j); j.passed.Swap(true) {
			return
		}
	}
}

func (d *Dispatcher) runJob(j *job) {
	if d.ctx.Err() != nil { // It stays open for the next Attach, so it must not begin now.
		return
	}
	returned := false
	defer func() {
		if !returned { // The handler called runtime.Goexit.
			d.abort(j, core.Errorf(core.ErrHandlerFailed, "The handler ended without an answer."))
		}
	}()
	answer, err := d.run(j)
	returned = true
	if j.ctx.Err() != nil {
		err = context.Cause(j.ctx)
	}
	if err != nil {
		answer = d.failure(j, err)
	}
	d.answer(j, answer)
}

// abort answers j with an error now, whatever its handler is doing.
func (d *Dispatcher) abort(j *job, err error) {
	j.cancel(err)
	d.answer(j, d.failure(j, context.Cause(j.ctx)))
	d.mu.Lock()
	defer d.mu.Unlock()
	if l := j.lane; l != nil && !j.passed.Load() {
		time.AfterFunc(grace, func() {
			if !j.passed.Swap(true) {
				d.work(l)
			}
		})
	}
}

// maxMessage bounds the text of an error observation.
const maxMessage = 32 << 10

// failure returns j's error observation. If the handler was cut short, that keeps what it had reported.
func (d *Dispatcher) failure(j *job, err error) core.Event {
	e := core.Failure(err)
	if len(e.Content) > maxMessage {
		secrets := d.stream.Secrets()
		text := secrets.Hide(e.Content) // before the cut can split one
		e.Content = strings.ToValidUTF8(text[:min(len(text), maxMessage)], "") + " […]"
	}
	if id := core.IDOf(err); id == core.ErrCancelled || id == core.ErrTimeout {
		if output := d.stream.Reported(j.action.ID); output != "" {
			e.Content += "\n\nIts output until then:\n" + output
		}
	}
	return e
}

// answer appends j's one observation. Later ones are dropped.
func (d *Dispatcher) answer(j *job, e core.Event) {
	j.settle.Do(func() {
		if d.ctx.Err() != nil {
			return
		}
		stored, err := d.append(j.address(e))
		if err != nil && d.ctx.Err() == nil { // The result cannot be stored.
			stored, err = d.append(j.address(d.failure(j, core.Errorf(core.IDOf(err), "The handler's result was refused: %v", err))))
		}
		d.mu.Lock()
		delete(d.jobs, j.action.ID)
		d.mu.Unlock()
		j.cancel(context.Canceled)

		d.waiting.Lock()
		defer d.waiting.Unlock()
		if waiter := d.waiters[j.action.ID]; waiter != nil && err == nil {
			waiter <- stored
		}
		delete(d.waiters, j.action.ID)
	})
}

func (j *job) address(e core.Event) core.Event {
	e.Cause, e.Agent = core.RefTo(j.action.ID), j.action.Agent
	if h := j.handler.Load(); h != nil {
		e.Handler = h.plugin.Name
	}
	return e
}

// within runs foreign code on the worker's own goroutine. If it outlasts the
// timeout, the job is answered with expired's error and the worker is replaced.
func (d *Dispatcher) within(j *job, timeout time.Duration, expired func() error, code func(context.Context) error) error {
	if j.ctx.Err() != nil {
		return context.Cause(j.ctx)
	}
	if timeout < 0 {
		return protect(func() error { return code(j.ctx) })
	}
	ctx := &deadline{Context: j.ctx, at: time.Now().Add(timeout)}
	expire := func() { ctx.once.Do(func() { d.abort(j, expired()) }) }
	timer := time.AfterFunc(timeout, expire)
	defer timer.Stop()
	err := protect(func() error { return code(ctx) })
	if !timer.Stop() || err != nil && time.Until(ctx.at) <= 0 {
		expire()
	}
	return cmp.Or(context.Cause(j.ctx), err)
}

// deadline shows a job's context with the time at which the job is aborted.
type deadline struct {
	context.Context
	at   time.Time
	once sync.Once
}

func (c *deadline) Deadline() (time.Time, bool) { return c.at, true }

func (c *deadline) Err() error {
	err := c.Context.Err()
	if err != nil && errors.Is(context.Cause(c.Context), core.ErrTimeout) {
		return context.DeadlineExceeded
	}
	return err
}

// protect turns a panic into an error.
func protect(code func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = core.Errorf(core.ErrHandlerFailed, "panic: %v\n\n%s", v, debug.Stack())
		}
	}()
	return code()
}

func prepare(ctx context.Context, hook func(context.Context) error) error {
	if hook == nil {
		return nil
	}
	return protect(func() error { return hook(ctx) })
}

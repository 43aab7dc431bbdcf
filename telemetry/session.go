package telemetry

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

const (
	subscriberID   = "telemetry"
	subAgentPrefix = "delegate-" // and the id of the action that started it
)

// session turns one log into spans. Their times are those of the events, so a
// subscriber that lags does not distort them.
type session struct {
	*recorder
	log          *stream.Stream
	subscription *stream.Subscription

	mu       sync.Mutex
	closed   bool
	runs     map[string]*run   // by agent
	actions  map[int64]*action // the unanswered ones
	answered map[string]answer // each agent's latest
}

// run is an agent's work, from a message until it rests.
type run struct {
	*span
	name    string
	last    time.Time // of its latest event
	steps   int
	step    *span
	replied bool  // the step's reply is in the log, so the next one starts another
	call    *call // the latest model call
}

func (r *recorder) watch(log *stream.Stream) (err error) {
	s := &session{recorder: r, log: log, runs: map[string]*run{}, actions: map[int64]*action{}, answered: map[string]answer{}}
	for _, id := range log.Unanswered() { // An earlier host left these open.
		e, err := stream.EventAt(log.Context(), log.Store(), log.Session(), id)
		if err != nil {
			return err
		}
		e.Time = time.Now()
		s.asked(&e)
	}
	s.subscription, err = log.Subscribe(stream.Subscriber{ID: subscriberID, Filter: stream.Filter{From: stream.Live}, To: s})
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sessions[log.Session()] = s
	context.AfterFunc(log.Context(), s.close)
	return nil
}

// Receive implements [core.Subscriber].
func (s *session) Receive(_ context.Context, e core.Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	own := e.Plugin == "" && e.Source != core.SourceUser
	switch {
	case e.Observation != "" && e.Cause.Valid:
		s.answer(&e)
	case e.Observation == core.KindGuardVerdict:
		s.judged(&e)
	case e.Observation == core.KindAgentStateChanged && own:
		s.changed(e)
		return nil
	case e.Action == core.KindChangeAgentState && e.Source == core.SourceUser:
		s.decided(&e)
	default:
		if own && e.Action != core.KindCondensation && e.More.Get(core.FieldMetrics) != "" {
			r := s.run(e.Agent, e.Time)
			s.step(r, r.last)
			r.replied = true
		}
		if own && e.Action == core.KindRecall && e.Cause.Valid {
			s.run(e.Agent, e.Time) // A run that was killed goes on with no change of state.
		}
		if e.NeedsAnswer() {
			s.asked(&e)
		} else if own && e.Observation == core.KindError && e.More.Get(core.FieldToolCall) != "" {
			s.end(s.newAction(&e), &e) // The call could not become an action.
		}
	}
	if r := s.runs[e.Agent]; r != nil && own {
		r.last = e.Time
	}
	return nil
}

func (s *session) changed(e core.Event) {
	name := e.Agent
	e.Agent = "" // Apply reads only the main agent's states.
	var status agent.Status
	switch status.Apply(e); {
	case status.State == core.StateRunning:
		s.run(name, e.Time)
	case status.Cause == agent.CauseApproval:
		if r := s.runs[name]; r != nil {
			r.last = e.Time
		}
	case status.State == core.StateError:
		s.run(name, e.Time)
		s.rest(name, e.Time, status.Cause, cmp.Or(string(status.ErrorID), string(status.Cause)))
	case status.Cause != "":
		s.rest(name, e.Time, status.Cause, "")
	}
}

// run returns an agent's run, starting one if there is none.
func (s *session) run(name string, at time.Time) *run {
	r := s.runs[name]
	if r != nil {
		return r
	}
	r = &run{name: "main", last: at}
	var parent *span
	if name != "" {
		r.name = "delegate"
		id, err := strconv.ParseInt(strings.TrimPrefix(name, subAgentPrefix), 10, 64)
		if a := s.actions[id]; a != nil && err == nil {
			s.adopt(a)
			parent = s.started(a)
		}
	}
	r.span = s.begin(parent, "invoke_agent "+r.name, at, s.conversation(),
		semconv.GenAIOperationNameInvokeAgent, semconv.GenAIAgentName(r.name), semconv.GenAIAgentID(s.text(cmp.Or(name, r.name))))
	s.runs[name] = r
	return r
}

// step returns the step that awaits its reply, starting one if there is none.
func (s *session) step(r *run, at time.Time) *span {
	if r.replied {
		s.endStep(r, r.last, "")
	}
	if r.step == nil {
		r.steps++
		r.step = s.begin(r.span, "step", at, s.conversation(), keyStep.Int(r.steps))
	}
	return r.step
}

func (s *session) endStep(r *run, at time.Time, failure string) {
	if r.call != nil {
		r.call.end(at, nil, context.Canceled) // if it was left behind
	}
	if r.step != nil {
		r.step.finish(at, failure, s.stepTime, semconv.GenAIAgentName(r.name))
	}
	r.step, r.call, r.replied = nil, nil, false
}

// rest ends an agent's run, if it has one.
func (s *session) rest(name string, at time.Time, cause agent.Cause, failure string) {
	r := s.runs[name]
	if r == nil {
		return
	}
	delete(s.runs, name)
	if r.replied {
		s.endStep(r, r.last, "")
	} else {
		s.endStep(r, at, failure)
	}
	r.finish(at, failure, s.runTime, semconv.GenAIAgentName(r.name), keyCause.String(string(cause)))
}

// calling starts a model call in its agent's step. It returns nil if the agent
// has been interrupted.
func (s *session) calling(ctx context.Context, name string, start func(parent *span, at time.Time) *call) *call {
	if s.subscription.CatchUp(ctx) != nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || ctx.Err() != nil {
		return nil
	}
	now := time.Now()
	r := s.run(name, now)
	r.call = start(s.step(r, now), now)
	r.SetAttributes(r.call.model.labels[1:]...)
	return r.call
}

// close ends what is still open, which is what awaits approval.
func (s *session) close() {
	s.mu.Lock()
	now, cause := time.Now(), agent.CauseInterrupted
	for _, a := range s.actions {
		if cause = agent.CauseApproval; a.span != nil {
			a.span.End(trace.WithTimestamp(now))
		}
	}
	for name, r := range s.runs {
		r.last = now
		s.rest(name, now, cause, "")
	}
	clear(s.actions)
	s.closed = true
	s.mu.Unlock()

	s.recorder.mu.Lock()
	defer s.recorder.mu.Unlock()
	if s.sessions[s.log.Session()] == s {
		delete(s.sessions, s.log.Session())
	}
}

func (s *session) conversation() attribute.KeyValue {
	return semconv.GenAIConversationID(s.log.Session())
}

// text makes a name that came from outside fit to export. s may be nil.
func (s *session) text(name string) string {
	if s != nil {
		secrets := s.log.Secrets()
		name = secrets.Hide(name)
	}
	return strings.ToValidUTF8(name[:min(len(name), 128)], "")
}

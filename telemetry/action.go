package telemetry

import (
	"cmp"
	"errors"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/ohfw/ohfw/core"
)

// unknown stands for a name that a model or a user made up, which could be any text.
const unknown = "unknown"

// action is one that awaits its answer. Its span starts as late as it can,
// because only then is it known when the handler's turn came.
type action struct {
	id           int64
	kind, agent  string
	source       core.Source
	tool, callID string // if an agent called it
	ready        time.Time
	parent, span *span
}

type answer struct {
	action int64
	at     time.Time
}

func (s *session) newAction(e *core.Event) *action {
	called := e.More.Object(core.FieldToolCall)
	a := &action{
		id: e.ID, kind: s.text(e.Action), agent: e.Agent, source: e.Source, ready: e.Time,
		tool: s.text(called.String("function_name")), callID: s.text(called.String("tool_call_id")),
	}
	if r := s.runs[e.Agent]; r != nil && e.Source != core.SourceUser && e.Plugin == "" {
		if a.parent = r.span; r.step != nil && a.tool != "" {
			a.parent = r.step
		}
	}
	return a
}

func (s *session) asked(e *core.Event) { s.actions[e.ID] = s.newAction(e) }

// adopt puts a call from before the session was resumed under its agent's new run.
func (s *session) adopt(a *action) {
	if a.parent == nil && a.tool != "" {
		a.parent = s.run(a.agent, a.ready).span
	}
}

func (s *session) judged(e *core.Event) {
	if a := s.actions[e.About.ID]; a != nil && e.About.Valid && a.parent != nil {
		a.parent.AddEvent("ohfw.guard.verdict", trace.WithTimestamp(e.Time),
			trace.WithAttributes(keyEvent.Int64(a.id), attribute.String("ohfw.guard.decision", s.text(e.Extras.String("verdict")))))
	}
}

// decided restarts the clock of an action that was held for approval.
func (s *session) decided(e *core.Event) {
	state := e.Requested()
	if a := s.actions[e.About.ID]; a != nil && e.About.Valid && (state == core.StateUserConfirmed || state == core.StateUserRejected) {
		s.adopt(a)
		a.ready = e.Time
	}
}

// started returns a's span. One agent's actions run in order, so it starts no
// earlier than the answer to the one before.
func (s *session) started(a *action) *span {
	if a.span != nil {
		return a.span
	}
	if before := s.answered[a.agent]; before.action < a.id {
		a.ready = later(a.ready, before.at)
	}
	name := a.tool
	if name == "" {
		name = a.kind
	}
	a.span = s.begin(a.parent, "execute_tool "+name, a.ready, s.conversation(), semconv.GenAIOperationNameExecuteTool,
		semconv.GenAIToolName(name), semconv.GenAIToolType("function"), keyEvent.Int64(a.id), keySource.String(string(a.source)))
	if a.callID != "" {
		a.span.SetAttributes(semconv.GenAIToolCallID(a.callID))
	}
	return a.span
}

func (s *session) answer(e *core.Event) {
	a := s.actions[e.Cause.ID]
	if a == nil {
		return
	}
	delete(s.actions, a.id)
	s.end(a, e)
	s.answered[a.agent] = answer{a.id, e.Time}
	if a.kind == core.KindDelegate {
		delete(s.answered, subAgentPrefix+strconv.FormatInt(a.id, 10))
	}
}

// end records a's span, with the observation that ends it.
func (s *session) end(a *action, e *core.Event) {
	failure := ""
	switch err := e.Err(); {
	case e.Observation == core.KindUserRejected:
		failure = core.KindUserRejected
	case err != nil:
		failure = string(core.IDOf(err))
		if errors.Is(err, core.ErrUnsupported) && e.Handler == "" {
			a.kind, a.tool = unknown, unknown
		}
		a.kind = cmp.Or(a.kind, unknown) // A call of a real tool was refused before it became an action.
	}
	labels := []attribute.KeyValue{keyKind.String(a.kind)}
	if e.Handler != "" {
		labels = append(labels, keyHandler.String(e.Handler))
	}
	span := s.started(a)
	if e.Observation == core.KindRun {
		if code, err := strconv.Atoi(e.Extras.Object("metadata").Get("exit_code")); err == nil && code != core.StillRunning {
			span.SetAttributes(semconv.ProcessExitCode(code))
		}
	}
	span.finish(e.Time, failure, s.handlerTime, labels...)
}

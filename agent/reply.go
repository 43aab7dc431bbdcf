package agent

import (
	"cmp"
	"encoding/json"
	"fmt"
	"unicode/utf8"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/arguments"
	"github.com/ohfw/ohfw/internal/output"
	"github.com/ohfw/ohfw/internal/rawjson"
	"github.com/ohfw/ohfw/llm"
)

// record returns the events that log a model's reply.
func (t *turn) record(box *toolbox, reply *llm.Reply, totals Totals) ([]core.Event, error) {
	var buffer [512]byte
	more := withMetrics(buffer[:0], totals, reply)
	if len(reply.State) > 0 && json.Valid(reply.State) && utf8.Valid(reply.State) {
		more = more.Field(core.FieldProviderState, string(reply.State))
	}
	if len(reply.ToolCalls) == 0 {
		return t.recordText(reply, more.Object())
	}
	more = more.Text(core.FieldThought, reply.Text)
	// The stream would miss a secret that is cut in two, or escaped twice.
	secrets := t.c.stream.Secrets()
	hide := func(text string) string { return arguments.Hide(text, secrets.Hide) }
	events := make([]core.Event, len(reply.ToolCalls))
	for i, call := range reply.ToolCalls {
		e, cut := &events[i], reply.Truncated && i == len(events)-1
		kind, args, err := box.resolve(&call, cut, t.c.registry)
		if err == nil {
			*e = t.run.action(kind, args, t.prompt)
		} else {
			*e = core.Failure(err)
			e.Content, e.About = hide(e.Content), core.RefTo(t.prompt)
		}
		switch {
		case err != nil:
			call.Name = cmp.Or(clip(hide(call.Name), 256), "unnamed")
			call.Arguments = clip(hide(call.Arguments), output.Limit)
		case string(args) == call.Arguments:
			call.Arguments = ""
		default:
			call.Arguments = string(secrets.HideObject(core.Object(call.Arguments)))
		}
		e.More = withCall(more, call, len(events)).Object()
		more = more[:0]
	}
	return events, nil
}

// withCall adds a [core.ToolCallMetadata] field.
func withCall(o rawjson.Builder, call llm.ToolCall, total int) rawjson.Builder {
	return o.Open(core.FieldToolCall).Text("function_name", call.Name).Text("tool_call_id", call.ID).
		Int("total_calls_in_response", int64(total)).Text("arguments", call.Arguments).Close()
}

// adopt returns an Agent's actions as the log takes them.
func (t *turn) adopt(actions []core.Event, totals Totals) ([]core.Event, error) {
	// What the view shows counts as a call, so that the ledger knows when the step is whole.
	shown := func(a core.Event) bool {
		return a.Action != core.KindSystem && a.Action != core.KindCondensation && a.Action != core.KindChangeAgentState
	}
	events, total := make([]core.Event, len(actions)), 0
	for _, a := range actions {
		if shown(a) {
			total++
		}
	}
	for i, a := range actions {
		if a.Action == "" {
			return nil, fmt.Errorf("the agent returned a %.64q observation; it may return only actions", a.Observation)
		}
		var more rawjson.Builder
		if i == 0 {
			more = withMetrics(more, totals, nil)
		}
		if shown(a) {
			more = withCall(more, llm.ToolCall{Name: toolName(a.Action)}, total)
		}
		e := t.run.action(a.Action, a.Args, t.prompt)
		e.Timeout, e.More = a.Timeout, more.Object()
		for name, value := range a.More.All() {
			if name != core.FieldMetrics && name != core.FieldToolCall {
				e.More = e.More.With(name, json.RawMessage(value))
			}
		}
		// A step with a bad action is refused whole.
		if _, err := e.Normalize(); err != nil {
			return nil, fmt.Errorf("the agent's %.64q action is not valid: %w", a.Action, err)
		}
		events[i] = e
	}
	return events, nil
}

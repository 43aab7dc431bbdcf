package trajectory

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/ohfw/ohfw/core"
)

// Export writes events as a trajectory that OpenHands 0.62 reads: a JSON array
// with one event on each line. What OpenHands would refuse moves to each event's
// field "ohfw", from which [Import] restores it.
func Export(ctx context.Context, w io.Writer, events iter.Seq2[core.Event, error]) error {
	out, separator := bufio.NewWriterSize(w, 64<<10), "[\n"
	var line []byte
	calls := map[int64]core.Object{} // the tool calls of the open actions
	for e, err := range events {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if e, err = e.Normalize(); err != nil {
			return fmt.Errorf("event %d: %w", e.ID, err)
		}
		line, separator = disguise(e, calls).AppendJSON(append(line[:0], separator...)), ",\n"
		if _, err := out.Write(line); err != nil {
			return err
		}
	}
	if line == nil {
		_ = out.WriteByte('[')
	}
	_, _ = out.WriteString("\n]\n")
	return out.Flush()
}

// carriedField marks an exported event, and holds its carried.
const carriedField = "ohfw"

// carried says how an exported event differs from the stored one.
type carried struct {
	Kind  string      `json:"kind,omitempty"`  // the real kind, if OpenHands has no such
	Moved core.Object `json:"moved,omitempty"` // arguments or extras that OpenHands would refuse
	Added []string    `json:"added,omitempty"` // those that only OpenHands needs
	More  core.Object `json:"more,omitempty"`  // top-level fields that it would refuse
	Call  bool        `json:"call,omitempty"`  // tool_call_metadata was added, as OpenHands repeats it on answers
}

// payload returns an action's arguments or an observation's extras.
func payload(e *core.Event) *core.Object {
	if e.Action != "" {
		return &e.Args
	}
	return &e.Extras
}

// disguise returns e in a form that OpenHands accepts.
func disguise(e core.Event, calls map[int64]core.Object) core.Event {
	var c carried
	e.More, c.More, c.Call = fitFields(e, calls)
	switch shape, known := shapeOf(e); {
	case known:
		*payload(&e), c.Moved, c.Added = shape.fit(*payload(&e))
	case e.Action != "":
		c.Kind, e.Action = e.Action, core.KindCallToolMCP
		e.Args = core.ObjectOf(core.MCPExtras{Name: c.Kind, Arguments: e.Args})
	case e.Cause.Valid:
		c.Kind, c.Moved, c.Added = e.Observation, e.Extras, []string{"name"}
		e.Observation, e.Extras = core.KindMCP, core.Object("").With("name", c.Kind)
	default:
		c.Kind, c.Moved = e.Observation, e.Extras
		e.Observation, e.Extras = core.KindNull, ""
	}
	e.More = e.More.With(carriedField, c)
	return e
}

// fitFields splits e's further fields into what OpenHands accepts and the rest,
// and completes the record of a tool call.
func fitFields(e core.Event, calls map[int64]core.Object) (fitted, moved core.Object, added bool) {
	var kept, refused fields
	var call core.Object
	for name, value := range e.More.All() {
		ok := accepted(name, value)
		if name == core.FieldToolCall {
			call = core.Object(value)
		}
		if ok {
			kept.add(name, value)
		} else if refused.add(name, value); name == core.FieldToolCall && call.String("tool_call_id") != "" {
			kept.add(name, string(completeCall(call, &e)))
		}
	}
	if e.NeedsAnswer() && call.String("tool_call_id") != "" {
		calls[e.ID] = completeCall(call, &core.Event{ID: e.ID})
	} else if e.Action == "" && e.Cause.Valid {
		if added = call == "" && calls[e.Cause.ID] != ""; added {
			kept.add(core.FieldToolCall, string(calls[e.Cause.ID]))
		}
		delete(calls, e.Cause.ID)
	}
	return kept.object(), refused.object(), added
}

// completeCall returns tool_call_metadata with the chat completion that OpenHands
// requires. Each call stands in a completion of its own.
func completeCall(call core.Object, e *core.Event) core.Object {
	type object = map[string]any
	name, id := call.String("function_name"), call.String("tool_call_id")
	message := object{"role": "assistant", "content": e.More.String(core.FieldThought)}
	if e.Action != "" {
		arguments := cmp.Or(call.String("arguments"), string(e.Args), "{}")
		message["tool_calls"] = []object{{"id": id, "type": "function", "function": object{"name": name, "arguments": arguments}}}
	}
	return core.ObjectOf(object{
		"function_name": name, "tool_call_id": id, "total_calls_in_response": 1,
		"model_response": object{
			"id": fmt.Sprintf("ohfw-%d", e.ID), "object": "chat.completion",
			"choices": []object{{"index": 0, "finish_reason": "tool_calls", "message": message}},
		},
	})
}

// restore undoes disguise.
func restore(e core.Event, text core.Object) (core.Event, error) {
	e.More = e.More.Without(carriedField)
	if text == "{}" {
		return e, nil
	}
	var c carried
	if err := text.Decode(&c); err != nil {
		return e, fmt.Errorf("the field %q is not as ohfw export wrote it: %w", carriedField, err)
	}
	if c.Kind != "" && e.Action != "" {
		e.Action, e.Args = c.Kind, e.Args.Object("arguments")
	} else if c.Kind != "" {
		e.Observation = c.Kind
	}
	*payload(&e) = merge(*payload(&e), c.Moved, c.Added...)
	if e.More = merge(e.More, c.More); c.Call {
		e.More = e.More.Without(core.FieldToolCall)
	}
	return e, nil
}

// fields builds an object from the JSON text of its values.
type fields []byte

func (f *fields) add(name, value string) {
	key, _ := json.Marshal(name)
	*f = append(append(append(append(*f, ','), key...), ':'), value...)
}

func (f fields) object() core.Object {
	if len(f) == 0 {
		return ""
	}
	return core.Object("{" + string(f[1:]) + "}")
}

// merge returns o with the fields of over, and without its own of those names or of drop.
func merge(o, over core.Object, drop ...string) core.Object {
	replaced := map[string]bool{}
	for name := range over.All() {
		replaced[name] = true
	}
	var f fields
	for name, value := range o.All() {
		if !replaced[name] && !slices.Contains(drop, name) {
			f.add(name, value)
		}
	}
	for name, value := range over.All() {
		f.add(name, value)
	}
	return f.object()
}

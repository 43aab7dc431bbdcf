package trajectory

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/rawjson"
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
	kind  string      // the real kind, if OpenHands has no such
	moved core.Object // arguments or extras that OpenHands would refuse
	added []string    // those that only OpenHands needs
	more  core.Object // top-level fields that it would refuse
	call  bool        // tool_call_metadata was added, as OpenHands repeats it on answers
}

func (c *carried) text() string {
	var f rawjson.Builder
	f = f.Text("kind", c.kind)
	if c.moved != "" {
		f = f.Field("moved", string(c.moved))
	}
	if c.added != nil {
		f = f.Field("added", `["`+strings.Join(c.added, `","`)+`"]`)
	}
	if c.more != "" {
		f = f.Field("more", string(c.more))
	}
	if c.call {
		f = f.Field("call", "true")
	}
	return cmp.Or(string(f.Object()), "{}")
}

func parseCarried(o core.Object) (c carried, err error) {
	c = carried{kind: o.String("kind"), moved: o.Object("moved"), more: o.Object("more"), call: o.Get("call") == "true"}
	if added := o.Get("added"); added != "" && !decodes(added, &c.added) {
		err = fmt.Errorf("the field %q is not as ohfw export wrote it; restore a copy", carriedField)
	}
	return c, err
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
	var more rawjson.Builder
	more, c.more, c.call = fitFields(e, calls)
	switch shape, known := shapeOf(e); {
	case known:
		*payload(&e), c.moved, c.added = shape.fit(*payload(&e))
	case e.Action != "":
		c.kind, e.Action = e.Action, core.KindCallToolMCP
		e.Args = core.ObjectOf(core.MCPExtras{Name: c.kind, Arguments: e.Args})
	case e.Cause.Valid:
		c.kind, c.moved, c.added = e.Observation, e.Extras, []string{"name"}
		e.Observation, e.Extras = core.KindMCP, core.Object("").With("name", c.kind)
	default:
		c.kind, c.moved = e.Observation, e.Extras
		e.Observation, e.Extras = core.KindNull, ""
	}
	more = more.Field(carriedField, c.text())
	e.More = more.Object()
	return e
}

// fitFields splits e's further fields into what OpenHands accepts and the rest,
// and completes the record of a tool call.
func fitFields(e core.Event, calls map[int64]core.Object) (kept rawjson.Builder, moved core.Object, added bool) {
	var refused rawjson.Builder
	var call core.Object
	for name, value := range e.More.All() {
		ok := accepted(name, value)
		if name == core.FieldToolCall {
			call = core.Object(value)
		}
		if ok {
			kept = kept.Field(name, value)
		} else if refused = refused.Field(name, value); name == core.FieldToolCall && call.String("tool_call_id") != "" {
			kept = kept.Field(name, string(completeCall(call, &e)))
		}
	}
	if e.NeedsAnswer() && call.String("tool_call_id") != "" {
		calls[e.ID] = completeCall(call, &core.Event{ID: e.ID})
	} else if e.Action == "" && e.Cause.Valid {
		if added = call == "" && calls[e.Cause.ID] != ""; added {
			kept = kept.Field(core.FieldToolCall, string(calls[e.Cause.ID]))
		}
		delete(calls, e.Cause.ID)
	}
	return kept, refused.Object(), added
}

// completeCall returns tool_call_metadata with the chat completion that OpenHands
// requires. Each call stands in a completion of its own.
func completeCall(call core.Object, e *core.Event) core.Object {
	name, id := rawjson.Quote(call.String("function_name")), rawjson.Quote(call.String("tool_call_id"))
	message := `"role":"assistant","content":` + rawjson.Quote(e.More.String(core.FieldThought))
	if e.Action != "" {
		arguments := rawjson.Quote(cmp.Or(call.String("arguments"), string(e.Args), "{}"))
		message += `,"tool_calls":[{"id":` + id + `,"type":"function","function":{"name":` + name + `,"arguments":` + arguments + `}}]`
	}
	return core.Object(`{"function_name":` + name + `,"tool_call_id":` + id + `,"total_calls_in_response":1,"model_response":{"id":"ohfw-` +
		strconv.FormatInt(e.ID, 10) + `","choices":[{"index":0,"finish_reason":"tool_calls","message":{` + message + `}}]}}`)
}

// restore undoes disguise.
func restore(e core.Event, text core.Object) (core.Event, error) {
	c, err := parseCarried(text)
	if c.kind != "" && e.Action != "" {
		e.Action, e.Args = c.kind, e.Args.Object("arguments")
	} else if c.kind != "" {
		e.Observation = c.kind
	}
	*payload(&e) = merge(*payload(&e), c.moved, c.added...)
	drop := []string{carriedField}
	if c.call {
		drop = append(drop, core.FieldToolCall)
	}
	e.More = merge(e.More, c.more, drop...)
	return e, err
}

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
	for e, err := range events {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if e, err = e.Normalize(); err != nil {
			return fmt.Errorf("event %d: %w", e.ID, err)
		}
		line, separator = disguise(e).AppendJSON(append(line[:0], separator...)), ",\n"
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
}

// payload returns an action's arguments or an observation's extras.
func payload(e *core.Event) *core.Object {
	if e.Action != "" {
		return &e.Args
	}
	return &e.Extras
}

// disguise returns e in a form that OpenHands accepts.
func disguise(e core.Event) core.Event {
	var c carried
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
	var kept, refused fields
	for name, value := range e.More.All() {
		if accepted(name, value) {
			kept.add(name, value)
			continue
		}
		refused.add(name, value)
		if name == "tool_call_metadata" {
			if mended := mendCall(core.Object(value)); mended != "" {
				kept.add(name, string(mended))
			}
		}
	}
	if c.More = refused.object(); c.Kind == "" && c.Moved == "" && c.Added == nil && c.More == "" {
		kept.add(carriedField, "{}")
	} else {
		kept.add(carriedField, string(core.ObjectOf(c)))
	}
	e.More = kept.object()
	return e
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
	e.More = merge(e.More, c.More)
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

package trajectory

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"hash/maphash"
	"strconv"
	"strings"
	"time"

	"github.com/ohfw/ohfw/core"
)

// kindAbandoned is the observation that keeps a V1 event which is off the live branch.
const kindAbandoned = "abandoned"

// uuids numbers V1's ids. It keeps their hashes, which are a quarter of the size.
type uuids struct {
	seed    maphash.Seed
	numbers map[uint64]int64
}

func newUUIDs() uuids { return uuids{maphash.MakeSeed(), map[uint64]int64{}} }

func (u uuids) set(id string, n int64) { u.numbers[maphash.String(u.seed, id)] = n }

func (u uuids) find(id string) core.Ref {
	n, ok := u.numbers[maphash.String(u.seed, id)]
	return core.Ref{ID: n, Valid: ok && id != ""}
}

// v1Reader turns one V1 conversation's events into V0's shape.
type v1Reader struct {
	ids       uuids
	count     int64
	abandoned []bool
}

func (s *source) newV1Reader(ctx context.Context, conversation int) (*v1Reader, error) {
	if s.abandoned == nil {
		s.findBranches(ctx)
	}
	v := &v1Reader{ids: newUUIDs()}
	if conversation < len(s.abandoned) {
		v.abandoned = s.abandoned[conversation]
	}
	return v, ctx.Err()
}

// findBranches marks the events that do not lie between a conversation's leaf and its root.
func (s *source) findBranches(ctx context.Context) {
	var (
		ids     uuids
		parents []int32
		steps   []bool // the event is part of the tree, and no remark beside it
		leaf    = -1
	)
	end := func() {
		if len(s.abandoned) == 0 {
			return
		}
		if ref := ids.find(s.state.String("leaf_event_id")); ref.Valid {
			leaf = int(ref.ID)
		} else if s.state.Get("head_is_empty") == "true" {
			leaf = -1
		}
		for ; leaf >= 0; leaf = int(parents[leaf]) {
			steps[leaf] = false
		}
		s.abandoned[len(s.abandoned)-1] = steps
	}
	// The read that follows reports any damage, after the events before it.
	_ = s.records(ctx, func(r record) error {
		for len(s.abandoned) <= r.conversation {
			end()
			s.abandoned, ids, parents, steps, leaf = append(s.abandoned, nil), newUUIDs(), nil, nil, -1
		}
		if top := glance(r.text); !top.isV1() {
			return nil
		}
		o, n := core.Object(r.text), len(parents)
		parent, kind := n-1, o.String("kind")
		if id := o.String("parent_id"); id == "__root__" {
			parent = -1
		} else if ref := ids.find(id); ref.Valid {
			parent = int(ref.ID)
		}
		step := kind != "ConversationStateUpdateEvent" && kind != "ConversationErrorEvent"
		if parents, steps = append(parents, int32(parent)), append(steps, step); step {
			leaf = n
		}
		ids.set(o.String("id"), int64(n))
		return nil
	})
	end()
}

// parseTime reads the JSON text of a timestamp. It returns the zero time for anything else.
func parseTime(value string) time.Time {
	e, _ := core.ParseEvent(`{"action":"null","timestamp":` + withT(value) + `}`)
	return e.Time
}

// unread is a V1 event's fields that have no place in V0's shape yet.
type unread struct {
	core.Object
	taken []string
}

func (u *unread) take(names ...string) core.Object {
	u.taken = append(u.taken, names...)
	return u.Object
}

func (u *unread) text(name string) string { return u.take(name).String(name) }

func (u *unread) rest() core.Object { return merge(u.Object, "", u.taken...) }

// read fills e. Fields that it does not use are kept in the top-level field "original".
func (v *v1Reader) read(e *entry, r record) error {
	in := &unread{Object: core.Object(r.text)}
	if err := in.Check(); err != nil {
		return err
	}
	source, err := readSource(in.text("source"))
	if err != nil {
		return err
	}
	kind, position := in.String("kind"), v.count
	v.count++
	e.uuid, e.dense = in.text("id"), r.number >= 0
	if stamp := in.take("timestamp").Get("timestamp"); given(stamp) {
		if e.Time = parseTime(stamp); e.Time.IsZero() {
			return fmt.Errorf(`"timestamp" must be a time such as 2027-01-02T10:00:00, not %.40s`, stamp)
		}
	}
	if position < int64(len(v.abandoned)) && v.abandoned[position] {
		e.Observation, e.Extras = kindAbandoned, in.rest()
	} else if v.convert(e, kind, source, in) {
		e.More = e.More.With("original", in.rest())
	} else {
		in.take("kind")
		e.Observation, e.Extras = cmp.Or(kind, core.KindNull), in.rest()
	}
	if e.Source, e.ID = source, position; r.number >= 0 {
		e.ID = r.number
	}
	if earlier := v.ids.find(e.uuid); earlier.Valid {
		e.ID = earlier.ID
	}
	v.ids.set(e.uuid, e.ID)
	return nil
}

// convert reports false for a kind that V0 has nothing like.
func (v *v1Reader) convert(e *entry, kind string, source core.Source, in *unread) bool {
	switch kind {
	case "SystemPromptEvent":
		prompt := in.take("system_prompt").Object("system_prompt")
		e.Action, e.Args = core.KindSystem, e.Args.With("content", prompt.String("text"))
	case "MessageEvent":
		message := in.Object.Object("llm_message")
		text, images := blocks(message.Get("content"))
		in.Object = in.With("llm_message", message.Without("content"))
		e.Action = core.KindMessage
		e.Args = core.ObjectOf(core.MessageArgs{Content: text, ImageURLs: images, WaitForResponse: source == core.SourceAgent})
	case "ActionEvent":
		convertAction(&e.Event, in)
	case "ObservationEvent":
		convertObservation(&e.Event, in)
		v.link(e, in)
	case "UserRejectObservation":
		e.Observation, e.Content = core.KindUserRejected, in.text("rejection_reason")
		v.link(e, in)
	case "AgentErrorEvent":
		e.Observation, e.Content, e.Extras = core.KindError, in.text("error"), `{"error_id":""}`
		e.More = e.More.With(core.FieldToolCall, core.Object("").With("tool_call_id", in.String("tool_call_id")))
	case "Condensation":
		var uuids []string
		decodes(in.Get("forgotten_event_ids"), &uuids)
		args := core.CondensationArgs{Forgotten: []int64{}, Summary: in.text("summary")}
		for _, id := range uuids {
			if ref := v.ids.find(id); ref.Valid {
				args.Forgotten = append(args.Forgotten, ref.ID)
			}
		}
		if offset, err := strconv.ParseFloat(strings.Trim(in.Get("summary_offset"), `"`), 64); err == nil {
			in.take("summary_offset")
			args.SummaryOffset = new(int(offset))
		}
		e.Action, e.Args = core.KindCondensation, core.ObjectOf(args)
	case "CondensationRequest":
		e.Action = core.KindCondensationRequest
	case "PauseEvent":
		e.Observation, e.Extras = core.KindAgentStateChanged, core.ObjectOf(core.StateExtras{State: core.StatePaused})
	case "ConversationErrorEvent":
		e.Observation, e.Extras = core.KindAgentStateChanged, core.ObjectOf(core.StateExtras{State: core.StateError, Reason: in.text("detail")})
	default:
		return false
	}
	return true
}

// link points an observation at its action.
func (v *v1Reader) link(e *entry, in *unread) {
	id := in.text("action_id")
	if e.Cause = v.ids.find(id); !e.Cause.Valid {
		e.lost = id
	}
}

// blocks returns the text and the images in the JSON text of content.
func blocks(content string) (text string, images []string) {
	var list []struct {
		Text   string
		Images []string `json:"image_urls"`
	}
	if decodes(content, &text) {
		return text, nil
	}
	decodes(content, &list)
	var texts []string
	for _, block := range list {
		if images = append(images, block.Images...); block.Text != "" {
			texts = append(texts, block.Text)
		}
	}
	return strings.Join(texts, "\n"), images
}

// v1Tool returns the kind of action for a V1 tool, and the name by which our models know it.
func v1Tool(name, innerKind string) (kind, tool string) {
	switch {
	case strings.HasPrefix(innerKind, "MCPTool"):
		return core.KindCallToolMCP, name
	case name == "terminal" || name == "execute_bash":
		return core.KindRun, "execute_bash"
	case name == "file_editor" || name == "str_replace_editor":
		return core.KindEdit, "str_replace_editor"
	case name == "task_tracker":
		return core.KindTaskTracking, name
	case name == core.KindThink || name == core.KindFinish:
		return name, name
	}
	if _, builtin := actionShapes[name]; builtin || name == "" || core.IsReserved(name) {
		return "tool_" + name, name
	}
	return name, name
}

func convertAction(e *core.Event, in *unread) {
	inner, name := in.take("action").Object("action"), in.text("tool_name")
	var compact bytes.Buffer // The file's indentation is no part of what the model wrote.
	_ = json.Compact(&compact, []byte(inner.Without("kind")))
	params := core.Object(compact.String())
	if raw := core.Object(in.Object.Object("tool_call").String("arguments")); inner == "" && raw.Check() == nil {
		params = raw // The call was not valid, and an error follows.
	}
	call := core.ToolCallMetadata{ToolCallID: in.text("tool_call_id"), TotalCalls: 1}
	switch e.Action, call.FunctionName = v1Tool(name, inner.String("kind")); e.Action {
	case core.KindCallToolMCP:
		e.Args = core.ObjectOf(core.MCPArgs{Name: name, Arguments: params.Object("data")})
		call.Arguments = cmp.Or(string(params.Object("data")), "{}")
	case core.KindFinish:
		e.Args, call.Arguments = e.Args.With("final_thought", params.String("message")), string(params)
	default:
		e.Args = params
	}
	e.More = e.More.With(core.FieldToolCall, call)
	if thought, _ := blocks(in.take("thought").Get("thought")); thought != "" {
		e.More = e.More.With(core.FieldThought, thought)
	}
}

func convertObservation(e *core.Event, in *unread) {
	inner := in.take("observation").Object("observation")
	kind, _ := v1Tool(in.String("tool_name"), inner.String("kind"))
	text, images := blocks(cmp.Or(inner.Get("content"), inner.Get("output")))
	if e.Content, e.Extras = text, merge(inner, "", "kind", "content"); len(images) > 0 {
		e.Extras = e.Extras.With("image_urls", images)
	}
	switch e.Observation = answerKind(kind); kind {
	case core.KindFinish:
		e.Observation = core.KindNull // Here finish takes no answer.
	case core.KindRun:
		if !given(e.Extras.Get("exit_code")) {
			e.Extras = e.Extras.Without("exit_code")
		}
		respellExtras(e)
	}
}

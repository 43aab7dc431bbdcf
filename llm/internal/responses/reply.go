package responses

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/internal/remote"
)

type (
	// event is any event of the stream, or the whole response from a server that does not stream.
	event struct {
		Type     string
		Index    *int   `json:"output_index"`
		ItemID   string `json:"item_id"`
		Item     output
		Delta    any
		Response *response

		Object string
		response
	}
	response struct {
		ID, Model, Status string
		Output            []output
		Error             json.RawMessage
		Incomplete        struct{ Reason string } `json:"incomplete_details"`
		Usage             struct {
			Input   int64 `json:"input_tokens"`
			Output  int64 `json:"output_tokens"`
			Details struct {
				Read    int64 `json:"cached_tokens"`
				Written int64 `json:"cache_write_tokens"`
			} `json:"input_tokens_details"`
			Cost any // OpenRouter
		}
	}
	// output is one item of a response.
	output struct {
		Type, ID, Phase, Name string
		CallID                string `json:"call_id"`
		Arguments             json.RawMessage
		Encrypted             string `json:"encrypted_content"`
		Summary, Content      json.RawMessage
	}
)

// messageGap stands between two messages of one reply, in its text.
const messageGap = "\n\n"

// reader gathers the events of one reply.
type reader struct {
	*remote.Attempt
	started bool
	final   *response
	items   []*partial
	byKey   map[string]*partial // by index and by id; servers omit the one or change the other
	spoken  bool                // some message has had text
}

// partial is an item so far.
type partial struct {
	output
	done      bool
	size      int // of its text
	arguments remote.Arguments
}

func read(a *remote.Attempt) (*llm.Reply, error) {
	r := reader{Attempt: a, byKey: map[string]*partial{}}
	end, err := remote.Events(a, r.add)
	switch {
	case err != nil:
		return nil, err
	case !r.started && end.Broken == nil:
		return nil, remote.BadReply("no response")
	case r.final == nil || r.final.Status == "in_progress" || r.final.Status == "queued":
		return nil, cmp.Or(end.Broken, remote.ErrCut)
	case r.final.Status == "failed" || r.final.Status == "cancelled":
		return nil, remote.Refusal([]byte(cmp.Or(string(nonEmpty(r.final.Error)), "the response ended as "+r.final.Status)))
	case r.final.Incomplete.Reason == "content_filter":
		return nil, remote.ErrFiltered
	}
	r.addMissing(r.final.Output)
	return r.finish(), nil
}

func (r *reader) add(e *event) (last bool) {
	if e.Type == "" && e.Object == "response" {
		r.started, r.final = true, &e.response
		return true
	}
	kind, ours := strings.CutPrefix(e.Type, "response.")
	r.started = r.started || ours
	delta, _ := e.Delta.(string)
	switch kind {
	case "output_item.added":
		r.find(e, e.Item.Type).describe(e.Item)
	case "output_item.done":
		r.complete(r.find(e, e.Item.Type), e.Item)
	case "output_text.delta", "refusal.delta":
		r.say(r.find(e, messageItem), delta)
	case "function_call_arguments.delta":
		r.Progress(r.find(e, callItem).arguments.Add(delta))
	case "completed", "incomplete", "failed":
		r.final = cmp.Or(e.Response, &response{})
		if kind != "completed" || r.final.Status == "" {
			r.final.Status = kind
		}
		return true
	default:
		r.Progress(len(delta)) // reasoning, or its summary
	}
	return false
}

// find returns the item of that type which an event is about, and starts it if it is new.
func (r *reader) find(e *event, kind string) *partial {
	var keys []string
	if e.Index != nil {
		keys = append(keys, kind+" at "+strconv.Itoa(*e.Index))
	}
	if id := cmp.Or(e.ItemID, e.Item.ID, e.Item.CallID); id != "" || keys == nil {
		keys = append(keys, kind+" "+id)
	}
	var p *partial
	for _, key := range keys {
		p = cmp.Or(r.byKey[key], p) // The id decides, if it is known.
	}
	if p == nil || p.isOtherThan(e) {
		p = r.start(kind)
	}
	for _, key := range keys {
		r.byKey[key] = p
	}
	return p
}

// isOtherThan reports whether an event starts another item in the same place.
func (p *partial) isOtherThan(e *event) bool {
	if p.CallID != "" && e.Item.CallID != "" {
		return p.CallID != e.Item.CallID
	}
	return p.done && e.Type == "response.output_item.added"
}

func (r *reader) start(kind string) *partial {
	p := &partial{output: output{Type: kind}}
	r.items = append(r.items, p)
	r.Progress(64)
	return p
}

func (p *partial) describe(o output) {
	p.ID, p.Phase = cmp.Or(o.ID, p.ID), cmp.Or(o.Phase, p.Phase)
	p.CallID, p.Name = cmp.Or(o.CallID, p.CallID), cmp.Or(o.Name, p.Name)
}

// complete takes an item's final form, which wins over its pieces.
func (r *reader) complete(p *partial, o output) {
	p.describe(o)
	p.done = true
	switch p.Type {
	case reasoningItem:
		p.Encrypted, p.Summary, p.Content = o.Encrypted, nonEmpty(o.Summary), nonEmpty(o.Content)
		r.Progress(len(p.Encrypted) + len(p.Summary) + len(p.Content))
	case callItem:
		whole := remote.StringOrJSON(o.Arguments)
		if whole != "" && (whole != "{}" || p.arguments.String() == "") {
			before := len(p.arguments.String())
			p.arguments = remote.Arguments{}
			r.Progress(p.arguments.Add(whole) - before)
		}
	case messageItem:
		var parts []struct{ Text, Refusal string }
		if p.size == 0 && json.Unmarshal(o.Content, &parts) == nil {
			for _, part := range parts {
				r.say(p, part.Text+part.Refusal)
			}
		}
	}
}

func (r *reader) say(p *partial, text string) {
	if text == "" {
		return
	}
	if p.size == 0 && r.spoken {
		text = messageGap + text
	}
	p.size += len(text)
	r.spoken = true
	r.Text(text)
}

// addMissing completes what only the response itself holds in full.
func (r *reader) addMissing(all []output) {
	unmatched := map[string][]*partial{} // by type, in order
	calls := map[string]*partial{}
	for _, p := range r.items {
		unmatched[p.Type] = append(unmatched[p.Type], p)
		if p.CallID != "" {
			calls[p.CallID] = p
		}
	}
	for _, o := range all {
		p := calls[o.CallID]
		if queue := unmatched[o.Type]; len(queue) > 0 {
			p, unmatched[o.Type] = cmp.Or(p, queue[0]), queue[1:]
		}
		if p == nil {
			p = r.start(o.Type)
		}
		if !p.done {
			r.complete(p, o)
		}
	}
}

func (r *reader) finish() *llm.Reply {
	u := r.final.Usage
	reply := &llm.Reply{
		ID: r.final.ID, Model: r.final.Model, Truncated: r.final.Status == "incomplete",
		Usage: llm.Usage{PromptTokens: u.Input, CompletionTokens: u.Output, CacheReadTokens: u.Details.Read, CacheWriteTokens: u.Details.Written},
	}
	if cost, ok := u.Cost.(float64); ok {
		reply.Usage.Cost = &cost
	}
	var marks []mark
	for _, p := range r.items {
		switch p.Type {
		case callItem:
			reply.ToolCalls = append(reply.ToolCalls, llm.ToolCall{ID: p.CallID, Name: p.Name, Arguments: p.arguments.String()})
		case messageItem, reasoningItem:
		default:
			continue
		}
		marks = append(marks, mark{Type: p.Type, ID: p.ID, Phase: p.Phase, Size: p.size, Encrypted: p.Encrypted, Summary: p.Summary, Content: p.Content})
	}
	reply.State = state(marks)
	return reply
}

// state returns the marks as a State, or nil if they would add nothing to the next request.
func state(marks []mark) json.RawMessage {
	// The server has not stored reasoning that came as a mere id. It refuses that id, and
	// without it the ids of the items that followed.
	count := len(marks)
	marks = slices.DeleteFunc(marks, func(k mark) bool { return k.Type == reasoningItem && k.Encrypted == "" && k.Content == nil })
	for i := range marks {
		if len(marks) < count && marks[i].Type != reasoningItem {
			marks[i].ID = ""
		}
	}
	if !slices.ContainsFunc(marks, func(k mark) bool { return k.Type == reasoningItem || k.Phase != "" }) {
		return nil
	}
	data, _ := json.Marshal(marks)
	return data
}

// nonEmpty returns nil for null and for an empty list.
func nonEmpty(value json.RawMessage) json.RawMessage {
	if string(value) == "null" || string(value) == "[]" {
		return nil
	}
	return value
}

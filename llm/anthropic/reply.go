package anthropic

import (
	"cmp"
	"encoding/json"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/internal/remote"
)

type (
	// event is any event of the stream, or the whole message from a server that does not stream.
	event struct {
		Type    string
		Message *event
		Index   int
		Block   piece `json:"content_block"`
		Delta   piece

		ID, Model  string
		Content    []piece
		StopReason string `json:"stop_reason"`
		Usage      usage
	}
	// piece is the start of a block, or more of it.
	piece struct {
		Type, ID, Name                  string
		Text, Thinking, Signature, Data string
		Input                           json.RawMessage
		PartialJSON                     string `json:"partial_json"`
		StopReason                      string `json:"stop_reason"`
	}
	usage struct {
		Input   int64 `json:"input_tokens"`
		Output  int64 `json:"output_tokens"`
		Read    int64 `json:"cache_read_input_tokens"`
		Written int64 `json:"cache_creation_input_tokens"`
		Cost    any
	}
)

// reader gathers the events of one reply.
type reader struct {
	*remote.Attempt
	reply   llm.Reply
	started bool
	stop    string
	usage   usage
	blocks  []*partial
	byIndex map[int]*partial
}

// partial is a block so far.
type partial struct {
	start     piece
	size      int // of its text
	thinking  []byte
	arguments remote.Arguments
	signature []byte
}

func read(a *remote.Attempt) (*llm.Reply, error) {
	r := reader{Attempt: a, byIndex: map[int]*partial{}}
	end, err := remote.Events(a, func(e *event) bool {
		r.add(e)
		return e.Type == "message_stop"
	})
	switch {
	case err != nil:
		return nil, err
	case !r.started && end.Broken == nil:
		return nil, remote.BadReply("no message")
	case r.stop == "":
		return nil, cmp.Or(end.Broken, remote.ErrCut)
	case r.stop == "refusal":
		return nil, remote.ErrFiltered
	}
	return r.finish(), nil
}

func (r *reader) add(e *event) {
	r.stop = cmp.Or(e.StopReason, e.Delta.StopReason, r.stop)
	// Counts are cumulative, and an event may leave any of them out.
	u := &r.usage
	u.Input, u.Output = cmp.Or(e.Usage.Input, u.Input), cmp.Or(e.Usage.Output, u.Output)
	u.Read, u.Written = cmp.Or(e.Usage.Read, u.Read), cmp.Or(e.Usage.Written, u.Written)
	if cost, ok := e.Usage.Cost.(float64); ok {
		r.reply.Usage.Cost = &cost
	}
	switch e.Type {
	case "message_start":
		if e.Message != nil {
			e.Message.Type = "message"
			r.add(e.Message)
		}
	case "message":
		r.started, r.reply.ID, r.reply.Model = true, e.ID, e.Model
		for i, p := range e.Content {
			r.start(i, p)
		}
	case "content_block_start":
		r.start(e.Index, e.Block)
	case "content_block_delta":
		if r.byIndex[e.Index] == nil && e.Delta.Text != "" {
			r.start(e.Index, piece{Type: "text"})
		}
		if b := r.byIndex[e.Index]; b != nil {
			r.extend(b, e.Delta)
		}
	}
}

func (r *reader) start(index int, p piece) {
	b := &partial{start: p}
	r.blocks, r.byIndex[index] = append(r.blocks, b), b
	r.Progress(64 + len(p.Data) + len(p.Input))
	r.extend(b, p)
}

func (r *reader) extend(b *partial, p piece) {
	b.size += len(p.Text)
	b.thinking = append(b.thinking, p.Thinking...)
	b.signature = append(b.signature, p.Signature...)
	r.Progress(len(p.Thinking) + len(p.Signature) + b.arguments.Add(p.PartialJSON))
	r.Text(p.Text)
}

func (r *reader) finish() *llm.Reply {
	out, u := &r.reply, r.usage
	out.Truncated = r.stop == "max_tokens" || r.stop == "model_context_window_exceeded"
	out.Usage.PromptTokens, out.Usage.CompletionTokens = u.Input+u.Read+u.Written, u.Output
	out.Usage.CacheReadTokens, out.Usage.CacheWriteTokens = u.Read, u.Written
	var parts []part
	thought := false
	for _, b := range r.blocks {
		p := part{Type: b.start.Type, Size: b.size}
		switch p.Type {
		case "text":
		case "thinking":
			p.Thinking, p.Signature, thought = new(string(b.thinking)), string(b.signature), true
		case "redacted_thinking":
			p.Data, thought = b.start.Data, true
		case "tool_use":
			arguments := b.arguments.String()
			if arguments == "" && string(b.start.Input) != "{}" {
				arguments = remote.StringOrJSON(b.start.Input)
			}
			out.ToolCalls = append(out.ToolCalls, llm.ToolCall{ID: b.start.ID, Name: b.start.Name, Arguments: arguments})
		default:
			continue
		}
		parts = append(parts, p)
	}
	out.LostCall = r.stop == "tool_use" && len(out.ToolCalls) == 0
	if thought {
		out.State, _ = json.Marshal(parts)
	}
	return out
}

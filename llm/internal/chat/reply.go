package chat

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/internal/remote"
)

type (
	chunk struct {
		ID, Model string
		Choices   []struct {
			Delta        *delta
			Message      *delta // from a server that does not stream
			FinishReason string `json:"finish_reason"`
			NativeReason string `json:"native_finish_reason"` // OpenRouter
		}
		Usage *usage
	}
	delta struct {
		Content   content
		Refusal   string
		ToolCalls []callDelta `json:"tool_calls"`

		ReasoningContent *string `json:"reasoning_content"`
		Reasoning        string
		ReasoningDetails []object `json:"reasoning_details"`
		Extra            any      `json:"extra_content"`
	}
	callDelta struct {
		Index    *int
		ID       string
		Function struct {
			Name      string
			Arguments json.RawMessage // a string, or from some servers the object itself
		}
		Extra any `json:"extra_content"`
	}
	usage struct {
		Prompt     count `json:"prompt_tokens"`
		Completion count `json:"completion_tokens"`
		Total      count `json:"total_tokens"`
		CacheHits  count `json:"prompt_cache_hit_tokens"` // DeepSeek
		Details    struct {
			Read    count `json:"cached_tokens"`
			Written count `json:"cache_write_tokens"`
		} `json:"prompt_tokens_details"`
		Cost any // OpenRouter
	}
)

// count is a number of tokens. Some gateways write one as 12.0 or "12". Anything else
// is taken as unreported, since it must not cost the reply.
type count int64

func (c *count) UnmarshalJSON(data []byte) error {
	n, _ := strconv.ParseFloat(strings.Trim(string(data), `"`), 64)
	if n > 0 && n < 1<<53 {
		*c = count(n)
	}
	return nil
}

// content is a string, or a list of chunks as Mistral sends.
type content struct{ text, thinking string }

func (c *content) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, &c.text)
	}
	var chunks []struct {
		Text     string
		Thinking json.RawMessage
	}
	err := json.Unmarshal(data, &chunks)
	var text, thinking strings.Builder
	for _, chunk := range chunks {
		text.WriteString(chunk.Text)
		var inner []struct{ Text string }
		if json.Unmarshal(chunk.Thinking, &inner) != nil {
			thinking.WriteString(remote.StringOrJSON(chunk.Thinking))
		}
		for _, piece := range inner {
			thinking.WriteString(piece.Text)
		}
	}
	c.text, c.thinking = text.String(), thinking.String()
	return err
}

// reader gathers the chunks of one reply.
type reader struct {
	*remote.Attempt
	reply    llm.Reply
	chosen   bool // a chunk had a choice
	streamed bool // and a delta
	finish   string

	calls   []*call
	byIndex map[int]*call
	byID    map[string]*call

	hasContent               bool // reasoning_content was present, even if empty
	content, thought, chunks strings.Builder
	details                  []*detail
	extra                    any
}

// noIndex is the index of a piece that has none. It stands for the latest call.
const noIndex = -1

type call struct {
	id, name  string
	index     int
	arguments remote.Arguments
	extra     any
}

// detail is one of OpenRouter's reasoning_details, whose text comes in pieces.
type detail struct {
	fields object
	text   strings.Builder
}

func read(a *remote.Attempt) (*llm.Reply, error) {
	r := reader{Attempt: a, byIndex: map[int]*call{}, byID: map[string]*call{}}
	end, err := remote.Events(a, func(c *chunk) bool {
		r.add(c)
		return false // Usage follows the finish reason.
	})
	switch {
	case err != nil:
		return nil, err
	case !r.chosen && end.Broken == nil:
		return nil, remote.BadReply(`no "choices"`)
	case r.finish == "" && (!end.Marked || !r.callsEnded()):
		return nil, cmp.Or(end.Broken, remote.ErrCut)
	case r.finish == "content_filter":
		return nil, remote.ErrFiltered
	case r.finish == "error" || r.finish == "abort" || r.finish == "insufficient_system_resource":
		return nil, remote.Refusal([]byte("the reply stopped with the reason " + r.finish))
	}
	r.reply.Truncated = r.finish == "length" || r.finish == "model_length"
	for _, c := range r.calls {
		r.reply.ToolCalls = append(r.reply.ToolCalls, llm.ToolCall{ID: c.id, Name: c.name, Arguments: c.arguments.String()})
	}
	r.reply.LostCall = r.finish == "tool_calls" && len(r.calls) == 0
	r.reply.State = r.state()
	return &r.reply, nil
}

// callsEnded tells a server that sends no finish reason from a gateway that closes a
// broken stream with [DONE].
func (r *reader) callsEnded() bool {
	return len(r.calls) == 0 || r.calls[len(r.calls)-1].arguments.Whole()
}

func (r *reader) add(c *chunk) {
	r.reply.ID, r.reply.Model = cmp.Or(r.reply.ID, c.ID), cmp.Or(r.reply.Model, c.Model)
	if u := c.Usage; u != nil && u.Prompt > 0 {
		r.reply.Usage = llm.Usage{
			PromptTokens: int64(u.Prompt),
			// Gemini counts thinking only in the total.
			CompletionTokens: int64(max(u.Completion, u.Total-u.Prompt)),
			CacheReadTokens:  int64(max(u.Details.Read, u.CacheHits)), CacheWriteTokens: int64(u.Details.Written),
		}
		if cost, ok := u.Cost.(float64); ok {
			r.reply.Usage.Cost = &cost
		}
	}
	if len(c.Choices) == 0 {
		return
	}
	choice := c.Choices[0]
	r.chosen, r.finish = true, cmp.Or(choice.FinishReason, r.finish)
	reasons := strings.ToLower(choice.FinishReason + choice.NativeReason)
	if strings.Contains(reasons, "malformed_function_call") || strings.Contains(reasons, "unexpected_tool_call") { // Gemini
		r.finish = "tool_calls"
	}
	d := choice.Delta
	if d == nil && !r.streamed { // After deltas, a message only repeats them.
		d = choice.Message
	}
	if d == nil {
		return
	}
	r.streamed = r.streamed || choice.Delta != nil && choice.Message == nil && (d.Content.text != "" || d.ToolCalls != nil)
	r.addReasoning(d)
	r.Text(d.Content.text + d.Refusal)
	for _, piece := range d.ToolCalls {
		r.addCall(piece)
	}
}

// addCall continues a call or starts one. Servers repeat, omit and reuse both indexes and ids.
func (r *reader) addCall(d callDelta) {
	arguments := remote.StringOrJSON(d.Function.Arguments)
	name, index := d.Function.Name, noIndex
	if d.Index != nil {
		index = *d.Index
	}
	c := r.byIndex[index]
	if known := r.byID[d.ID]; known != nil && (c == nil || c.id != d.ID) && (name == "" || known.index == index) {
		c = known
	} else if c == nil && name == "" && d.ID == "" {
		c = r.byIndex[noIndex]
	}
	if c != nil && c.nameGoesOn(d) {
		r.Progress(len(name))
		c.name += strings.TrimPrefix(name, c.name)
		name = ""
	}
	if c == nil || name != "" && c.name != "" && c.endsBefore(d.ID, name, arguments) {
		c = &call{index: index}
		r.calls = append(r.calls, c)
		r.Progress(64)
	}
	c.id, c.name = cmp.Or(c.id, d.ID), cmp.Or(c.name, name)
	r.Progress(c.arguments.Add(arguments))
	if d.Extra != nil {
		c.extra = d.Extra
	}
	r.byIndex[index], r.byIndex[noIndex] = c, c
	if c.id != "" {
		r.byID[c.id] = c
	}
}

// endsBefore reports whether a piece that has a name belongs to another call.
func (c *call) endsBefore(id, name, arguments string) bool {
	if name != c.name || id != "" && c.id != "" && id != c.id {
		return true
	}
	if arguments == "" || id != "" && !strings.HasPrefix(arguments, "{") || !c.arguments.Whole() {
		return false
	}
	if c.arguments.Equals(arguments) {
		// Only a server that sends each call whole, and without an id, means a second one.
		return id == "" && !c.arguments.Streamed()
	}
	// Two whole calls may share an id, but one that began as {} may get its arguments later.
	placeholder := c.arguments.String() == "{}" && id != ""
	return !placeholder
}

// nameGoesOn reports whether a piece holds more of the call's name. Another call would
// have an id, as this one has.
func (c *call) nameGoesOn(d callDelta) bool {
	return c.id != "" && d.ID == "" && d.Index != nil && c.arguments.String() == ""
}

func (r *reader) addReasoning(d *delta) {
	if d.ReasoningContent != nil {
		r.hasContent = true
		r.content.WriteString(*d.ReasoningContent)
		r.Progress(len(*d.ReasoningContent))
	}
	r.thought.WriteString(d.Reasoning)
	r.chunks.WriteString(d.Content.thinking)
	r.Progress(len(d.Reasoning) + len(d.Content.thinking))
	if d.Extra != nil {
		r.extra = d.Extra
	}
	for _, piece := range d.ReasoningDetails {
		key := textKey(piece)
		if n := len(r.details); n == 0 || key == "" || key != textKey(r.details[n-1].fields) || position(piece) != position(r.details[n-1].fields) {
			r.details = append(r.details, &detail{fields: object{}})
		}
		last := r.details[len(r.details)-1]
		for name, value := range piece {
			s, _ := value.(string)
			r.Progress(len(s))
			if name == key {
				last.text.WriteString(s)
			} else if value != nil && value != "" {
				last.fields[name] = value
			}
		}
	}
}

// textKey names the field of a reasoning detail that is streamed, if it has one.
func textKey(detail object) string {
	switch detail["type"] {
	case "reasoning.text":
		return "text"
	case "reasoning.summary":
		return "summary"
	}
	return ""
}

func position(detail object) float64 {
	index, _ := detail["index"].(float64)
	return index
}

func (r *reader) state() json.RawMessage {
	s := state{reasoning: reasoning{Extra: r.extra}, Chunks: r.chunks.String(), Calls: map[int]any{}}
	for _, d := range r.details {
		if key := textKey(d.fields); key != "" {
			d.fields[key] = d.text.String()
		}
		s.Details = append(s.Details, d.fields)
	}
	// Chat templates take reasoning that came in the text back under this name.
	if inText := r.Thought(); r.hasContent || inText != "" {
		s.Content = new(r.content.String() + inText)
	} else if s.Details == nil {
		s.Text = r.thought.String()
	}
	for i, c := range r.calls {
		if c.extra != nil {
			s.Calls[i] = c.extra
		}
	}
	if data, _ := json.Marshal(s); string(data) != "{}" {
		return data
	}
	return nil
}

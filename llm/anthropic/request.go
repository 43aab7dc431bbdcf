package anthropic

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/internal/prompt"
	"github.com/ohfw/ohfw/llm/internal/remote"
)

type (
	request struct {
		Model       string   `json:"model"`
		Stream      bool     `json:"stream"`
		MaxTokens   int64    `json:"max_tokens"`
		Temperature *float64 `json:"temperature,omitempty"`
		TopP        *float64 `json:"top_p,omitempty"`
		TopK        *int64   `json:"top_k,omitempty"`
		Thinking    struct {
			Type   string `json:"type"`
			Budget int64  `json:"budget_tokens,omitempty"`
		} `json:"thinking,omitzero"`
		Output struct {
			Effort string `json:"effort"`
		} `json:"output_config,omitzero"`
	}
	tool struct {
		Name        string          `json:"name"`
		Description string          `json:"description,omitempty"`
		Schema      json.RawMessage `json:"input_schema"`
	}
	message struct {
		Role    llm.Role `json:"role"`
		Content []block  `json:"content"`
	}
	block struct {
		Type      string          `json:"type"`
		Text      string          `json:"text,omitempty"`
		Thinking  *string         `json:"thinking,omitempty"`
		Signature string          `json:"signature,omitempty"`
		Data      string          `json:"data,omitempty"`
		ID        string          `json:"id,omitempty"`
		Name      string          `json:"name,omitempty"`
		Input     json.RawMessage `json:"input,omitempty"`
		CallID    string          `json:"tool_use_id,omitempty"`
		IsError   bool            `json:"is_error,omitempty"`
		Content   []block         `json:"content,omitempty"`
		Source    *source         `json:"source,omitempty"`
		Cache     json.RawMessage `json:"cache_control,omitempty"`
	}
	source struct {
		Type      string `json:"type"`
		MediaType string `json:"media_type"`
		Data      []byte `json:"data"`
	}
)

// part is one block of a reply that had thinking; a list of them is the State. Text and
// calls are only marked, so that every block goes back in its place.
type part struct {
	Type      string  `json:"type"`
	Thinking  *string `json:"thinking,omitempty"`
	Signature string  `json:"signature,omitempty"`
	Data      string  `json:"data,omitempty"`
	Size      int     `json:"size,omitempty"` // bytes of the message's text
}

const (
	defaultMaxTokens = 32_000
	minBudget        = 1024 // of thinking
)

// form says how an exchange is sent.
type form uint64

const (
	cached     form = 1 << iota // the prompt is to be cached up to its end
	noThinking                  // its thinking is left out
)

func write(b *remote.Body, m *remote.Model, req *llm.Request) {
	c, exchanges := &m.Config, prompt.Exchanges(req.Messages)
	out := request{Model: c.Model, Stream: true, MaxTokens: c.MaxOutputTokens}
	if out.MaxTokens == 0 {
		out.MaxTokens = min(defaultMaxTokens, cmp.Or(m.Known.MaxOutput, defaultMaxTokens))
	}
	out.think(c, exchanges)
	if out.Thinking.Type == "" {
		out.Temperature, out.TopK = c.Temperature, c.TopK
		// 1 changes nothing, and recent models refuse it beside a temperature.
		if c.TopP != nil && *c.TopP != 1 {
			out.TopP = c.TopP
		}
	}
	var early form
	if out.Thinking.Type == "" && needsBudget(c.Model) {
		early = noThinking
	}
	late := early
	if m.Caching() && b.Quirks&remote.NoCacheMarks == 0 {
		late |= cached
	}
	b.Fields(&out)
	b.Tools(req.Tools, func(t llm.Tool) any { return tool(t) })
	if req.System != "" {
		b.Messages("system", []llm.Message{{Text: req.System}}, uint64(late), func() any { return late.mark(blocks(req.System, nil)) })
	}
	for i, exchange := range exchanges {
		f := early
		if prompt.EndsCache(i, exchanges) {
			f = late
		}
		b.Messages("messages", exchange, uint64(f), func() any { return f.messages(exchange) })
	}
}

func (f form) mark(blocks []block) []block {
	if f&cached != 0 {
		blocks[len(blocks)-1].Cache = prompt.CacheMark()
	}
	return blocks
}

// messages converts an exchange. Tool results and the user's text after them share one message.
func (f form) messages(exchange []llm.Message) (out []message) {
	var answer []block
	for i := range exchange {
		switch m := &exchange[i]; m.Role {
		case llm.RoleAssistant:
			content := slices.DeleteFunc(assistant(m), func(b block) bool { return f&noThinking != 0 && isThinking(b.Type) })
			out = append(out, message{m.Role, content})
		case llm.RoleTool:
			answer = append(answer, block{Type: "tool_result", CallID: m.CallID, IsError: m.IsError, Content: blocks(m.Text, m.Images)})
		default:
			answer = append(answer, blocks(m.Text, m.Images)...)
		}
	}
	return append(out, message{llm.RoleUser, f.mark(answer)})
}

func blocks(text string, images []llm.Image) []block {
	out := appendText(nil, text)
	for _, img := range images {
		out = append(out, block{Type: "image", Source: &source{"base64", img.MediaType, img.Data}})
	}
	return out
}

func appendText(blocks []block, text string) []block {
	if strings.TrimSpace(text) == "" {
		return blocks
	}
	return append(blocks, block{Type: "text", Text: text})
}

func assistant(m *llm.Message) []block {
	var parts []part
	if m.State != nil && json.Unmarshal(m.State, &parts) != nil {
		parts = nil
	}
	var sizes []int
	for _, p := range parts {
		if p.Type == "text" {
			sizes = append(sizes, p.Size)
		}
	}
	texts, calls := remote.Pieces(m.Text, sizes), m.ToolCalls
	out := make([]block, 0, max(len(parts), len(calls)+1))
	for _, p := range parts {
		switch {
		case isThinking(p.Type):
			out = append(out, block{Type: p.Type, Thinking: p.Thinking, Signature: p.Signature, Data: p.Data})
		case p.Type == "text":
			out, texts = appendText(out, texts[0]), texts[1:]
		case len(calls) > 0:
			out, calls = append(out, toolUse(calls[0])), calls[1:]
		}
	}
	if sizes == nil {
		out = appendText(out, m.Text)
	}
	for _, c := range calls {
		out = append(out, toolUse(c))
	}
	// The API refuses a message that ends in thinking.
	for isThinking(out[len(out)-1].Type) {
		out = out[:len(out)-1]
	}
	return out
}

func toolUse(c llm.ToolCall) block {
	return block{Type: "tool_use", ID: c.ID, Name: c.Name, Input: json.RawMessage(c.Arguments)}
}

func isThinking(kind string) bool { return kind == "thinking" || kind == "redacted_thinking" }

// think turns reasoning_effort into the kind of thinking that the model has.
func (r *request) think(c *llm.Config, exchanges [][]llm.Message) {
	effort := strings.Replace(c.ReasoningEffort, "minimal", "low", 1)
	wanted := effort != "" && effort != "none"
	if !needsBudget(c.Model) {
		if wanted {
			r.Thinking.Type, r.Output.Effort = "adaptive", effort
		}
		return
	}
	budget := min(cmp.Or(map[string]int64{"low": 2048, "medium": 8192}[effort], 16_000), r.MaxTokens/2)
	if wanted && budget >= minBudget && turnThinks(exchanges) {
		r.Thinking.Type, r.Thinking.Budget = "enabled", budget
	}
}

// needsBudget reports whether the model predates adaptive thinking, which came with Claude 4.6.
func needsBudget(model string) bool {
	return slices.ContainsFunc([]string{"claude-3", "-4-0", "-4-1", "-4-5", "-4-2025"}, func(version string) bool {
		return strings.Contains(model, version)
	})
}

// turnThinks reports whether the assistant's turn is new or began with thinking. Thinking
// with a budget cannot start in the middle of a run of tool calls.
func turnThinks(exchanges [][]llm.Message) bool {
	start := len(exchanges)
	for len(exchanges[start-1][0].ToolCalls) > 0 { // The first exchange is the user's, and has none.
		start--
	}
	return start == len(exchanges) || isThinking(assistant(&exchanges[start][0])[0].Type)
}

package responses

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/internal/prompt"
	"github.com/ohfw/ohfw/llm/internal/remote"
)

type (
	request struct {
		Model           string   `json:"model"`
		Stream          bool     `json:"stream"`
		Store           bool     `json:"store"`
		Include         []string `json:"include,omitempty"`
		Temperature     *float64 `json:"temperature,omitempty"`
		TopP            *float64 `json:"top_p,omitempty"`
		MaxOutputTokens int64    `json:"max_output_tokens,omitempty"`
		Reasoning       struct {
			Effort string `json:"effort"`
		} `json:"reasoning,omitzero"`
		CacheKey     string `json:"prompt_cache_key,omitempty"`
		Instructions string `json:"instructions,omitempty"`
	}
	tool struct {
		Type        string          `json:"type"`
		Name        string          `json:"name"`
		Description string          `json:"description,omitempty"`
		Parameters  json.RawMessage `json:"parameters"`
		// Strict is always false. Unless it is told so, the API makes every argument required.
		Strict bool `json:"strict"`
	}
	// item is one entry of the input.
	item struct {
		Type      string          `json:"type"`
		ID        string          `json:"id,omitempty"`
		Role      llm.Role        `json:"role,omitempty"`
		Status    string          `json:"status,omitempty"`
		Phase     string          `json:"phase,omitempty"`
		Content   any             `json:"content,omitempty"` // text or parts
		CallID    string          `json:"call_id,omitempty"`
		Name      string          `json:"name,omitempty"`
		Arguments string          `json:"arguments,omitempty"`
		Output    any             `json:"output,omitempty"` // text or parts
		Summary   json.RawMessage `json:"summary,omitempty"`
		Encrypted string          `json:"encrypted_content,omitempty"`
	}
	part struct {
		Type        string `json:"type"`
		Text        string `json:"text,omitempty"`
		Annotations []any  `json:"annotations,omitzero"`
		ImageURL    string `json:"image_url,omitempty"`
		Detail      string `json:"detail,omitempty"`
	}
)

const minOutputTokens = 16

func write(b *remote.Body, m *remote.Model, req *llm.Request) {
	c := &m.Config
	out := request{Model: c.Model, Stream: true, Temperature: c.Temperature, TopP: c.TopP, CacheKey: b.CacheKey(), Instructions: req.System}
	out.Reasoning.Effort = c.ReasoningEffort
	if c.MaxOutputTokens > 0 {
		out.MaxOutputTokens = max(c.MaxOutputTokens, minOutputTokens)
	}
	mayReason := m.Known.Name == "" || slices.Contains(m.Known.Parameters, "reasoning_effort")
	if mayReason && b.Quirks&remote.NoInclude == 0 {
		out.Include = []string{"reasoning.encrypted_content"}
	}
	b.Fields(&out)
	b.Tools(req.Tools, func(t llm.Tool) any {
		return tool{Type: "function", Name: t.Name, Description: t.Description, Parameters: t.Schema}
	})
	for _, exchange := range prompt.Exchanges(req.Messages) {
		b.Messages("input", exchange, 0, func() any { return items(exchange) })
	}
}

func items(exchange []llm.Message) (out []item) {
	for i := range exchange {
		switch m := &exchange[i]; m.Role {
		case llm.RoleAssistant:
			out = append(out, assistant(m)...)
		case llm.RoleTool:
			out = append(out, item{Type: "function_call_output", CallID: m.CallID, Output: content(m)})
		default:
			out = append(out, item{Type: messageItem, Role: m.Role, Content: content(m)})
		}
	}
	return out
}

func content(m *llm.Message) any {
	if len(m.Images) == 0 {
		return m.Text
	}
	var parts []part
	if m.Text != "" {
		parts = append(parts, part{Type: "input_text", Text: m.Text})
	}
	for _, img := range m.Images {
		parts = append(parts, part{Type: "input_image", ImageURL: prompt.DataURL(img), Detail: "auto"})
	}
	return parts
}

// assistant returns a reply's items as they came, as far as its State tells.
func assistant(m *llm.Message) (out []item) {
	var marks []mark
	if json.Unmarshal(m.State, &marks) != nil {
		marks = nil
	}
	var sizes []int
	for _, k := range marks {
		if k.Type == messageItem {
			sizes = append(sizes, k.Size)
		}
	}
	if sizes == nil {
		out = appendMessage(out, mark{}, m.Text)
	}
	texts, calls := remote.Pieces(m.Text, sizes), m.ToolCalls
	for _, k := range marks {
		switch {
		case k.Type == reasoningItem:
			out = append(out, reasoning(k))
		case k.Type == messageItem:
			out = appendMessage(out, k, strings.TrimPrefix(texts[0], messageGap))
			texts = texts[1:]
		case len(calls) > 0:
			out = append(out, call(k.ID, calls[0]))
			calls = calls[1:]
		}
	}
	for _, c := range calls {
		out = append(out, call("", c))
	}
	// The API refuses reasoning that leads to nothing.
	for out[len(out)-1].Type == reasoningItem {
		out = out[:len(out)-1]
	}
	return out
}

func appendMessage(items []item, k mark, text string) []item {
	if strings.TrimSpace(text) == "" {
		return items
	}
	message := item{Type: messageItem, ID: k.ID, Role: llm.RoleAssistant, Phase: k.Phase, Content: text}
	if k.ID != "" { // It is the server's own item, and goes back in that form.
		message.Status = "completed"
		message.Content = []part{{Type: "output_text", Text: text, Annotations: []any{}}}
	}
	return append(items, message)
}

func reasoning(k mark) item {
	out := item{Type: reasoningItem, ID: k.ID, Encrypted: k.Encrypted, Summary: k.Summary}
	if out.Summary == nil {
		out.Summary = json.RawMessage("[]")
	}
	if k.Content != nil {
		out.Content = k.Content
	}
	return out
}

func call(id string, c llm.ToolCall) item {
	return item{Type: callItem, ID: id, CallID: c.ID, Name: c.Name, Arguments: c.Arguments}
}

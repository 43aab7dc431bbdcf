package openai

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"strings"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/internal/prompt"
	"github.com/ohfw/ohfw/llm/internal/remote"
)

// These types stand in for the SDK's, which lack the compatible servers' fields and
// encode a long history once for each level of nesting.
type (
	request struct {
		Model         string `json:"model"`
		Stream        bool   `json:"stream"`
		StreamOptions struct {
			IncludeUsage bool `json:"include_usage"`
		} `json:"stream_options,omitzero"`
		Temperature         *float64 `json:"temperature,omitempty"`
		TopP                *float64 `json:"top_p,omitempty"`
		TopK                *int64   `json:"top_k,omitempty"`
		Seed                *int64   `json:"seed,omitempty"`
		ReasoningEffort     string   `json:"reasoning_effort,omitempty"`
		MaxTokens           int64    `json:"max_tokens,omitempty"`
		MaxCompletionTokens int64    `json:"max_completion_tokens,omitempty"`
	}
	tool struct {
		Type     string   `json:"type"`
		Function function `json:"function"`
	}
	function struct {
		Name        string          `json:"name"`
		Description string          `json:"description,omitempty"`
		Parameters  json.RawMessage `json:"parameters,omitempty"`
		Arguments   string          `json:"arguments,omitempty"`
	}
	message struct {
		Role       llm.Role   `json:"role"`
		Content    any        `json:"content"` // text or parts
		ToolCalls  []toolCall `json:"tool_calls,omitempty"`
		ToolCallID string     `json:"tool_call_id,omitempty"`
		reasoning
	}
	toolCall struct {
		ID       string   `json:"id"`
		Type     string   `json:"type"`
		Function function `json:"function"`
		Extra    any      `json:"extra_content,omitempty"`
	}
	object = map[string]any
)

// reasoning goes back under the names that it came with.
type reasoning struct {
	Content *string  `json:"reasoning_content,omitempty"` // DeepSeek, llama.cpp
	Text    string   `json:"reasoning,omitempty"`         // Ollama, vLLM
	Details []object `json:"reasoning_details,omitempty"` // OpenRouter
	Extra   any      `json:"extra_content,omitempty"`     // Gemini
}

// state is a message's State.
type state struct {
	reasoning
	// Calls has the extra_content of each call, by position.
	Calls map[int]any `json:"calls,omitempty"`
}

func write(b *remote.Body, m *remote.Model, req *llm.Request) {
	c, service := &m.Config, m.Service().Name
	out := request{
		Model: c.Model, Stream: true, Temperature: c.Temperature, TopP: c.TopP, TopK: c.TopK, Seed: c.Seed,
		ReasoningEffort: c.ReasoningEffort, MaxTokens: c.MaxOutputTokens,
	}
	// Mistral always reports usage, and refuses fields that it does not know.
	out.StreamOptions.IncludeUsage = service != "mistral"
	if service == "openai" || strings.HasSuffix(m.Base.Hostname(), ".azure.com") {
		out.MaxTokens, out.MaxCompletionTokens = 0, c.MaxOutputTokens
	}
	b.Fields(&out)
	b.Tools(req.Tools, func(t llm.Tool) any {
		return tool{"function", function{Name: t.Name, Description: t.Description, Parameters: t.Schema}}
	})
	add := func(exchange []llm.Message) {
		b.Messages("messages", exchange, 0, func() any { return messages(exchange, c.Model, service) })
	}
	if req.System != "" {
		add([]llm.Message{{Role: "system", Text: req.System}})
	}
	for _, exchange := range prompt.Exchanges(req.Messages) {
		add(exchange)
	}
}

func messages(exchange []llm.Message, model, service string) (out []message) {
	// Only a user message can hold images, so those of tool results wait for the last result.
	var waiting []object
	for i := range exchange {
		switch msg := &exchange[i]; {
		case msg.Role == llm.RoleAssistant:
			out = append(out, assistant(msg, model, service))
		case msg.Role == llm.RoleTool:
			out = append(out, message{Role: msg.Role, Content: &msg.Text, ToolCallID: msg.CallID})
			if len(msg.Images) > 0 {
				waiting = appendParts(waiting, "Images from the tool call "+msg.CallID+":", msg.Images)
			}
		case waiting != nil || len(msg.Images) > 0:
			waiting = appendParts(waiting, msg.Text, msg.Images)
		default:
			out = append(out, message{Role: msg.Role, Content: &msg.Text})
		}
	}
	if waiting != nil {
		out = append(out, message{Role: llm.RoleUser, Content: waiting})
	}
	return out
}

func appendParts(parts []object, text string, images []llm.Image) []object {
	if text != "" {
		parts = append(parts, object{"type": "text", "text": text})
	}
	for _, img := range images {
		url := "data:" + img.MediaType + ";base64," + base64.StdEncoding.EncodeToString(img.Data)
		parts = append(parts, object{"type": "image_url", "image_url": object{"url": url}})
	}
	return parts
}

func assistant(msg *llm.Message, model, service string) message {
	var s state
	if json.Unmarshal(msg.State, &s) != nil {
		s = state{}
	}
	out := message{Role: msg.Role, reasoning: s.reasoning, ToolCalls: make([]toolCall, len(msg.ToolCalls))}
	if msg.Text != "" {
		out.Content = &msg.Text
	}
	for i, c := range msg.ToolCalls {
		out.ToolCalls[i] = toolCall{ID: c.ID, Type: "function", Function: function{Name: c.Name, Arguments: c.Arguments}, Extra: s.Calls[i]}
	}
	// These two refuse a call without reasoning, such as one that another model made.
	switch {
	case len(msg.ToolCalls) == 0:
	case service == "deepseek":
		out.reasoning.Content = cmp.Or(s.Content, new(""))
	case strings.HasPrefix(model, "gemini") && s.Calls[0] == nil:
		out.ToolCalls[0].Extra = object{"google": object{"thought_signature": "skip_thought_signature_validator"}}
	}
	return out
}

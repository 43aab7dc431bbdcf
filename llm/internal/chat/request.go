package chat

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/internal/prompt"
	"github.com/ohfw/ohfw/llm/internal/remote"
)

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
		CacheKey            string   `json:"prompt_cache_key,omitempty"`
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
		Role       llm.Role        `json:"role"`
		Content    any             `json:"content"` // text or parts
		ToolCalls  []toolCall      `json:"tool_calls,omitempty"`
		ToolCallID string          `json:"tool_call_id,omitempty"`
		Cache      json.RawMessage `json:"cache_control,omitempty"`
		reasoning
	}
	part struct {
		Type     string `json:"type"`
		Text     string `json:"text,omitempty"`
		Thinking []part `json:"thinking,omitempty"` // Mistral
		Image    struct {
			URL string `json:"url"`
		} `json:"image_url,omitzero"`
		Cache json.RawMessage `json:"cache_control,omitempty"`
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
	// Chunks is the text of Mistral's thinking chunks.
	Chunks string `json:"chunks,omitempty"`
	// Calls has the extra_content of each call, by position.
	Calls map[int]any `json:"calls,omitempty"`
}

// form says how an exchange is sent.
type form uint64

const (
	inParts      form = 1 << iota // text goes in parts, which is where a cache mark can stand
	toolsInParts                  // so does a tool's result; otherwise its mark is on the message
	cached                        // the prompt is to be cached up to its end
	noReasoning
	emptyReasoning // DeepSeek refuses a call without reasoning, such as one that another model made
	signedCalls    // and so does Gemini
)

func write(b *remote.Body, m *remote.Model, req *llm.Request) {
	c := &m.Config
	out := request{
		Model: c.Model, Stream: true, Temperature: c.Temperature, TopP: c.TopP, TopK: c.TopK, Seed: c.Seed,
		ReasoningEffort: c.ReasoningEffort, MaxTokens: c.MaxOutputTokens, CacheKey: b.CacheKey(),
	}
	out.StreamOptions.IncludeUsage = b.Quirks&remote.NoStreamOptions == 0
	if b.Quirks&remote.MaxCompletionTokens != 0 {
		out.MaxTokens, out.MaxCompletionTokens = 0, c.MaxOutputTokens
	}
	b.Fields(&out)
	b.Tools(req.Tools, func(t llm.Tool) any {
		return tool{"function", function{Name: t.Name, Description: t.Description, Parameters: t.Schema}}
	})
	early := formFor(m, b.Quirks)
	late := early
	if early&inParts != 0 {
		late |= cached
	}
	add := func(exchange []llm.Message, f form) {
		b.Messages("messages", exchange, uint64(f), func() any { return f.messages(exchange) })
	}
	if req.System != "" {
		add([]llm.Message{{Role: "system", Text: req.System}}, late)
	}
	exchanges := prompt.Exchanges(req.Messages)
	for i, exchange := range exchanges {
		if prompt.EndsCache(i, exchanges) {
			add(exchange, late)
		} else {
			add(exchange, early)
		}
	}
}

func formFor(m *remote.Model, quirks remote.Quirks) (f form) {
	if m.Caching() && quirks&remote.NoCacheMarks == 0 && needsCacheMarks(m) {
		f |= inParts
		// OpenRouter reads marks only on parts. LiteLLM would put that of a result's part
		// inside the result, where Anthropic does not take one.
		if m.Uses("openrouter") {
			f |= toolsInParts
		}
	}
	if quirks&remote.NoReasoningFields != 0 {
		f |= noReasoning
	}
	if m.Host.Name == "deepseek" {
		f |= emptyReasoning
	}
	if strings.HasPrefix(m.Config.Model, "gemini") {
		f |= signedCalls
	}
	return f
}

// needsCacheMarks reports whether the model caches only what is marked. A gateway may
// have any name for such a model, so there the user can say so, by setting caching_prompt.
func needsCacheMarks(m *remote.Model) bool {
	gateway := m.Uses("openrouter") || m.Uses("litellm_proxy")
	declared := gateway && m.Config.CachingPrompt != nil && m.Known.Name == ""
	return m.IsClaude() || declared || m.Uses("openrouter") && strings.HasPrefix(m.Config.Model, "qwen/")
}

// messages converts an exchange, which ends with a tool's, the user's or the system's message.
func (f form) messages(exchange []llm.Message) []message {
	out := make([]message, len(exchange))
	for i := range exchange {
		m := &exchange[i]
		if m.Role == llm.RoleAssistant {
			out[i] = f.assistant(m)
			continue
		}
		var mark json.RawMessage
		if f&cached != 0 && i == len(exchange)-1 {
			mark = prompt.CacheMark()
		}
		out[i] = message{Role: m.Role, ToolCallID: m.CallID}
		needsParts := f&toolsInParts != 0 || f&inParts != 0 && m.Role != llm.RoleTool || len(m.Images) > 0
		if needsParts {
			out[i].Content = parts(m, mark)
		} else {
			out[i].Content, out[i].Cache = &m.Text, mark
		}
	}
	return out
}

func parts(m *llm.Message, mark json.RawMessage) (out []part) {
	if m.Text != "" {
		out = append(out, part{Type: "text", Text: m.Text})
	}
	for _, img := range m.Images {
		p := part{Type: "image_url"}
		p.Image.URL = prompt.DataURL(img)
		out = append(out, p)
	}
	out[len(out)-1].Cache = mark
	return out
}

func (f form) assistant(m *llm.Message) message {
	var s state
	if json.Unmarshal(m.State, &s) != nil {
		s = state{}
	}
	if f&noReasoning != 0 {
		s = state{Calls: s.Calls}
	}
	out := message{Role: m.Role, reasoning: s.reasoning, ToolCalls: make([]toolCall, len(m.ToolCalls))}
	switch {
	case s.Chunks != "":
		chunks := []part{{Type: "thinking", Thinking: []part{{Type: "text", Text: s.Chunks}}}}
		if m.Text != "" {
			chunks = append(chunks, part{Type: "text", Text: m.Text})
		}
		out.Content = chunks
	case m.Text != "":
		out.Content = &m.Text
	}
	for i, c := range m.ToolCalls {
		out.ToolCalls[i] = toolCall{ID: c.ID, Type: "function", Function: function{Name: c.Name, Arguments: c.Arguments}, Extra: s.Calls[i]}
	}
	switch {
	case len(m.ToolCalls) == 0:
	case f&emptyReasoning != 0:
		out.reasoning.Content = cmp.Or(s.Content, new(""))
	case f&signedCalls != 0 && s.Calls[0] == nil:
		out.ToolCalls[0].Extra = object{"google": object{"thought_signature": "skip_thought_signature_validator"}}
	}
	return out
}

package llmtest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/ohfw/ohfw/llm"
)

// anthropic is the Messages API.
type anthropic struct{}

type anthropicMessage struct {
	Role    llm.Role
	Content content
}

func (anthropic) decode(req *Request, thought func(string) string) error {
	var body struct {
		Model     string
		Stream    bool
		MaxTokens int64 `json:"max_tokens"`
		System    content
		Messages  []anthropicMessage
		Thinking  struct {
			Type   string
			Budget int64 `json:"budget_tokens"`
		}
		Tools []struct {
			Name, Description string
			Schema            json.RawMessage `json:"input_schema"`
		}
	}
	if err := json.Unmarshal(req.Body, &body); err != nil {
		return err
	}
	req.Model = body.Model
	manual := body.Thinking.Type == "enabled"
	switch n := len(body.Messages); {
	case req.Header.Get("Anthropic-Version") == "":
		return errors.New("anthropic-version: header is required")
	case body.MaxTokens < 1:
		return errors.New("max_tokens: field required")
	case manual && (body.Thinking.Budget < 1024 || body.Thinking.Budget >= body.MaxTokens):
		return errors.New("thinking.budget_tokens must be at least 1024 and less than max_tokens")
	case bytes.Count(req.Body, []byte(`"cache_control":{"type"`)) > 4:
		return errors.New("a maximum of 4 blocks with cache_control may be provided")
	case n == 0 || body.Messages[0].Role != llm.RoleUser || body.Messages[n-1].Role != llm.RoleUser:
		return errors.New("messages: the conversation must start and end with a user message")
	}
	var system llm.Message
	if err := addBlocks(&system, body.System); err != nil {
		return fmt.Errorf("system: %w", err)
	}
	req.System = system.Text
	for _, t := range body.Tools {
		req.Tools = append(req.Tools, llm.Tool{Name: t.Name, Description: t.Description, Schema: t.Schema})
	}
	turn := 0 // where the last assistant turn, with all its tool calls, starts
	for i, wire := range body.Messages {
		if err := wire.decode(req, thought); err != nil {
			return fmt.Errorf("messages.%d: %w", i, err)
		}
		if wire.Role == llm.RoleUser && wire.Content[0].Type != "tool_result" {
			turn = i + 1
		}
	}
	if manual && turn < len(body.Messages) && !strings.HasSuffix(body.Messages[turn].Content[0].Type, "thinking") {
		return fmt.Errorf("messages.%d.content.0.type: expected `thinking` or `redacted_thinking`", turn)
	}
	return cmp.Or(checkManyImages(req), checkWire(req, body.Stream))
}

// decode appends the message to req: each tool result, then the rest.
func (wire anthropicMessage) decode(req *Request, thought func(string) string) error {
	if len(wire.Content) == 0 {
		return errors.New("all messages must have non-empty content")
	}
	m, thinking := llm.Message{Role: wire.Role}, ""
	for _, b := range wire.Content {
		switch b.Type {
		case "redacted_thinking":
		case "thinking":
			if b.Signature != sign(req.Model, b.Thinking.text()) {
				return errors.New("invalid `signature` in `thinking` block")
			}
			thinking = b.Thinking.text()
		case "tool_use":
			if !identifier().MatchString(b.ID) {
				return fmt.Errorf("tool_use.id: %q does not match %s", b.ID, identifier())
			}
			if want := thought(b.ID); want != "" && thinking != want && bytes.Contains(req.Body, []byte(`"thinking":{`)) {
				return errors.New("`thinking` blocks of an assistant message cannot be removed or modified")
			}
			m.ToolCalls = append(m.ToolCalls, llm.ToolCall{ID: b.ID, Name: b.Name, Arguments: string(b.Input)})
		case "tool_result":
			if m.Text != "" || m.Images != nil {
				return errors.New("tool_result blocks must come first")
			}
			if b.IsError && len(b.Content) == 0 {
				return errors.New("tool_result: content cannot be empty if is_error is true")
			}
			result := llm.Message{Role: llm.RoleTool, CallID: b.ToolUseID, IsError: b.IsError}
			if err := addBlocks(&result, b.Content); err != nil {
				return err
			}
			req.Messages = append(req.Messages, result)
		default:
			if err := addBlocks(&m, content{b}); err != nil {
				return err
			}
		}
	}
	if m.Text != "" || m.Images != nil || m.ToolCalls != nil {
		req.Messages = append(req.Messages, m)
	}
	return nil
}

// addBlocks adds text and image blocks to m.
func addBlocks(m *llm.Message, blocks content) error {
	for _, b := range blocks {
		switch {
		case b.Type == "image":
			img, err := decodeImage(b.Source.MediaType, b.Source.Data)
			if err != nil {
				return err
			}
			m.Images = append(m.Images, img)
		case b.Type != "text":
			return fmt.Errorf("unexpected block type %q", b.Type)
		case strings.TrimSpace(b.Text) == "":
			return errors.New("text content blocks must contain non-whitespace text")
		case m.Text != "":
			m.Text += "\n\n" + b.Text
		default:
			m.Text = b.Text
		}
	}
	return nil
}

func (anthropic) errorBody(e *llm.Error) object {
	kind, message := "invalid_request_error", e.Message
	switch e.ID {
	case llm.ErrAuth:
		kind = "authentication_error"
	case llm.ErrUnknownModel:
		kind, message = "not_found_error", "model: "+message
	case llm.ErrOverflow:
		message = "prompt is too long: " + message
	case llm.ErrRateLimit:
		kind = "rate_limit_error"
	case llm.ErrQuota:
		kind = "billing_error"
	case llm.ErrServer:
		kind = "api_error"
	default:
	}
	return object{"type": "error", "error": object{"type": kind, "message": message}}
}

func (anthropic) stream(send func(string, any), pause func(), req *Request, t Turn) {
	event := func(kind string, data object) {
		data["type"] = kind
		send(kind, data)
	}
	index := 0
	start := func(b object) { event("content_block_start", object{"index": index, "content_block": b}) }
	delta := func(kind, field, text string) {
		event("content_block_delta", object{"index": index, "delta": object{"type": kind, field: text}})
	}
	stop := func() {
		event("content_block_stop", object{"index": index})
		index++
	}
	u := t.Usage
	event("message_start", object{"message": object{
		"id": "msg_scripted", "type": "message", "role": "assistant", "model": req.Model, "content": []any{},
		"usage": object{
			"input_tokens": u.PromptTokens - u.CacheReadTokens - u.CacheWriteTokens, "output_tokens": 1,
			"cache_read_input_tokens": u.CacheReadTokens, "cache_creation_input_tokens": u.CacheWriteTokens,
		},
	}})
	event("ping", object{})
	if t.Thinking != "" {
		start(object{"type": "thinking", "thinking": "", "signature": ""})
		for _, piece := range pieces(t.Thinking) {
			delta("thinking_delta", "thinking", piece)
		}
		delta("signature_delta", "signature", sign(req.Model, t.Thinking))
		stop()
	}
	if t.Text != "" {
		start(object{"type": "text", "text": ""})
		for _, piece := range pieces(t.Text) {
			delta("text_delta", "text", piece)
		}
		stop()
	}
	reason := "end_turn"
	for i, c := range t.Calls {
		first, second := halves(c.Arguments)
		start(object{"type": "tool_use", "id": c.ID, "name": c.Name, "input": object{}})
		delta("input_json_delta", "partial_json", first)
		if i == len(t.Calls)-1 {
			pause()
		}
		delta("input_json_delta", "partial_json", second)
		stop()
		reason = "tool_use"
	}
	pause()
	if t.Truncated {
		reason = "max_tokens"
	}
	usage := object{"output_tokens": u.CompletionTokens}
	if u.Cost != nil {
		usage["cost"] = *u.Cost
	}
	event("message_delta", object{"delta": object{"stop_reason": reason}, "usage": usage})
	event("message_stop", object{})
}

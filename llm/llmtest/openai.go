package llmtest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/ohfw/ohfw/llm"
)

// openAI is Chat Completions. Thinking travels as DeepSeek's reasoning_content or,
// for a model whose name starts with "gemini", as a thought signature.
type openAI struct{}

type openAIMessage struct {
	Role       llm.Role
	Content    content
	Reasoning  string `json:"reasoning_content"`
	ToolCallID string `json:"tool_call_id"`
	ToolCalls  []struct {
		ID       string
		Function struct{ Name, Arguments string }
		Extra    struct {
			Google struct {
				Signature string `json:"thought_signature"`
			}
		} `json:"extra_content"`
	} `json:"tool_calls"`
}

func (openAI) decode(req *Request, thought func(string) string) error {
	var body struct {
		Model    string
		Stream   bool
		Effort   string `json:"reasoning_effort"`
		Messages []openAIMessage
		Tools    []struct {
			Function struct {
				Name, Description string
				Parameters        json.RawMessage
			}
		}
	}
	if err := json.Unmarshal(req.Body, &body); err != nil {
		return err
	}
	req.Model = body.Model
	if len(body.Tools) > 128 {
		return errors.New("'tools': array too long; it may have 128 items")
	}
	if body.Tools != nil && len(body.Tools) == 0 {
		return errors.New("tools: expected an array of 1 to 128 items")
	}
	for _, t := range body.Tools {
		req.Tools = append(req.Tools, llm.Tool{Name: t.Function.Name, Description: t.Function.Description, Schema: t.Function.Parameters})
	}
	for i, wire := range body.Messages {
		m, err := wire.decode(req.Model, thought)
		if err != nil {
			return fmt.Errorf("messages.%d: %w", i, err)
		}
		if i == 0 && m.Role == "system" {
			req.System = m.Text
		} else {
			req.Messages = append(req.Messages, m)
		}
	}
	return cmp.Or(checkChatFamily(req, body.Effort), checkWire(req, body.Stream))
}

func (wire openAIMessage) decode(model string, thought func(string) string) (llm.Message, error) {
	m := llm.Message{Role: wire.Role, CallID: wire.ToolCallID}
	for _, b := range wire.Content {
		m.Text += b.Text
		if b.Type != "image_url" {
			continue
		}
		if m.Role != llm.RoleUser {
			return m, errors.New("image URLs are only allowed for messages with role 'user'")
		}
		var link struct{ URL string }
		_ = json.Unmarshal(b.ImageURL, &link) // Anything else is no image.
		img, err := decodeDataURL(link.URL)
		if err != nil {
			return m, err
		}
		m.Images = append(m.Images, img)
	}
	for i, c := range wire.ToolCalls {
		want := thought(c.ID)
		switch {
		case len(c.ID) > 40:
			return m, errors.New("tool_calls.id: string too long, expected at most 40 characters")
		case want == "" || i > 0:
		case isGemini(model) && c.Extra.Google.Signature != sign(model, want):
			return m, errors.New("function call is missing a thought_signature")
		case !isGemini(model) && wire.Reasoning != want:
			return m, errors.New("the reasoning_content in the thinking mode must be passed back")
		}
		m.ToolCalls = append(m.ToolCalls, llm.ToolCall{ID: c.ID, Name: c.Function.Name, Arguments: c.Function.Arguments})
	}
	if m.Text == "" && m.Images == nil && m.ToolCalls == nil {
		return m, errors.New("content must not be empty")
	}
	return m, nil
}

func (openAI) errorBody(e *llm.Error) object {
	body := object{"message": e.Message, "type": "invalid_request_error", "code": nil}
	switch e.ID {
	case llm.ErrAuth:
		body["code"] = "invalid_api_key"
	case llm.ErrUnknownModel:
		body["code"], body["message"] = "model_not_found", "The model `"+e.Message+"` does not exist"
	case llm.ErrOverflow:
		body["code"], body["message"] = "context_length_exceeded", "This model's maximum context length was exceeded: "+e.Message
	case llm.ErrRateLimit:
		body["type"], body["code"] = "requests", "rate_limit_exceeded"
	case llm.ErrQuota:
		body["type"], body["code"] = "insufficient_quota", "insufficient_quota"
	case llm.ErrServer:
		body["type"] = "server_error"
	default:
	}
	return object{"error": body}
}

func (openAI) stream(send func(string, any), pause func(), req *Request, t Turn) {
	chunk := func(choices []object, usage any) {
		send("", object{"id": "chatcmpl-scripted", "object": "chat.completion.chunk", "model": req.Model, "choices": choices, "usage": usage})
	}
	delta := func(d object) { chunk([]object{{"index": 0, "delta": d, "finish_reason": nil}}, nil) }
	delta(object{"role": "assistant", "content": ""})
	if !isGemini(req.Model) {
		for _, piece := range pieces(t.Thinking) {
			delta(object{"reasoning_content": piece})
		}
	}
	for _, piece := range pieces(t.Text) {
		delta(object{"content": piece})
	}
	finish := "stop"
	for i, c := range t.Calls {
		first, second := halves(c.Arguments)
		call := object{"index": i, "id": c.ID, "type": "function", "function": object{"name": c.Name, "arguments": first}}
		if i == 0 && t.Thinking != "" && isGemini(req.Model) {
			call["extra_content"] = object{"google": object{"thought_signature": sign(req.Model, t.Thinking)}}
		}
		delta(object{"tool_calls": []object{call}})
		if i == len(t.Calls)-1 {
			pause()
		}
		delta(object{"tool_calls": []object{{"index": i, "function": object{"arguments": second}}}})
		finish = "tool_calls"
	}
	pause()
	if t.Truncated {
		finish = "length"
	}
	chunk([]object{{"index": 0, "delta": object{}, "finish_reason": finish}}, nil)
	u := t.Usage
	usage := object{
		"prompt_tokens": u.PromptTokens, "completion_tokens": u.CompletionTokens, "total_tokens": u.PromptTokens + u.CompletionTokens,
		"prompt_tokens_details": object{"cached_tokens": u.CacheReadTokens, "cache_write_tokens": u.CacheWriteTokens},
	}
	if u.Cost != nil {
		usage["cost"] = *u.Cost
	}
	chunk([]object{}, usage)
	send("", "[DONE]")
}

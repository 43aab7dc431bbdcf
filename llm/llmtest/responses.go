package llmtest

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/llm"
)

// responses is OpenAI's Responses API, for a client that stores nothing on the server.
// Thinking travels as encrypted reasoning.
type responses struct{}

type responsesBody struct {
	Model, Instructions string
	Stream              bool
	Store               *bool
	Include             []string
	Temperature         *float64
	MaxOutputTokens     *int64 `json:"max_output_tokens"`
	Reasoning           struct{ Effort string }
	Input               []responsesItem
	Tools               []struct {
		Type, Name, Description string
		Parameters              json.RawMessage
		Strict                  *bool
	}
}

type responsesItem struct {
	Type, ID, Name, Arguments string
	Role                      llm.Role
	CallID                    string `json:"call_id"`
	Content, Output           content
	Summary                   []any
	Encrypted                 string `json:"encrypted_content"`
}

// chatOnly are the parameters of Chat Completions that this API lacks, or spells otherwise.
var chatOnly = []string{"messages", "max_tokens", "max_completion_tokens", "reasoning_effort", "seed", "top_k", "stop"}

func (responses) decode(req *Request, thought func(string) string) error {
	var fields map[string]json.RawMessage
	var body responsesBody
	if err := errors.Join(json.Unmarshal(req.Body, &fields), json.Unmarshal(req.Body, &body)); err != nil {
		return err
	}
	req.Model, req.System = body.Model, body.Instructions
	for _, name := range chatOnly {
		if fields[name] != nil {
			return fmt.Errorf("unknown parameter: '%s'", name)
		}
	}
	switch {
	case body.Store == nil || *body.Store:
		return errors.New("llmtest: the request must set store to false")
	case body.MaxOutputTokens != nil && *body.MaxOutputTokens < 16:
		return errors.New("invalid 'max_output_tokens': expected a value >= 16")
	case body.Temperature != nil && alwaysReasons(body.Model, body.Reasoning.Effort):
		return errors.New("unsupported parameter: 'temperature' is not supported with this model")
	}
	for i, t := range body.Tools {
		switch {
		case t.Type != "function" || t.Name == "":
			return fmt.Errorf("missing required parameter: 'tools[%d].name'", i)
		case t.Strict == nil || *t.Strict:
			return fmt.Errorf("llmtest: tools[%d] must set strict to false, or the API makes every argument required", i)
		}
		req.Tools = append(req.Tools, llm.Tool{Name: t.Name, Description: t.Description, Schema: t.Parameters})
	}
	in := responsesInput{req: req, thought: thought}
	for i, item := range body.Input {
		if err := in.add(item); err != nil {
			return fmt.Errorf("input[%d]: %w", i, err)
		}
	}
	if in.dangling {
		return errDangling
	}
	return checkWire(req, body.Stream)
}

var errDangling = errors.New("an item of type 'reasoning' was provided without its required following item")

// responsesInput turns items back into messages.
type responsesInput struct {
	req     *Request
	thought func(callID string) string

	replying  bool   // the last item was the assistant's
	encrypted string // the reasoning of that reply
	dangling  bool   // nothing has followed it yet
}

func (in *responsesInput) add(item responsesItem) error {
	fromAssistant := item.Type == "reasoning" || item.Type == "function_call" || item.Role == llm.RoleAssistant
	switch {
	case !fromAssistant && in.dangling:
		return errDangling
	case !fromAssistant || !in.replying:
		in.encrypted = ""
		in.req.Messages = append(in.req.Messages, llm.Message{Role: llm.RoleAssistant})
	}
	in.replying, in.dangling = fromAssistant, item.Type == "reasoning"
	m := &in.req.Messages[len(in.req.Messages)-1]
	switch item.Type {
	case "reasoning":
		return in.addReasoning(item)
	case "function_call":
		return in.addCall(m, item)
	case "function_call_output":
		m.Role, m.CallID = llm.RoleTool, item.CallID
		return addParts(m, item.Output, "input_text")
	case "message", "":
		m.Role = item.Role
		if fromAssistant {
			return addParts(m, item.Content, "output_text")
		}
		return addParts(m, item.Content, "input_text")
	}
	return fmt.Errorf("invalid value: '%s'", item.Type)
}

func (in *responsesInput) addReasoning(item responsesItem) error {
	signature, thinking, _ := strings.Cut(item.Encrypted, " ")
	switch {
	case item.Summary == nil:
		return errors.New("missing required parameter: 'summary'")
	case item.Encrypted == "":
		return fmt.Errorf("item with id '%s' not found; items are not persisted when `store` is set to false", item.ID)
	case signature != sign(in.req.Model, thinking):
		return fmt.Errorf("the encrypted content for item %s could not be verified", item.ID)
	}
	in.encrypted = item.Encrypted
	return nil
}

func (in *responsesInput) addCall(m *llm.Message, item responsesItem) error {
	switch {
	case len(item.CallID) > 64:
		return errors.New("invalid 'call_id': string too long, expected at most 64 characters")
	case item.ID != "" && !strings.HasPrefix(item.ID, "fc"):
		return fmt.Errorf("invalid 'id': '%s', expected an ID that begins with 'fc'", item.ID)
	case item.ID != "" && in.thought(item.CallID) != "" && in.encrypted == "":
		return fmt.Errorf("item '%s' of type 'function_call' was provided without its required 'reasoning' item", item.ID)
	}
	m.ToolCalls = append(m.ToolCalls, llm.ToolCall{ID: item.CallID, Name: item.Name, Arguments: item.Arguments})
	return nil
}

// addParts adds parts to m. textType is the type that its role's text has.
func addParts(m *llm.Message, parts content, textType string) error {
	for _, p := range parts {
		switch {
		case p.Type == "input_image" && m.Role != llm.RoleAssistant:
			var url string
			_ = json.Unmarshal(p.ImageURL, &url) // Anything else is no image.
			img, err := decodeDataURL(url)
			if err != nil {
				return err
			}
			m.Images = append(m.Images, img)
		case p.Type == textType || p.bare:
			m.Text += p.Text
		default:
			return fmt.Errorf("invalid value: '%s'; the supported value is '%s'", p.Type, textType)
		}
	}
	return nil
}

func (responses) errorBody(e *llm.Error) object { return openAI{}.errorBody(e) }

func (responses) stream(send func(string, any), pause func(), req *Request, t Turn) {
	s := responsesStream{send: send, output: []object{}}
	response := object{"id": "resp_scripted", "object": "response", "model": req.Model, "status": "in_progress", "output": s.output, "error": nil}
	s.event("created", object{"response": response})
	if t.Thinking != "" {
		item := s.open(object{"type": "reasoning", "id": "rs_" + shortSign(t.Thinking), "summary": []any{}})
		var body responsesBody
		_ = json.Unmarshal(req.Body, &body) // It has been decoded once.
		if slices.Contains(body.Include, "reasoning.encrypted_content") {
			item["encrypted_content"] = sign(req.Model, t.Thinking) + " " + t.Thinking
		}
		s.close(item)
	}
	if t.Text != "" {
		item := s.open(object{"type": "message", "id": "msg_" + shortSign(t.Text), "role": "assistant", "status": "in_progress", "content": []any{}})
		for _, piece := range pieces(t.Text) {
			s.delta("output_text", item, piece)
		}
		item["status"], item["content"] = "completed", []object{{"type": "output_text", "text": t.Text, "annotations": []any{}}}
		s.close(item)
	}
	for i, c := range t.Calls {
		first, second := halves(c.Arguments)
		item := s.open(object{"type": "function_call", "id": "fc_" + c.ID, "call_id": c.ID, "name": c.Name, "arguments": ""})
		s.delta("function_call_arguments", item, first)
		if i == len(t.Calls)-1 {
			pause()
		}
		s.delta("function_call_arguments", item, second)
		item["arguments"] = c.Arguments
		s.close(item)
	}
	pause()
	status := "completed"
	if t.Truncated {
		status, response["incomplete_details"] = "incomplete", object{"reason": "max_output_tokens"}
	}
	response["status"], response["output"], response["usage"] = status, s.output, responsesUsage(t.Usage)
	s.event(status, object{"response": response})
}

func responsesUsage(u *llm.Usage) object {
	usage := object{
		"input_tokens": u.PromptTokens, "output_tokens": u.CompletionTokens, "total_tokens": u.PromptTokens + u.CompletionTokens,
		"input_tokens_details":  object{"cached_tokens": u.CacheReadTokens, "cache_write_tokens": u.CacheWriteTokens},
		"output_tokens_details": object{"reasoning_tokens": 0},
	}
	if u.Cost != nil {
		usage["cost"] = *u.Cost
	}
	return usage
}

// responsesStream numbers a reply's events and items.
type responsesStream struct {
	send   func(event string, data any)
	events int
	output []object // the items that are done
}

func (s *responsesStream) event(kind string, data object) {
	data["type"], data["sequence_number"] = "response."+kind, s.events
	s.events++
	s.send("response."+kind, data)
}

func (s *responsesStream) open(item object) object {
	s.event("output_item.added", object{"output_index": len(s.output), "item": item})
	return item
}

func (s *responsesStream) delta(kind string, item object, text string) {
	s.event(kind+".delta", object{"output_index": len(s.output), "content_index": 0, "item_id": item["id"], "delta": text})
}

func (s *responsesStream) close(item object) {
	s.event("output_item.done", object{"output_index": len(s.output), "item": item})
	s.output = append(s.output, item)
}

// Package llm is the interface between an agent and a language model.
//
// It depends on the standard library alone. Package llm/provider opens a real
// model from a [Config], and llm/llmtest has scripted ones.
package llm

import (
	"context"
	"encoding/json"
	"time"
)

// Model writes the next assistant message of a conversation.
type Model interface {
	// Generate returns a whole reply or an error, never part of a reply. The
	// error is an [*Error], or the context's error once that is done.
	//
	// The caller reuses req and its slices: Generate must not modify them, or keep
	// them after it returns. It may be called concurrently.
	Generate(ctx context.Context, req *Request) (*Reply, error)
}

// Func adapts a function to [Model].
type Func func(ctx context.Context, req *Request) (*Reply, error)

// Generate calls f.
func (f Func) Generate(ctx context.Context, req *Request) (*Reply, error) { return f(ctx, req) }

// Facts is what is known of a model before its first request.
type Facts struct {
	// Window is the most tokens that a prompt may have. Zero means unknown.
	Window int64
	// Unpriced says that its replies will have no cost.
	Unpriced bool
	// Warnings are for the user, such as that the model is retired or a setting is left out.
	Warnings []string
}

// FactsOf returns what a model says of itself, if it has a method Facts() Facts.
// A model that wraps another should pass that method on.
func FactsOf(m Model) Facts {
	if described, ok := m.(interface{ Facts() Facts }); ok {
		return described.Facts()
	}
	return Facts{}
}

// Request is one prompt. Its callbacks are optional, and run on the goroutine
// that called Generate.
type Request struct {
	// Session and Agent say who asks. Agent is empty for the main agent. Providers
	// send only a digest of them, as the key of the prompt cache.
	Session, Agent string

	System   string
	Messages []Message
	Tools    []Tool

	// OnText receives the reply's text as it arrives. The pieces since the last
	// retry add up to the reply's Text, unless their start turns out to be reasoning.
	// A model that does not stream may never call it.
	OnText func(text string)
	// OnRetry is called before each wait for another attempt. Text that was
	// streamed until then is void.
	OnRetry func(Retry)
}

// Retry announces a wait after a failed attempt.
type Retry struct {
	Cause   *Error
	Delay   time.Duration
	Attempt int // the retry that follows the wait, from 1
	Limit   int // the number of retries allowed
}

// Tool is a function that the model may call.
type Tool struct {
	// Name may be any text. Providers rename what their API would refuse, and
	// report calls under this name.
	Name        string
	Description string
	// Schema is the JSON Schema of the arguments. Empty means no arguments.
	Schema json.RawMessage
}

// Role says who wrote a message.
type Role string

// The roles.
const (
	RoleUser      Role = "user"
	RoleAssistant Role = "assistant"
	RoleTool      Role = "tool" // the result of one tool call
)

// Message is one entry of a conversation. An assistant message with tool calls
// is followed by one [RoleTool] message for each.
//
// Providers repair what their API would refuse: empty text, invalid UTF-8, broken
// images, arguments that are not JSON, and missing or repeated ids or results.
type Message struct {
	Role Role   `json:"role"`
	Text string `json:"text,omitempty"`
	// Images belong to user and tool messages.
	Images []Image `json:"images,omitempty"`

	// ToolCalls belong to assistant messages.
	ToolCalls []ToolCall `json:"tool_calls,omitempty"`
	// State is what the provider needs back with an assistant message, such as
	// reasoning and signatures. Store it and return it unchanged. Any other provider or
	// model ignores it.
	State json.RawMessage `json:"state,omitempty"`

	// CallID is the id of the call that a tool message answers.
	CallID string `json:"call_id,omitempty"`
	// IsError says that the call failed.
	IsError bool `json:"is_error,omitempty"`
}

// Image is a PNG, JPEG, GIF or WebP file.
type Image struct {
	// MediaType is advisory: providers go by the bytes.
	MediaType string `json:"media_type,omitempty"`
	Data      []byte `json:"data"`
}

// ToolCall is the model's request to run a tool.
type ToolCall struct {
	// ID is not empty, and providers make it unique within the conversation.
	ID   string `json:"id"`
	Name string `json:"name"`
	// Arguments is the text that the model wrote, or "{}" if it wrote none. It may
	// not be valid JSON.
	Arguments string `json:"arguments"`
}

// Reply is the model's answer.
type Reply struct {
	// Message has the role [RoleAssistant], and is ready to append to the conversation.
	Message
	// ID and Model are the server's names for this reply and for what wrote it.
	ID    string `json:"id,omitempty"`
	Model string `json:"model,omitempty"`
	// Truncated says that the model ran into its output limit.
	Truncated bool `json:"truncated,omitempty"`
	// LostCall says that the server reported a tool call which it could not deliver.
	LostCall bool `json:"lost_call,omitempty"`
	// Warning is for the user, such as that the server read only part of the prompt.
	Warning string `json:"warning,omitempty"`
	Usage   Usage  `json:"usage"`
}

// Usage is what one reply consumed.
type Usage struct {
	// PromptTokens counts the whole prompt, cached parts included.
	PromptTokens int64 `json:"prompt_tokens"`
	// CompletionTokens includes reasoning.
	CompletionTokens int64 `json:"completion_tokens"`
	CacheReadTokens  int64 `json:"cache_read_tokens"`
	CacheWriteTokens int64 `json:"cache_write_tokens"`
	// Cost is in US dollars. Nil means that the price is unknown, which is not zero.
	Cost *float64 `json:"cost,omitempty"`
}

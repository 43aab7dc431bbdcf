package core

import (
	"context"
	"time"
)

// Handler carries out one kind of action. Calls for one agent come in order;
// calls for different agents and sessions may overlap.
type Handler interface {
	// Handle returns the answer. It should stop when ctx ends: by then the
	// action has been answered with an error, and the result is dropped.
	Handle(ctx context.Context, call *Call) (Result, error)
}

// Guard judges actions before their handler runs. An error denies the action.
type Guard interface {
	Check(ctx context.Context, call *Call) (Verdict, error)
}

// Subscriber receives a session's events one at a time, in id order.
type Subscriber interface {
	Receive(ctx context.Context, event Event) error
}

// HandlerFunc adapts a function to [Handler].
type HandlerFunc func(context.Context, *Call) (Result, error)

// Handle calls f.
func (f HandlerFunc) Handle(ctx context.Context, call *Call) (Result, error) { return f(ctx, call) }

// GuardFunc adapts a function to [Guard].
type GuardFunc func(context.Context, *Call) (Verdict, error)

// Check calls f.
func (f GuardFunc) Check(ctx context.Context, call *Call) (Verdict, error) { return f(ctx, call) }

// SubscriberFunc adapts a function to [Subscriber].
type SubscriberFunc func(context.Context, Event) error

// Receive calls f.
func (f SubscriberFunc) Receive(ctx context.Context, event Event) error { return f(ctx, event) }

// Call is an action as a handler or guard sees it.
type Call struct {
	Session   string
	Workspace string // an absolute path, or empty
	ID        int64  // the action's event id
	Kind      string
	Source    Source
	Agent     string        // the sub-agent that asked, if any
	Args      Object        // valid against the kind's schema, after any rewrite
	Timeout   time.Duration // what the action asked for, or zero
}

// Result is a handler's answer. The zero Result is no answer, and fails the action.
type Result struct {
	Content string
	Extras  Object
	// Images are PNG, JPEG, GIF or WebP files. The observation carries them
	// as data URLs in extras.image_urls.
	Images [][]byte
}

// Spec describes a kind of action to the registry and to models.
type Spec struct {
	Kind        string `json:"kind"`
	Description string `json:"description,omitempty"`
	// Schema is the JSON Schema of the arguments. Empty accepts any object.
	Schema Object `json:"schema,omitempty"`
	// Observation is the kind of the answer. It defaults to Kind.
	Observation string `json:"observation,omitempty"`
	// Tools says how a model asks for this kind. By default it is one tool with
	// the kind's own name, description and schema.
	Tools []Tool `json:"tools,omitempty"`
	// Unavailable, if set, says what to install. The kind is then not offered
	// to models, and its actions fail with this text.
	Unavailable string `json:"unavailable,omitempty"`
	// OwnTimeout marks a handler that obeys Call.Timeout by itself, so that it
	// can answer with partial results. Call.Timeout then also reflects an
	// argument named "timeout", and the host's deadline falls after it.
	OwnTimeout bool `json:"own_timeout,omitempty"`
}

// Tool is one way for a model to ask for an action.
type Tool struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	Schema      Object `json:"schema,omitempty"`
	// Args are fixed arguments of the action, to which the model's are added.
	Args Object `json:"args,omitempty"`
	// Into, if set, names the one argument that receives all of the model's.
	Into string `json:"into,omitempty"`
	// Instructions are advice that several tools may share, such as an MCP server's.
	// While one of them is offered, the system prompt quotes it once.
	Instructions string `json:"instructions,omitempty"`
}

// Decision is what a guard decides.
type Decision string

// The decisions of a guard. Any other value denies.
const (
	Allow   Decision = "allow"
	Deny    Decision = "deny"
	Ask     Decision = "ask"     // hold the action for the user's approval
	Rewrite Decision = "rewrite" // go on with Verdict.Args
)

// Verdict is a guard's answer. It is also the extras of a guard_verdict observation.
type Verdict struct {
	Decision Decision `json:"verdict"`
	Reason   string   `json:"reason,omitempty"`
	Args     Object   `json:"args,omitempty"`
}

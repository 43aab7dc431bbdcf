package core

// FinishArgs are the arguments of finish.
type FinishArgs struct {
	FinalThought string `json:"final_thought,omitempty"` // the agent's report to the user
	Outputs      Object `json:"outputs,omitempty"`
	Thought      string `json:"thought,omitempty"`
}

// RejectArgs are the arguments of reject. Outputs has the field "reason".
type RejectArgs struct {
	Outputs Object `json:"outputs,omitempty"`
	Thought string `json:"thought,omitempty"`
}

// SystemArgs are the arguments of system, which records what a model was told.
type SystemArgs struct {
	Content string `json:"content"`
	// Tools are in OpenAI's form: {"type":"function","function":{"name":...}}.
	Tools []Object `json:"tools,omitempty"`
}

// DelegateArgs are the arguments of delegate. The sub-agent's task is the field
// "task" of Inputs, or else all of Inputs.
type DelegateArgs struct {
	Agent   string `json:"agent"`
	Inputs  Object `json:"inputs"`
	Thought string `json:"thought,omitempty"`
}

// DelegateExtras are the extras of a delegate observation.
type DelegateExtras struct {
	Outputs Object `json:"outputs"`
}

// CondensationArgs are the arguments of condensation, which takes events out of
// the model's view: those in the list, and those from Start to End inclusive.
type CondensationArgs struct {
	Forgotten     []int64 `json:"forgotten_event_ids,omitzero"`
	Start         *int64  `json:"forgotten_events_start_id,omitempty"`
	End           *int64  `json:"forgotten_events_end_id,omitempty"`
	Summary       string  `json:"summary,omitempty"`
	SummaryOffset *int    `json:"summary_offset,omitempty"`
}

// StateExtras are the extras of agent_state_changed.
type StateExtras struct {
	State  State  `json:"agent_state"`
	Reason string `json:"reason"`
}

// Top-level fields, in [Event.More], of the events that record a model's reply.
// All but the first are on the reply's first event only.
const (
	FieldToolCall      = "tool_call_metadata" // a ToolCallMetadata
	FieldMetrics       = "llm_metrics"        // an LLMMetrics; also on each agent_state_changed
	FieldThought       = "thought"            // the text that came with tool calls
	FieldProviderState = "provider_state"     // what the provider needs back, such as signed reasoning
)

// ToolCallMetadata ties an event to the tool call that it records.
type ToolCallMetadata struct {
	FunctionName string `json:"function_name"`
	ToolCallID   string `json:"tool_call_id"`
	TotalCalls   int    `json:"total_calls_in_response"`
	// Arguments is what the model wrote, if that is not the action's args.
	Arguments string `json:"arguments,omitempty"`
}

// LLMMetrics are a session's totals so far, sub-agents and summaries included.
type LLMMetrics struct {
	Iterations int64   `json:"iterations,omitempty"`
	Cost       float64 `json:"accumulated_cost"` // in US dollars
	// CostUnknown says that Cost leaves out replies whose price is not known.
	CostUnknown bool       `json:"cost_unknown,omitempty"`
	Tokens      TokenUsage `json:"accumulated_token_usage"`
	// Replies holds the usage of the reply that this event records.
	Replies []TokenUsage `json:"token_usages,omitempty"`
}

// TokenUsage counts tokens. PromptTokens includes the cached ones.
type TokenUsage struct {
	Model            string `json:"model,omitempty"`
	PromptTokens     int64  `json:"prompt_tokens,omitempty"`
	CompletionTokens int64  `json:"completion_tokens,omitempty"`
	CacheReadTokens  int64  `json:"cache_read_tokens,omitempty"`
	CacheWriteTokens int64  `json:"cache_write_tokens,omitempty"`
}

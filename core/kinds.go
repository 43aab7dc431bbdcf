package core

// Kinds of action that a handler answers. Most answers have the same kind.
// Kinds are open: a plugin may bring any other.
const (
	KindRun               = "run"
	KindRunIPython        = "run_ipython"
	KindRead              = "read"
	KindWrite             = "write"
	KindEdit              = "edit"
	KindBrowse            = "browse"
	KindBrowseInteractive = "browse_interactive" // answered by browse
	KindCallToolMCP       = "call_tool_mcp"      // answered by mcp
	KindThink             = "think"
	KindDelegate          = "delegate"
	KindRecall            = "recall"
	KindTaskTracking      = "task_tracking"
)

// KindNetworkAccess is the host's own action that asks the user whether a session's processes
// may reach a host. It has a lane of its own, as a running action waits for it. It ends with those processes.
const KindNetworkAccess = "network_access"

// Remarks on the decision of a [KindNetworkAccess].
const (
	// RemarkAlways, on an approval, opens the host to later sessions too.
	RemarkAlways = "always"
	// RemarkUnasked, on a rejection, says that no user saw the question. It may then be asked again.
	RemarkUnasked = "nobody could be asked"
)

// Notices are the kinds of action that get no answer.
const (
	KindMessage             = "message"
	KindSystem              = "system"
	KindFinish              = "finish"
	KindReject              = "reject"
	KindChangeAgentState    = "change_agent_state"
	KindCondensation        = "condensation"
	KindCondensationRequest = "condensation_request"
	KindNull                = "null"
	KindLoopRecovery        = "loop_recovery"
)

// Kinds that only observations have.
const (
	KindMCP               = "mcp"
	KindError             = "error"
	KindUserRejected      = "user_rejected"
	KindGuardVerdict      = "guard_verdict"
	KindAgentStateChanged = "agent_state_changed"
	KindLoopDetection     = "loop_detection"
	KindSafeguardsChanged = "safeguards_changed"
)

// IsNotice reports whether actions of this kind go unanswered.
func IsNotice(kind string) bool {
	switch kind {
	case KindMessage, KindSystem, KindFinish, KindReject, KindChangeAgentState,
		KindCondensation, KindCondensationRequest, KindNull, KindLoopRecovery:
		return true
	}
	return false
}

// IsRunnable reports whether actions of this kind may touch the world outside
// the session. Every kind that a plugin brings counts. It goes by the name
// alone, so it speaks only for a built-in kind's own handler.
func IsRunnable(kind string) bool {
	switch kind {
	case KindThink, KindRecall, KindTaskTracking, KindDelegate, KindInvokeSkill:
		return false
	}
	return !IsNotice(kind)
}

// IsReserved reports whether a kind steers the session, so that no plugin may
// handle it or answer with it.
func IsReserved(kind string) bool {
	switch kind {
	case KindError, KindUserRejected, KindGuardVerdict, KindAgentStateChanged, KindLoopDetection, KindSafeguardsChanged:
		return true
	}
	return IsNotice(kind)
}

// State is the state of an agent.
type State string

// The states of an agent, as OpenHands names them.
const (
	StateLoading              State = "loading"
	StateRunning              State = "running"
	StateAwaitingUserInput    State = "awaiting_user_input"
	StateAwaitingConfirmation State = "awaiting_user_confirmation"
	StateUserConfirmed        State = "user_confirmed"
	StateUserRejected         State = "user_rejected"
	StateRateLimited          State = "rate_limited"
	StatePaused               State = "paused"
	StateStopped              State = "stopped"
	StateFinished             State = "finished"
	StateRejected             State = "rejected"
	StateError                State = "error"
)

// StateArgs are the arguments of change_agent_state. From the user,
// [StateUserConfirmed] and [StateUserRejected] decide the held action that the
// event is about, and [StateStopped] cancels every open action.
type StateArgs struct {
	State   State  `json:"agent_state"`
	Thought string `json:"thought,omitempty"`
}

// MessageArgs are the arguments of message.
type MessageArgs struct {
	Content         string   `json:"content"`
	ImageURLs       []string `json:"image_urls,omitempty"`
	WaitForResponse bool     `json:"wait_for_response,omitempty"`
}

// ThinkArgs are the arguments of think.
type ThinkArgs struct {
	Thought string `json:"thought,omitempty" jsonschema:"the reasoning to record"`
}

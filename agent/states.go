package agent

import (
	"slices"

	"github.com/ohfw/ohfw/core"
)

// trigger is something that may change an agent's state.
type trigger int

const (
	none      trigger = iota
	onMessage         // the user's message, or a sub-agent's task
	onResume          // the user asks for running
	onPause           // the user asks for paused
	onStop            // the user asks for stopped, or a sub-agent's delegate action is answered
	onFinish          // the agent's finish, once the rest of its reply is answered
	onReject          // the same for reject
	onReply           // the same for a message that waits for a response
	onHold            // an action awaits approval
	onRetry           // the provider waits before another attempt
	onFailure         // a limit, a loop or an error
)

// transitions is the table of states. A trigger does nothing in a state that its
// row does not list. A hold and a retry last only as long as their reason does, and
// other triggers take them for running.
var transitions = [...]struct {
	from []core.State
	to   core.State
}{
	onMessage: {[]core.State{core.StateLoading, core.StateAwaitingUserInput, core.StateFinished, core.StateRejected, core.StatePaused, core.StateStopped, core.StateError}, core.StateRunning},
	onResume:  {[]core.State{core.StatePaused, core.StateStopped, core.StateError}, core.StateRunning},
	onPause:   {[]core.State{core.StateRunning}, core.StatePaused},
	onStop:    {[]core.State{core.StateRunning, core.StatePaused, core.StateAwaitingUserInput, core.StateError}, core.StateStopped},
	onFinish:  {[]core.State{core.StateRunning, core.StatePaused}, core.StateFinished},
	onReject:  {[]core.State{core.StateRunning, core.StatePaused}, core.StateRejected},
	onReply:   {[]core.State{core.StateRunning, core.StatePaused}, core.StateAwaitingUserInput},
	onHold:    {[]core.State{core.StateRunning}, core.StateAwaitingConfirmation},
	onRetry:   {[]core.State{core.StateRunning}, core.StateRateLimited},
	onFailure: {[]core.State{core.StateRunning}, core.StateError},
}

// after returns the status that a trigger leads to.
func (s Status) after(t trigger) Status {
	if row := &transitions[t]; slices.Contains(row.from, s.State) {
		return statusFor(row.to)
	}
	return s
}

// statusFor returns a state with its usual cause, which the states of a working agent lack.
func statusFor(state core.State) Status {
	s := Status{State: state}
	switch state {
	case core.StateFinished:
		s.Cause = CauseFinished
	case core.StateRejected:
		s.Cause = CauseRejected
	case core.StateAwaitingUserInput:
		s.Cause = CauseReplied
	case core.StateAwaitingConfirmation:
		s.Cause = CauseApproval
	case core.StatePaused:
		s.Cause = CausePaused
	case core.StateStopped:
		s.Cause = CauseStopped
	case core.StateError:
		s.Cause = CauseFailed
	}
	return s
}

// inTask reports whether a state lies between a task's start and its end.
func inTask(state core.State) bool {
	switch state {
	case core.StateRunning, core.StatePaused, core.StateAwaitingConfirmation, core.StateRateLimited:
		return true
	}
	return false
}

// fromUser reports whether the user, and no plugin, appended e.
func fromUser(e *core.Event) bool { return e.Source == core.SourceUser && e.Plugin == "" }

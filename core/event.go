// Package core defines what every part of ohfw shares: events in OpenHands'
// shape, the built-in kinds, error ids, and the three roles that extend a host.
package core

import "time"

// Limits on one event, alike in every store and plugin runtime.
const (
	MaxEventSize = 16 << 20 // bytes of JSON
	MaxNesting   = 256      // levels of arrays and objects in a payload
)

// Source says who produced an event.
type Source string

// The sources of events.
const (
	SourceAgent       Source = "agent"
	SourceUser        Source = "user"
	SourceEnvironment Source = "environment"
)

// Ref is an optional reference to an event of the same session.
// The zero Ref points nowhere.
type Ref struct {
	ID    int64
	Valid bool
}

// RefTo returns a reference to the event with the given id.
func RefTo(id int64) Ref { return Ref{ID: id, Valid: true} }

// NoID is the id of a parsed event whose JSON had none.
const NoID int64 = -1

// Event is one entry in a session's log: an action if Action is set, otherwise
// an observation. It holds nothing mutable, so copies are safe to share.
type Event struct {
	ID     int64     // assigned by the stream, from 0 without gaps
	Time   time.Time // assigned by the stream, in UTC
	Source Source
	Cause  Ref // the action that an observation answers, or what prompted an action
	About  Ref // the action that a verdict, approval or remark concerns

	Action  string // the action's kind
	Args    Object
	Timeout time.Duration // how long the action may take; zero leaves it to the handler

	Observation string // the observation's kind
	Content     string
	Extras      Object
	Handler     string // the plugin that answered

	Agent  string // the sub-agent that this event belongs to; empty for the main agent
	Plugin string // the plugin that published this event
	Masked bool   // a secret was hidden in the payload

	// More holds every other top-level field, such as tool_call_metadata.
	More Object
}

// NewAction returns an action. args is an [Object], nil, or a value that
// encodes as a JSON object, such as [RunArgs].
func NewAction(source Source, kind string, args any) Event {
	return Event{Source: source, Action: kind, Args: ObjectOf(args)}
}

// NewObservation returns an observation from the environment. extras is as
// args is for [NewAction].
func NewObservation(kind, content string, extras any) Event {
	return Event{Source: SourceEnvironment, Observation: kind, Content: content, Extras: ObjectOf(extras)}
}

// Kind returns the kind of the action or observation.
func (e Event) Kind() string {
	if e.Action != "" {
		return e.Action
	}
	return e.Observation
}

// NeedsAnswer reports whether e is an action other than a notice.
func (e Event) NeedsAnswer() bool { return e.Action != "" && !IsNotice(e.Action) }

// Answers reports whether e is the observation that answers the given action.
func (e Event) Answers(action int64) bool { return e.Action == "" && e.Cause == RefTo(action) }

// Requested returns the state that e asks for, if it is a change_agent_state of the user's own, and otherwise "".
func (e Event) Requested() State {
	if e.Action != KindChangeAgentState || e.Source != SourceUser || e.Plugin != "" {
		return ""
	}
	return State(e.Args.String("agent_state"))
}

// Asks reports whether e is a guard's verdict that asks for the user's approval.
func (e Event) Asks() bool {
	return e.Observation == KindGuardVerdict && Decision(e.Extras.String("verdict")) == Ask
}

// Parent returns the earlier event from which e follows: its cause, or else what
// it is about. A change of state has none: it is only about the last event seen.
func (e Event) Parent() Ref {
	ref := e.Cause
	if !ref.Valid && e.Observation != KindAgentStateChanged {
		ref = e.About
	}
	if !ref.Valid || ref.ID >= e.ID {
		return Ref{}
	}
	return ref
}

// Err returns the failure that an error or user_rejected observation records,
// as an [*Error], and nil for any other event.
func (e Event) Err() error {
	switch e.Observation {
	case KindError:
		return &Error{ID: ErrorID(e.Extras.String("error_id")), Message: e.Content}
	case KindUserRejected:
		return &Error{ID: ErrDenied, Message: e.Content}
	}
	return nil
}

// Size estimates the bytes that e holds.
func (e Event) Size() int { return 128 + len(e.Args) + len(e.Content) + len(e.Extras) + len(e.More) }

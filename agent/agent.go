// Package agent runs a session's agent: it shows the log to a model, and appends
// the model's answers as actions.
//
// A [Controller] is steered through the log alone. The user's message starts
// it, and the user's change_agent_state pauses, resumes or stops it. All of its
// state is derived from the log, so a session resumes wherever its log is.
package agent

import (
	"context"
	"log/slog"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/registry"
)

// subscriberID is the controller's id on a stream.
const subscriberID = "agent_controller"

const (
	defaultMaxIterations  = 500
	defaultMaxEvents      = 240
	defaultMaxEventLength = 10_000
)

// Config describes a session's agent. With a Model, its zero value is a working coding agent.
type Config struct {
	// Model writes the agent's replies. Without it or an Agent, a message
	// leads to the error state.
	Model llm.Model
	// Agent, if set, takes each step in place of the built-in agent.
	Agent Agent
	// Workspace is the folder that the dispatcher was given.
	Workspace string

	// System replaces the built-in system prompt. Instructions are added to it.
	System, Instructions string
	// Offer, if set, picks the tools that the model may call. It is also asked
	// about the agent's own, whose Kind is finish or reject.
	Offer func(registry.Tool) bool
	// Recall makes each message cause a recall action, if the registry supports that kind.
	Recall bool
	// Clip, if set, bounds the results of the model's new calls in place of a plain
	// cut to 30,000 characters, for example to keep the whole in a file.
	Clip func(text string) string

	// Limits on one task, which sub-agents and summaries share. A message from
	// the user starts a new allowance, and so does resuming after an error or a stop.
	MaxIterations int     // zero means 500, and a negative number no limit
	MaxTokens     int64   // zero means no limit
	MaxCost       float64 // in US dollars; zero means no limit

	NoLoopDetection bool
	Condenser       Condenser
	// Delegator, if set, runs this session's delegate actions.
	Delegator *Delegator
	// Logger hears of tools that cannot be listed, and of a model's warnings. Nil means slog's default.
	Logger *slog.Logger
}

// lacksPrice reports whether the budget cannot be kept, as a model's price is not known.
func (cfg *Config) lacksPrice() bool {
	summariser := !cfg.Condenser.NoSummary && llm.FactsOf(cfg.Condenser.Model).Unpriced
	return cfg.MaxCost > 0 && (llm.FactsOf(cfg.Model).Unpriced || summariser)
}

// Condenser says when and how the model's view shrinks. Its zero value has the
// model summarise the older half, above 240 events and on overflow.
type Condenser struct {
	// NoSummary keeps a recent window, and forgets the rest without a summary.
	NoSummary bool
	// Model writes summaries. Nil means the agent's.
	Model llm.Model
	// MaxEvents is the number of messages and results above which the view is
	// condensed. Zero means 240, and a negative number no limit.
	MaxEvents int
	// MaxTokens is the same for the prompt's estimated size. Zero means four fifths of
	// the model's window, if that is known and StopOnOverflow is not set.
	MaxTokens int64
	// KeepFirst is the number of opening turns that always stay. It is at least 1, the task.
	KeepFirst int
	// MaxEventLength is the most characters of one event that the summariser
	// sees. Zero means 10,000.
	MaxEventLength int
	// StopOnOverflow makes a prompt that the model refuses as too long an error.
	StopOnOverflow bool
	// OfferTool lets the model ask for condensation, with request_condensation.
	OfferTool bool
}

// Agent chooses a session's next actions.
type Agent interface {
	// Step returns actions to append, in order. The controller sets their source
	// and cause, and calls Step again once all are answered. A finish, a reject, a
	// message with wait_for_response, or no action at all ends the task.
	// Step should return when ctx ends. It must not change or keep view.
	Step(ctx context.Context, view *View) ([]core.Event, error)
}

// Func adapts a function to [Agent].
type Func func(ctx context.Context, view *View) ([]core.Event, error)

// Step calls f.
func (f Func) Step(ctx context.Context, view *View) ([]core.Event, error) { return f(ctx, view) }

// View is what an [Agent] knows at one step.
type View struct {
	// Request is the prompt that the built-in agent would send.
	*llm.Request
	// Agent is the sub-agent's name, or empty for the main agent.
	Agent string
	// Answers are the observations of the last step's actions.
	Answers []core.Event
	// Model is Config.Model, or nil. Its use counts towards the limits.
	Model llm.Model
}

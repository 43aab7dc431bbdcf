package agent

import (
	"cmp"
	"strconv"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/rawjson"
	"github.com/ohfw/ohfw/llm"
)

// Cause says why an agent is at rest. It is empty before the first message and
// while the agent works.
type Cause string

// The causes.
const (
	CauseFinished    Cause = "finished"
	CauseRejected    Cause = "rejected" // the agent declined the task
	CauseReplied     Cause = "replied"  // with text and no tool call
	CauseApproval    Cause = "awaiting_approval"
	CausePaused      Cause = "paused"
	CauseStopped     Cause = "stopped"
	CauseInterrupted Cause = "interrupted" // its host closed or died in mid-run
	CauseLimit       Cause = "limit_reached"
	CauseStuck       Cause = "stuck"
	CauseModelError  Cause = "model_error"
	CauseFailed      Cause = "failed" // any other error
)

// Top-level fields of agent_state_changed, beside llm_metrics.
const (
	fieldCause   = "state_cause"
	fieldErrorID = "error_id"
	fieldRetryIn = "retry_in"
)

// fieldWarning holds a reply's [llm.Reply.Warning], on its first event.
const fieldWarning = "warning"

// Status is where a session's main agent stands.
type Status struct {
	State core.State `json:"state"`
	Cause Cause      `json:"cause,omitempty"`
	// Reason explains an error or a wait, and names the remedy.
	Reason string `json:"reason,omitempty"`
	// ErrorID classifies a model's failure, also in the state rate_limited.
	ErrorID llm.ErrorID `json:"error_id,omitempty"`
	// RetryIn is the length of the wait, in the state rate_limited.
	RetryIn time.Duration `json:"-"`
	// Result is the agent's last word on the task: its report, reply or refusal.
	Result string `json:"result,omitempty"`
	Totals
}

// Totals is what a session has used, sub-agents and summaries included.
type Totals struct {
	Iterations int64 `json:"iterations"`
	core.TokenUsage
	Cost float64 `json:"cost"` // in US dollars
	// CostUnknown says that Cost leaves out replies whose price is not known.
	CostUnknown bool `json:"cost_unknown,omitempty"`
}

// Tokens returns the sum of prompt and completion tokens.
func (t Totals) Tokens() int64 { return t.PromptTokens + t.CompletionTokens }

// Apply brings s up to date with the next event of a log. Any event may be given. The
// main agent's last agent_state_changed is enough for all but Result. A log cannot
// tell whether a running agent's host is still alive.
func (s *Status) Apply(e core.Event) {
	if e.Plugin != "" {
		return
	}
	if e.Source != core.SourceUser && e.More != "" {
		for name, value := range e.More.All() {
			if name == core.FieldMetrics {
				s.raise(core.Object(value))
				break
			}
		}
	}
	switch {
	case e.Agent != "":
	case isState(&e):
		next := readState(&e)
		next.Totals, next.Result = s.Totals, s.Result
		*s = next
	case e.Action == core.KindMessage && e.Source == core.SourceUser:
		s.Result = ""
	case e.Source == core.SourceAgent:
		if end, text := ending(&e); end != none {
			s.Result = text
		}
	}
}

func isState(e *core.Event) bool {
	return e.Observation == core.KindAgentStateChanged && e.Plugin == "" && !e.Cause.Valid
}

func readState(e *core.Event) Status {
	s := statusFor(core.State(e.Extras.String("agent_state")))
	s.Cause = cmp.Or(Cause(e.More.String(fieldCause)), s.Cause)
	s.Reason, s.ErrorID = e.Extras.String("reason"), llm.ErrorID(e.More.String(fieldErrorID))
	seconds, _ := strconv.ParseFloat(e.More.Get(fieldRetryIn), 64)
	s.RetryIn = time.Duration(seconds * float64(time.Second)).Round(time.Millisecond)
	return s
}

// event returns the agent_state_changed that records s.
func (s Status) event() core.Event {
	e := core.NewObservation(core.KindAgentStateChanged, "", core.StateExtras{State: s.State, Reason: s.Reason})
	more := rawjson.Builder(nil).Text(fieldCause, string(s.Cause)).Text(fieldErrorID, string(s.ErrorID))
	if s.RetryIn > 0 {
		more = more.Float(fieldRetryIn, s.RetryIn.Seconds())
	}
	e.More = withMetrics(more, s.Totals, nil).Object()
	return e
}

// ending returns the trigger and the text of an action that ends an agent's task.
func ending(e *core.Event) (trigger, string) {
	switch e.Action {
	case core.KindFinish:
		return onFinish, cmp.Or(e.Args.String("final_thought"), e.Args.Object("outputs").String("content"), e.Args.String("thought"), e.More.String(core.FieldThought))
	case core.KindReject:
		return onReject, cmp.Or(e.Args.Object("outputs").String("reason"), e.Args.String("thought"), e.More.String(core.FieldThought))
	case core.KindMessage:
		if e.Args.Get("wait_for_response") == "true" {
			return onReply, e.Args.String("content")
		}
	}
	return none, ""
}

func (t *Totals) add(u llm.Usage) {
	t.PromptTokens += u.PromptTokens
	t.CompletionTokens += u.CompletionTokens
	t.CacheReadTokens += u.CacheReadTokens
	t.CacheWriteTokens += u.CacheWriteTokens
	if priced(u) {
		t.Cost += *u.Cost
	} else {
		t.CostUnknown = true
	}
}

// priced also rules out numbers that JSON cannot hold.
func priced(u llm.Usage) bool { return u.Cost != nil && *u.Cost >= 0 && *u.Cost < 1e12 }

// raise brings t up to an llm_metrics object. Totals never fall, although
// OpenHands' start again when its server does.
func (t *Totals) raise(metrics core.Object) {
	for name, value := range metrics.All() {
		switch name {
		case "iterations":
			t.Iterations = max(t.Iterations, rawjson.Int(value))
		case "accumulated_cost":
			if cost, err := strconv.ParseFloat(value, 64); err == nil {
				t.Cost = max(t.Cost, cost)
			}
		case "cost_unknown":
			t.CostUnknown = t.CostUnknown || value == "true"
		case "accumulated_token_usage":
			for name, value := range core.Object(value).All() {
				switch name {
				case "prompt_tokens":
					t.PromptTokens = max(t.PromptTokens, rawjson.Int(value))
				case "completion_tokens":
					t.CompletionTokens = max(t.CompletionTokens, rawjson.Int(value))
				case "cache_read_tokens":
					t.CacheReadTokens = max(t.CacheReadTokens, rawjson.Int(value))
				case "cache_write_tokens":
					t.CacheWriteTokens = max(t.CacheWriteTokens, rawjson.Int(value))
				}
			}
		}
	}
}

// withMetrics adds a [core.LLMMetrics] field. reply may be nil.
func withMetrics(o rawjson.Builder, t Totals, reply *llm.Reply) rawjson.Builder {
	o = o.Open(core.FieldMetrics).Int("iterations", t.Iterations).Float("accumulated_cost", t.Cost)
	if t.CostUnknown {
		o = o.Field("cost_unknown", "true")
	}
	o = withUsage(o.Open("accumulated_token_usage"), t.TokenUsage).Close()
	if reply != nil {
		u := reply.Usage
		o = withUsage(o.Field("token_usages", "[{"), core.TokenUsage{
			Model: reply.Model, PromptTokens: u.PromptTokens, CompletionTokens: u.CompletionTokens,
			CacheReadTokens: u.CacheReadTokens, CacheWriteTokens: u.CacheWriteTokens,
		})
		o = append(o, "}]"...)
	}
	return o.Close()
}

func withUsage(o rawjson.Builder, u core.TokenUsage) rawjson.Builder {
	return o.Text("model", u.Model).Int("prompt_tokens", u.PromptTokens).Int("completion_tokens", u.CompletionTokens).
		Int("cache_read_tokens", u.CacheReadTokens).Int("cache_write_tokens", u.CacheWriteTokens)
}

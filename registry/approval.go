package registry

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/core"
)

// ask holds the action, with one question that covers every guard that asked.
func (d *Dispatcher) ask(j *job, asks []verdict, args core.Object) (core.Event, error) {
	var guards, reasons []string
	for _, v := range asks {
		guards, reasons = append(guards, v.Guard), append(reasons, cmp.Or(v.Reason, "no reason given"))
	}
	ask := core.Verdict{Decision: core.Ask, Reason: strings.Join(reasons, "; "), Args: cmp.Or(args, "{}")}
	question, err := d.record(j, verdict{Guard: strings.Join(guards, ", "), Verdict: ask})
	if err != nil {
		return question, err
	}
	return question, d.stream.Sync()
}

// covers reports whether a question, which may be nil, named every guard that asks now.
func covers(question *core.Event, asks []verdict) bool {
	for _, v := range asks {
		if question == nil || !strings.Contains(", "+question.Extras.String("guard")+", ", ", "+v.Guard+", ") {
			return false
		}
	}
	return true
}

// await waits for the user's decision on a held action.
func (d *Dispatcher) await(j *job) (approved bool, remark string) {
	d.mu.Lock()
	decided := j.decided()
	d.mu.Unlock()
	select {
	case <-decided:
	case <-j.ctx.Done():
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return j.decision == core.StateUserConfirmed, j.remark
}

func rejection(remark string) core.Event {
	text := "The user rejected this action, so it did not run."
	if remark != "" {
		text = "This action was not approved, so it did not run. The reason given: " + remark // A server may have given it.
	}
	return core.NewObservation(core.KindUserRejected, text, nil)
}

// note applies an event that bears on open actions. The caller holds d.mu.
func (d *Dispatcher) note(e core.Event) {
	if e.Observation == core.KindAgentStateChanged && e.Agent != "" {
		if delete(d.paused, e.Agent); core.State(e.Extras.String("agent_state")) == core.StatePaused {
			d.paused[e.Agent] = true
		}
	}
	j := d.jobs[e.About.ID]
	if j == nil || !e.About.Valid {
		return
	}
	if e.Asks() {
		j.question, j.decision = &e, ""
		select {
		case <-j.decided(): // A log that is read again may hold the decision on an earlier question.
		default:
		}
	} else if state := e.Requested(); j.held() && (state == core.StateUserConfirmed || state == core.StateUserRejected) {
		j.decision, j.remark = state, e.Args.String("thought")
		poke(j.decided())
	}
}

// Held returns the guard_verdict observations of the actions that await the
// user's approval, oldest first. Each is About its action, and its extras hold
// the reason and the final arguments.
func (d *Dispatcher) Held() []core.Event {
	_ = d.intake.CatchUp(d.ctx)
	d.mu.Lock()
	defer d.mu.Unlock()
	var questions []core.Event
	for _, j := range d.sorted() {
		if j.held() {
			questions = append(questions, *j.question)
		}
	}
	return questions
}

// ErrNotHeld is wrapped by the error for a decision on an action that awaits none.
var ErrNotHeld = errors.New("it does not await approval")

// Decide durably records the user's decision on a held action.
func (d *Dispatcher) Decide(action int64, approve bool, remark string) error {
	d.deciding.Lock()
	defer d.deciding.Unlock()
	if !slices.ContainsFunc(d.Held(), func(e core.Event) bool { return e.About.ID == action }) {
		return fmt.Errorf("action %d: %w", action, ErrNotHeld)
	}
	args := core.StateArgs{State: core.StateUserRejected, Thought: remark}
	if approve {
		args.State = core.StateUserConfirmed
	}
	e := core.NewAction(core.SourceUser, core.KindChangeAgentState, args)
	e.About = core.RefTo(action)
	if _, err := d.stream.Append(e); err != nil {
		return err
	}
	return d.stream.Sync()
}

func (j *job) held() bool { return j.question != nil && j.decision == "" }

// decided returns the channel that announces the user's decision. The caller holds Dispatcher.mu.
func (j *job) decided() chan struct{} {
	if j.wake == nil {
		j.wake = make(chan struct{}, 1)
	}
	return j.wake
}

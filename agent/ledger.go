package agent

import (
	"slices"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/output"
)

// ledger is what a session's log says of its agents. Old and new events go
// through the same apply.
type ledger struct {
	seen   int64               // the id of the next event
	live   bool                // events are new, and so may wake an agent
	clip   func(string) string // for the results of the agent's calls; nil is a plain cut
	runs   []*run              // the main agent, then the sub-agents in order of birth
	open   map[int64]pending
	held   map[int64]bool // the open actions that await approval
	totals Totals
	base   Totals // the totals when the allowance began
	// counted is the controller's own latest event, whose metrics came from totals.
	counted int64
}

// pending is an action without an answer.
type pending struct {
	run       *run
	kind      string
	args      core.Object
	rewritten core.Object // the arguments that a guard put in their place
	own       bool        // the agent asked for it, and waits for it
	shown     bool
	sub       *run // the sub-agent that a delegate action started
}

func newLedger() ledger {
	return ledger{runs: []*run{newRun("", nil)}, open: map[int64]pending{}, held: map[int64]bool{}, counted: core.NoID}
}

func (l *ledger) find(name string) *run {
	for _, r := range l.runs {
		if r.name == name {
			return r
		}
	}
	return nil
}

func (l *ledger) apply(e *core.Event) {
	l.seen = e.ID + 1
	r := l.find(e.Agent)
	switch {
	case e.Action == "" && e.Cause.Valid:
		l.answer(e)
	case e.Observation == core.KindGuardVerdict:
		l.verdict(e)
	case e.Action == core.KindChangeAgentState:
		l.command(e)
	case e.Action == core.KindMessage && fromUser(e):
		l.steer(onResume, e)
		l.base = l.totals
		m := said(e)
		l.runs[0].hear(e.ID, m, "")
		for _, sub := range l.runs[1:] {
			if inTask(sub.status.State) {
				sub.hear(e.ID, m, overheard)
			}
		}
	case r == nil:
		l.delegated(e)
	case e.Plugin != "" || e.Source == core.SourceUser:
		l.outside(r, e)
	default:
		l.inside(r, e)
	}
	if r != nil {
		r.settle(e.ID)
		if r.orphan && !inTask(r.status.State) && !inTask(r.logged) && len(r.own) == 0 && r.logged != core.StateLoading {
			l.runs = slices.DeleteFunc(l.runs, func(other *run) bool { return other == r })
		}
	}
}

// outside applies what the user or a plugin does beside the agent.
func (l *ledger) outside(r *run, e *core.Event) {
	switch {
	case e.NeedsAnswer():
		shown := e.Plugin == "" && !hidden(e.Args)
		l.open[e.ID] = pending{run: r, kind: e.Action, args: e.Args, shown: shown}
	case e.Action == core.KindMessage:
		r.note(e.ID, "A message from the plugin "+e.Plugin+", not from the user:\n"+clip(e.Args.String("content"), output.Limit))
	case e.Action == core.KindCondensationRequest:
		r.condense = max(r.condense, onRequest)
	case e.Action == core.KindCondensation && e.Plugin == "":
		r.condensed(e)
	}
}

// inside applies an event of the agent or its controller.
func (l *ledger) inside(r *run, e *core.Event) {
	rec := readRecord(e)
	if e.ID != l.counted {
		l.totals.raise(rec.metrics)
	}
	own := e.Source == core.SourceAgent
	switch {
	case isState(e):
		r.changed(e)
	case e.Action == core.KindSystem:
		r.system = e.Args.String("content")
	case e.Action == core.KindCondensation:
		r.condensed(e)
	case e.Action == core.KindCondensationRequest && rec.FunctionName == "":
		r.condense = onOverflow
	case e.Action == core.KindRecall && rec.FunctionName == "":
		r.recalled(e.Cause)
		r.own = append(r.own, e.ID)
		l.open[e.ID] = pending{run: r, kind: e.Action, args: e.Args, own: true}
	case e.NeedsAnswer():
		shown := own && (rec.FunctionName != "" || !hidden(e.Args))
		l.open[e.ID] = pending{run: r, kind: e.Action, args: e.Args, own: own, shown: shown}
		if own {
			r.own = append(r.own, e.ID)
			r.stray = r.stray || r.status.State == core.StateStopped && e.Cause.Valid && e.Cause.ID < r.commanded
		}
		if shown {
			r.called(e, &rec)
		}
	case e.Action != "" && own:
		r.announced(e, &rec)
	case e.Action == core.KindMessage:
		r.note(e.ID, clip(e.Args.String("content"), output.Limit))
	case e.Action == "":
		r.remarked(e, &rec)
	}
}

func (l *ledger) answer(e *core.Event) {
	id := e.Cause.ID
	p, ok := l.open[id]
	if !ok {
		return
	}
	delete(l.open, id)
	delete(l.held, id)
	r := p.run
	if i := slices.Index(r.own, id); i >= 0 {
		r.own = slices.Delete(r.own, i, i+1)
	}
	if sub := p.sub; sub != nil {
		sub.orphan, sub.stray = true, true
		if inTask(sub.status.State) {
			sub.status = sub.status.after(onStop)
		} else if sub.logged == sub.status.State {
			l.runs = slices.DeleteFunc(l.runs, func(other *run) bool { return other == sub })
		}
	}
	switch {
	case p.own && p.shown:
		m := result(e, l.clip)
		if p.rewritten != "" {
			m.Text = "[A guard changed the arguments to " + clip(string(p.rewritten), remarkLimit) + "]\n" + m.Text
		}
		r.answered(p, e, m)
	case p.kind == core.KindRecall && (p.own || p.shown):
		r.remember(p, e)
	case p.shown && !hidden(e.Extras):
		m := result(e, nil) // A model may never see it, so it gets no spill file.
		m.Text = "The user ran the action " + p.kind + " " + clip(string(p.args), remarkLimit) + ", with this result:\n" + m.Text
		r.add(item{id: id, answer: e.ID}, m)
	}
}

func (l *ledger) verdict(e *core.Event) {
	p, ok := l.open[e.About.ID]
	if !ok || !e.About.Valid || e.Plugin != "" {
		return
	}
	switch core.Decision(e.Extras.String("verdict")) {
	case core.Ask:
		l.held[e.About.ID] = true
	case core.Rewrite:
		p.rewritten = e.Extras.Object("args")
		l.open[e.About.ID] = p
	}
}

func (l *ledger) command(e *core.Event) {
	switch e.Requested() {
	case core.StateRunning:
		if state := l.runs[0].status.State; state == core.StateError || state == core.StateStopped {
			l.base = l.totals
		}
		l.steer(onResume, e)
	case core.StatePaused:
		l.steer(onPause, e)
	case core.StateStopped:
		clear(l.held) // The dispatcher cancels them.
		l.steer(onStop, e)
	case core.StateUserConfirmed, core.StateUserRejected:
		if !e.About.Valid || !l.held[e.About.ID] {
			return
		}
		delete(l.held, e.About.ID)
		for _, r := range l.runs {
			r.awake = r.awake || l.live && (len(r.own) > 0 || r.logged == core.StateAwaitingConfirmation)
		}
	}
}

// steer applies the user's command to the main agent and to sub-agents at work.
func (l *ledger) steer(t trigger, e *core.Event) {
	for _, r := range l.runs {
		if r.parent != nil && !inTask(r.status.State) {
			continue
		}
		r.status, r.commanded, r.awake = r.status.after(t), e.ID, l.live
		if t == onResume {
			r.fresh()
		}
	}
}

// delegated starts a sub-agent, if e is the message that holds its task.
func (l *ledger) delegated(e *core.Event) {
	p, ok := l.open[e.About.ID]
	if !ok || !e.About.Valid || p.kind != core.KindDelegate || p.sub != nil ||
		e.Action != core.KindMessage || e.Source != core.SourceEnvironment || e.Plugin != "" {
		return
	}
	p.sub = newRun(e.Agent, p.run)
	p.sub.awake = l.live
	p.sub.hear(e.ID, said(e), "")
	if main := l.runs[0]; p.own && main.heard > main.reply.prompt { // The task was written before the user's latest words.
		for i, it := range main.items {
			if it.kind == itemSaid && it.id > main.reply.prompt {
				p.sub.hear(it.id, main.messages[i], overheard)
			}
		}
	}
	if p.own && p.run.status.State == core.StatePaused {
		p.sub.status = p.sub.status.after(onPause)
	}
	if !p.own && !inTask(l.runs[0].status.State) {
		l.base = l.totals
	}
	l.open[e.About.ID], l.runs = p, append(l.runs, p.sub)
}

// statusOf returns r's status as the log should show it.
func (l *ledger) statusOf(r *run) Status {
	s := r.status
	if len(l.held) > 0 {
		s = s.after(onHold)
	}
	s.Result, s.Totals = r.result, l.totals
	return s
}

// busy reports whether more will happen to r without the user.
func (l *ledger) busy(r *run) bool {
	switch {
	case !r.awake || len(l.held) > 0:
		return false
	case len(r.own) == 0 || r.status.State == core.StateRunning:
		return r.status.State == core.StateRunning
	}
	sub := l.open[r.own[0]].sub
	return sub == nil || sub.status.State != core.StatePaused
}

func hidden(o core.Object) bool {
	return strings.Contains(string(o), `"hidden"`) && o.Get("hidden") == "true"
}

package trajectory

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

// Finding is one thing that a check found.
type Finding struct {
	// Rule is unanswered, second_answer, repeated_id, id_order, gap, unknown_cause,
	// wrong_kind or loop for a fault, and in_progress, awaiting_approval or
	// torn_line for a note.
	Rule  string `json:"rule"`
	Fault bool   `json:"fault"`
	// Event is the event's id, or its position from 0 if it has no number.
	Event int64 `json:"event"`
	// Conversation counts from 1, in a file that may hold several.
	Conversation int    `json:"conversation"`
	Place        string `json:"place,omitempty"` // as FILE:LINE
	Problem      string `json:"problem"`
	Reason       string `json:"reason"` // the likely one
	Remedy       string `json:"remedy"`
}

// Checked counts what a check has seen.
type Checked struct {
	Conversations int   `json:"conversations"`
	Events        int64 `json:"events"`
	Faults        int   `json:"faults"`
}

// Check looks for faults in a file or folder of any form that [Import] reads,
// and passes each finding to report. The error is for input that cannot be read;
// it gives the file and the line.
func Check(ctx context.Context, path string, report func(Finding)) (Checked, error) {
	src, err := openSource(ctx, path)
	if err != nil {
		return Checked{}, err
	}
	defer src.close()
	c := &checker{report: report}
	if filepath.Base(src.file) == logName {
		return c.file(ctx, src)
	}
	if err := src.entries(ctx, c.add); err != nil {
		return c.Checked, err
	}
	if c.end(); c.Events == 0 {
		return c.Checked, src.empty()
	}
	return c.Checked, nil
}

// CheckSession is [Check] for a stored session, which it does not change. An
// open action is no fault while the session has a writer.
func CheckSession(ctx context.Context, store stream.Store, session string, report func(Finding)) (Checked, error) {
	if err := stream.CheckName(session); err != nil {
		return Checked{}, err
	}
	if err := stream.CheckWhole(ctx, store, session); err != nil {
		return Checked{}, err
	}
	// The store stops at the first fault in a file, where a check must go on.
	if files, ok := store.(*stream.FileStore); ok && exists(files.Path(session)) {
		return Check(ctx, filepath.Dir(files.Path(session)), report)
	}
	c := &checker{report: report}
	for e, err := range store.Read(ctx, session, 0) {
		if err != nil {
			return c.Checked, err
		}
		_ = c.add(&entry{Event: e, native: true, dense: true})
	}
	c.live = func() bool {
		var n int64
		log, err := store.Open(ctx, session, func(core.Event) { n++ })
		if err == nil {
			_ = log.Close()
		}
		return errors.Is(err, stream.ErrLocked) || n > c.Events
	}
	c.end()
	return c.Checked, nil
}

// checker checks one conversation after another.
type checker struct {
	Checked
	report func(Finding)
	live   func() bool // whether the log is being written; nil means no
	ledger *ledger
	loops  agent.LoopDetector
}

// file checks the log in a session's folder, which may be growing.
func (c *checker) file(ctx context.Context, src *source) (Checked, error) {
	before, _ := os.Stat(src.file)
	c.live = func() bool {
		lock := flock.New(filepath.Join(filepath.Dir(src.file), "lock"), flock.SetFlag(os.O_RDONLY))
		free, err := lock.TryRLock()
		_ = lock.Close()
		after, _ := os.Stat(src.file)
		return err == nil && !free || before != nil && after != nil && before.Size() != after.Size()
	}
	err := src.entries(ctx, c.add)
	if _, torn := errors.AsType[tornError](err); torn && exists(filepath.Join(filepath.Dir(src.file), "session.json")) {
		if err = nil; !c.live() {
			c.report(Finding{
				Rule: "torn_line", Event: c.Events, Conversation: 1, Problem: "the last line is only part of an event",
				Reason: "the host died or the disk filled while it was written", Remedy: "nothing; resuming the session sets the line aside",
			})
		}
	}
	if err == nil {
		c.end()
	}
	return c.Checked, err
}

func (c *checker) found(f Finding) {
	if f.Conversation = c.Conversations; f.Fault {
		c.Faults++
	}
	c.report(f)
}

const reimport = "'ohfw import' makes a sound session of this log"

func (c *checker) add(e *entry) error {
	if e.conversation >= c.Conversations {
		c.end()
		c.Conversations, c.ledger, c.loops = e.conversation+1, newLedger(nil), agent.LoopDetector{}
	}
	c.Events++
	l, position := c.ledger, len(c.ledger.statuses)
	fault := func(rule, problem, reason, remedy string) {
		f := Finding{Rule: rule, Fault: true, Event: e.ID, Place: e.place.String(), Problem: problem, Reason: reason, Remedy: remedy}
		if e.ID == core.NoID {
			f.Event = int64(position)
		}
		c.found(f)
	}
	c.checkID(e, fault)
	const lost = "that event was lost or cut from the log, or the two come from different sessions"
	dangling := func(field string, id any) {
		fault("unknown_cause", fmt.Sprintf("its %s is %.60v, which is no earlier event", field, fmt.Sprint(id)), lost, "use the whole log if you have it; otherwise "+reimport)
	}
	if _, ok := l.find(e.About.ID); e.About.Valid && !ok {
		dangling(`"about"`, e.About.ID)
	}
	if _, ok := l.find(e.Cause.ID); e.Cause.Valid && !ok {
		dangling("cause", e.Cause.ID)
	} else if e.lost != "" {
		dangling("action_id", e.lost)
	}

	how, target, action := l.add(e)
	switch how {
	case repeats:
		fault("second_answer", fmt.Sprintf("it answers action %d, which has an answer already", e.Cause.ID),
			"two runtimes or handlers took the action, so it may have run twice", "check for doubled effects, and attach one runtime to the stream; "+reimport)
	case unneeded:
		fault("wrong_kind", fmt.Sprintf("this %.64s observation answers event %d, which takes no answer", e.Observation, e.Cause.ID),
			"its cause names the wrong event", "have its producer set cause to the action's id; "+reimport)
	case mismatch:
		fault("wrong_kind", fmt.Sprintf("this %.64s observation answers the %.64s action %d", e.Observation, action.kind, action.id),
			"the handler returned the wrong kind, or the cause names the wrong action", fmt.Sprintf("have the handler answer with %.64s or error", answerKind(action.kind)))
		if e.Observation != core.KindAgentStateChanged && e.Observation != core.KindGuardVerdict {
			l.settle(target, guessed)
		}
	}

	// The detector pairs by id, which positions keep sound.
	step := e.Event
	if step.ID, step.Cause = int64(position), (core.Ref{ID: int64(target), Valid: how == answers}); how == answers || how == unlinked {
		if loop := c.loops.Add(step); loop != "" {
			fault("loop", loop, "the model saw nothing new, and so kept choosing the same step",
				"fork the session before the first repeat, and send a message that names another way")
		}
	}
	return nil
}

func (c *checker) checkID(e *entry, fault func(rule, problem, reason, remedy string)) {
	top := c.ledger.top()
	switch _, seen := c.ledger.find(e.ID); {
	case e.ID == core.NoID:
	case seen:
		fault("repeated_id", "an earlier event has the same id", "two writers shared the session, or logs were joined", "keep to one writer for a session; "+reimport)
	case e.ID < top:
		fault("id_order", fmt.Sprintf("its id goes backwards, after event %d", top), "events were written or sorted out of order", "sort the events by id; or "+reimport)
	case e.ID-1 > top && e.dense:
		missing := fmt.Sprintf("event %d is", top+1)
		if e.ID-2 > top {
			missing = fmt.Sprintf("events %d to %d are", top+1, e.ID-1)
		}
		fault("gap", missing+" missing before it", "lines or files were deleted, filtered out or never written", "restore them from a copy; or "+reimport)
	}
}

// end reports the actions that a conversation leaves open.
func (c *checker) end() {
	l := c.ledger
	if l == nil || len(l.open) == 0 {
		return
	}
	waiting, live, anyHeld := l.waiting(), c.live != nil && c.live(), false
	for _, position := range waiting {
		anyHeld = anyHeld || l.open[position].held
	}
	blocked := map[string]bool{} // agents with a held action so far
	for _, position := range waiting {
		a := l.open[position]
		f := Finding{Event: a.id, Place: place{a.path, a.line}.String(), Problem: fmt.Sprintf("the %.64s action has no answer yet", a.kind)}
		_, known := actionShapes[a.kind]
		switch {
		case l.quietRecall(position):
			continue
		case a.held && a.native:
			blocked[a.agent] = true
			fallthrough
		case a.native && (blocked[a.agent] || anyHeld && a.kind == core.KindDelegate):
			f.Rule, f.Reason, f.Remedy = "awaiting_approval", "it waits for the user's approval, or behind an action that does", "resume the session, and approve or reject"
		case a.held:
			f.Rule, f.Reason, f.Remedy = "awaiting_approval", "it waited for the user's approval, and never ran", "nothing; an import closes it as interrupted"
		case live:
			f.Rule, f.Reason, f.Remedy = "in_progress", "the session is running now", "nothing; 'ohfw events --follow' shows the answer when it comes"
		case a.native:
			f.Fault, f.Reason = true, "the host died while it was open, so it may or may not have taken effect"
			f.Remedy = "resume the session: that answers it as interrupted, and does not run it again"
		case position < l.lastAction:
			f.Fault, f.Reason = true, "the agent went on without it, so the answer was lost or the runtime restarted"
		case !known:
			f.Fault, f.Reason = true, "OpenHands' runtime skips a kind that it does not know, and the agent waits for ever"
		default:
			f.Fault, f.Reason = true, "the runtime hung or died, or the log was saved while the action ran"
		}
		if f.Fault {
			f.Rule, f.Problem = "unanswered", fmt.Sprintf("the %.64s action has no observation", a.kind)
			if f.Remedy == "" {
				f.Remedy = "check whether it took effect; 'ohfw import' closes it as interrupted, so that you can go on"
			}
		}
		c.found(f)
	}
}

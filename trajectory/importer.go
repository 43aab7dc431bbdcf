package trajectory

import (
	"cmp"
	"errors"
	"slices"
	"sort"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

// importer writes one conversation.
type importer struct {
	Imported
	out     *writer
	ledger  *ledger
	secrets *stream.Secrets
	time    time.Time // of the last event
	// inserted holds, for each answer that was made up, the position of the event after it.
	inserted []int
	doomed   []int // open actions that will get no answer
}

// id returns the new id of the event at a position.
func (m *importer) id(position int) int64 {
	return int64(position + sort.SearchInts(m.inserted, position+1))
}

// remap returns the new form of a reference. One that points nowhere is moved to a field of its own.
func (m *importer) remap(e *entry, field string, ref core.Ref) core.Ref {
	position, found := m.ledger.find(ref.ID)
	if ref.Valid && !found {
		keep(e, field, ref.ID)
	}
	return core.Ref{ID: m.id(position), Valid: ref.Valid && found}
}

// keep records what a field was, unless an earlier import has.
func keep(e *entry, field string, value any) {
	if field = "original_" + field; e.More.Get(field) == "" {
		e.More = e.More.With(field, value)
	}
}

func (m *importer) add(e *entry) error {
	l, position := m.ledger, len(m.ledger.statuses)
	if e.Action != "" && !e.native {
		if e.ID-1 > l.top() {
			l.afterGap = position
		}
		// OpenHands has one action open at a time, so those that it lost end here.
		if err := m.closeDoomed(e.Agent); err != nil {
			return err
		}
	}
	cause, about := m.remap(e, "cause", e.Cause), m.remap(e, "about", e.About)
	if subject, _ := l.find(e.About.ID); e.Observation == core.KindGuardVerdict && about.Valid && l.open[subject] == nil {
		keep(e, "about", e.About.ID) // It must not seem to hold an action that is over.
		about = core.Ref{}
	}
	if e.Action == core.KindCondensation {
		e.Args = m.remapForgotten(e.Args)
	}
	if e.Observation == core.KindSafeguardsChanged && e.Source == core.SourceUser {
		m.setSource(e, core.SourceEnvironment) // Only the user drops a safeguard, and this text may be anyone's.
	}
	how, target, _ := l.add(e)
	if how == mismatch && e.Handler != "" && !core.IsReserved(e.Observation) { // A plugin that replaces a kind chose this one.
		how = answers
		l.settle(target, answered)
	}
	switch how {
	case answers:
		if !e.Cause.Valid {
			m.Paired++
		}
		if cause = core.RefTo(m.id(target)); e.Source != core.SourceEnvironment {
			m.setSource(e, core.SourceEnvironment)
		}
	case dangles:
		if m.Detached++; e.lost != "" {
			keep(e, "cause", e.lost)
		}
	case repeats, mismatch, unneeded:
		m.Detached++
		keep(e, "cause", e.Cause.ID)
		fallthrough
	case remarks:
		if cause, about = (core.Ref{}), cause; e.Observation == core.KindGuardVerdict {
			about = core.Ref{}
		}
	}
	if e.NeedsAnswer() {
		m.disarm(e, position)
	}
	switch {
	case e.uuid != "":
		keep(e, "id", e.uuid)
	case e.ID != core.NoID && (!e.exported || e.ID != m.out.next):
		keep(e, "id", e.ID)
	}
	e.Cause, e.About = cause, about
	err := m.write(e)
	if errors.Is(err, core.ErrTooLarge) {
		return e.place.errorf("%v", err)
	}
	return err
}

func (m *importer) setSource(e *entry, source core.Source) {
	if e.Source != "" {
		keep(e, "source", e.Source)
	}
	e.Source = source
}

// disarm keeps an action from seeming to await approval.
func (m *importer) disarm(e *entry, position int) {
	fate := m.ledger.fate(position)
	switch {
	case fate == reissued:
		keep(e, "action", e.Action)
		keep(e, "args", e.Args)
		if call := e.More.Object(core.FieldToolCall); call != "" {
			keep(e, core.FieldToolCall, call)
		}
		e.Action, e.Args, e.More = core.KindNull, "", e.More.Without(core.FieldToolCall)
		m.ledger.settle(position, reissued)
	case confirmation(&e.Event) == awaiting && (!e.exported || fate != answered):
		keep(e, "confirmation_state", awaiting)
		e.Args = e.Args.Without("confirmation_state")
	}
	if fate == unanswered && !e.native {
		m.doomed = append(m.doomed, position)
	}
}

// write completes an event's envelope, masks it and stores it.
func (m *importer) write(e *entry) error {
	if e.Action != "" && e.Observation != "" {
		keep(e, "observation", e.Observation)
		e.Observation = ""
	}
	switch {
	case e.Source == "" && e.Action != "":
		e.Source = core.SourceAgent
	case e.Source == "" || e.Source == sourceHook:
		m.setSource(e, core.SourceEnvironment)
	}
	if e.Time.IsZero() {
		e.Time = cmp.Or(m.time, time.Now().UTC().Truncate(time.Microsecond))
	}
	m.time = e.Time
	m.secrets.HideEvent(&e.Event)
	return m.out.write(e.Event)
}

// closeDoomed answers an agent's latest actions that the log never will.
func (m *importer) closeDoomed(agent string) error {
	n := len(m.doomed)
	for n > 0 && (m.ledger.open[m.doomed[n-1]] == nil || m.ledger.open[m.doomed[n-1]].agent == agent) {
		n--
	}
	due := m.doomed[n:]
	m.doomed = m.doomed[:n]
	return m.closeActions(due)
}

func (m *importer) closeActions(positions []int) error {
	for _, position := range positions {
		a := m.ledger.open[position]
		if a == nil {
			continue
		}
		text := "The imported log has no answer to this action. It may or may not have taken effect, and was not run again."
		if a.held {
			text = "This action awaited approval when its log was imported, so it was not run."
		}
		e := core.Failure(core.Errorf(core.ErrInterrupted, "%s", text))
		if m.ledger.quietRecall(position) {
			e = core.NewObservation(core.KindNull, "", nil)
		} else {
			m.Interrupted++
		}
		e.Cause, e.Agent, e.Time = core.RefTo(m.id(position)), a.agent, m.time
		m.ledger.settle(position, answered)
		m.inserted = append(m.inserted, len(m.ledger.statuses))
		if err := m.out.write(e); err != nil {
			return err
		}
	}
	return nil
}

// remapForgotten returns a condensation's arguments with the new ids.
func (m *importer) remapForgotten(args core.Object) core.Object {
	var old core.CondensationArgs
	if args.Decode(&old) != nil {
		return args
	}
	var ids []int64
	for _, id := range old.Forgotten {
		if position, found := m.ledger.find(id); found {
			ids = append(ids, m.id(position))
		}
	}
	if !slices.Equal(ids, old.Forgotten) {
		args = args.With("forgotten_event_ids", append([]int64{}, ids...))
	}
	if old.Start != nil && old.End != nil {
		first, found := m.ledger.find(*old.Start)
		if !found {
			first++
		}
		last, _ := m.ledger.find(*old.End)
		if start, end := m.id(first), m.id(last); start != *old.Start || end != *old.End {
			args = args.With("forgotten_events_start_id", start).With("forgotten_events_end_id", end)
		}
	}
	return args
}

package trajectory

import (
	"slices"
	"sort"
	"strings"

	"github.com/ohfw/ohfw/core"
)

// index finds an event's position in a log by its recorded id.
type index struct {
	runs   []run         // rising ids, of which a healthy log has few
	strays map[int64]int // ids that repeat or go backwards, at their last position
}

// run is n ids in a row, at as many positions in a row.
type run struct {
	id          int64
	position, n int32
}

// top returns the highest id so far.
func (x *index) top() int64 {
	if len(x.runs) == 0 {
		return core.NoID
	}
	last := x.runs[len(x.runs)-1]
	return last.id + int64(last.n) - 1
}

func (x *index) add(id int64, position int) {
	switch n := len(x.runs); {
	case id <= x.top():
		if x.strays == nil {
			x.strays = map[int64]int{}
		}
		x.strays[id] = position
	case n > 0 && id == x.top()+1 && position == int(x.runs[n-1].position+x.runs[n-1].n):
		x.runs[n-1].n++
	default:
		x.runs = append(x.runs, run{id, int32(position), 1})
	}
}

// find returns the position of an id. Without that id, it returns the position
// of the highest below it, or -1.
func (x *index) find(id int64) (position int, found bool) {
	if position, ok := x.strays[id]; ok {
		return position, true
	}
	i := sort.Search(len(x.runs), func(i int) bool { return x.runs[i].id > id }) - 1
	if i < 0 {
		return -1, false
	}
	r := x.runs[i]
	return int(r.position) + int(min(id-r.id, int64(r.n)-1)), id-r.id < int64(r.n)
}

// status is what has become of an event.
type status uint8

const (
	needsNone status = iota
	unanswered
	guessed // an observation without a cause seems to answer it
	answered
	reissued // OpenHands recorded it again, with the user's decision
)

// asked is an action without an answer.
type asked struct {
	id                int64
	line              int
	path              string
	kind, agent, call string
	held, native      bool
}

// link is how an observation stands to the event that it names or follows.
type link uint8

const (
	unlinked link = iota
	answers       // target is its action
	remarks       // it is a null observation that acknowledges target
	dangles       // its cause is no earlier event
	repeats       // target has an answer already
	mismatch      // target is open, but wants another kind
	unneeded      // target takes no answer
)

// lookBehind is how many recent actions an answer without a cause is tried on.
const lookBehind = 64

// ledger pairs the actions and observations of one conversation. It keeps a byte
// for each event, and more only for open actions and for breaks in the ids.
type ledger struct {
	index
	statuses   []status // by position
	foreseen   []status // the statuses at the end of an earlier read, if there was one
	open       map[int]*asked
	recent     []int // positions of actions, of which the last is open
	lastAction int
	afterGap   int // the position of the last event before which ids are missing
}

func newLedger(foreseen []status) *ledger { return &ledger{open: map[int]*asked{}, foreseen: foreseen} }

// fate returns the status that the event at a position had at the end of the earlier read.
func (l *ledger) fate(position int) status {
	if position < len(l.foreseen) {
		return l.foreseen[position]
	}
	return needsNone
}

// answerKind returns the kind of observation that answers a kind of action.
func answerKind(action string) string {
	switch action {
	case core.KindBrowseInteractive:
		return core.KindBrowse
	case core.KindCallToolMCP:
		return core.KindMCP
	}
	return action
}

// suits reports whether an observation's kind can answer an action's.
func suits(action, observation string) bool {
	switch observation {
	case answerKind(action), core.KindError, core.KindUserRejected, core.KindNull, "success":
		return true
	case "download":
		return answerKind(action) == core.KindBrowse
	case core.KindRunIPython: // OpenHands' editor once ran in Python.
		return action == core.KindEdit || action == core.KindRead
	case core.KindAgentStateChanged, core.KindGuardVerdict, core.KindLoopDetection, core.KindSafeguardsChanged:
		return false
	}
	_, builtin := actionShapes[action]
	return !builtin // A plugin chooses the kind of its answers.
}

const awaiting = "awaiting_confirmation"

func confirmation(e *core.Event) string {
	if !strings.Contains(string(e.Args), "confirmation_state") {
		return ""
	}
	return e.Args.String("confirmation_state")
}

func callID(e *core.Event) string { return e.More.Object(core.FieldToolCall).String("tool_call_id") }

// add takes the next event. For an observation, it says how that is linked to
// the event at the position target, and which action that is if it was open.
func (l *ledger) add(e *entry) (how link, target int, action *asked) {
	position, state := len(l.statuses), needsNone
	if e.Action == "" {
		how, target, action = l.observe(e)
	} else if e.NeedsAnswer() {
		state = unanswered
		l.ask(e, position)
	}
	if e.Action != "" {
		l.lastAction = position
	}
	if about, ok := l.find(e.About.ID); e.About.Valid && ok && l.open[about] != nil {
		if e.Observation == core.KindGuardVerdict || e.Action == core.KindChangeAgentState {
			l.open[about].held = core.Decision(e.Extras.String("verdict")) == core.Ask
		}
	}
	if e.ID != core.NoID {
		if e.ID-1 > l.top() {
			l.afterGap = position
		}
		l.index.add(e.ID, position)
	}
	l.statuses = append(l.statuses, state)
	return how, target, action
}

func (l *ledger) ask(e *entry, position int) {
	state := confirmation(&e.Event)
	if n := len(l.recent); n > 0 && !e.exported && (state == "confirmed" || state == "rejected") {
		if last := l.open[l.recent[n-1]]; last.held && last.kind == e.Action {
			l.settle(l.recent[n-1], reissued)
		}
	}
	a := &asked{
		id: e.ID, line: e.place.line, path: e.place.path, held: state == awaiting, native: e.native,
		kind: strings.Clone(e.Action), agent: strings.Clone(e.Agent), call: strings.Clone(callID(&e.Event)),
	}
	if e.ID == core.NoID {
		a.id = int64(position)
	}
	l.open[position], l.recent = a, append(l.recent, position)
}

func (l *ledger) settle(position int, s status) {
	delete(l.open, position)
	l.statuses[position] = s
	for n := len(l.recent); n > 0 && l.open[l.recent[n-1]] == nil; n-- {
		l.recent = l.recent[:n-1]
	}
}

func (l *ledger) observe(e *entry) (link, int, *asked) {
	if e.lost != "" {
		return dangles, 0, nil
	}
	if !e.Cause.Valid {
		return l.guess(e)
	}
	target, found := l.find(e.Cause.ID)
	if !found {
		return dangles, 0, nil
	}
	switch a, s := l.open[target], l.statuses[target]; {
	case e.Observation == core.KindNull && (a == nil && s != guessed || a != nil && a.held && !e.exported):
		return remarks, target, nil
	case s == needsNone:
		return unneeded, target, nil
	case s == guessed && l.foreseen == nil:
		l.statuses[target] = answered
		return answers, target, nil
	case a == nil:
		return repeats, target, nil
	case !suits(a.kind, e.Observation):
		return mismatch, target, a
	default:
		l.settle(target, answered)
		return answers, target, a
	}
}

// guess finds the action for an observation that has no cause.
func (l *ledger) guess(e *entry) (link, int, *asked) {
	if len(l.recent) == 0 || e.exported || e.About.Valid || e.Plugin != "" || e.More.Get("original_cause") != "" {
		return unlinked, 0, nil
	}
	call, failure := callID(&e.Event), e.Err() != nil
	for _, position := range slices.Backward(l.recent[max(len(l.recent)-lookBehind, 0):]) {
		a := l.open[position]
		if a == nil || a.agent != e.Agent || l.fate(position) == answered || l.fate(position) == reissued {
			continue
		}
		fits := e.Observation == answerKind(a.kind) || failure && position == l.lastAction && core.IsRunnable(a.kind) && !a.held
		if call != "" && a.call != "" {
			fits = call == a.call && e.Observation != core.KindNull && suits(a.kind, e.Observation)
		}
		if fits {
			l.settle(position, guessed)
			return answers, position, a
		}
	}
	return unlinked, 0, nil
}

// quietRecall reports whether an open action is a recall that found nothing, whose
// null answer OpenHands left out of an export.
func (l *ledger) quietRecall(position int) bool {
	a := l.open[position]
	return a.kind == core.KindRecall && !a.native && l.afterGap > position
}

// waiting returns the positions of the open actions, in order.
func (l *ledger) waiting() []int {
	return slices.DeleteFunc(slices.Clone(l.recent), func(position int) bool { return l.open[position] == nil })
}

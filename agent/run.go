package agent

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/output"
	"github.com/ohfw/ohfw/llm"
)

// run is one agent's part of the ledger.
type run struct {
	name   string
	parent *run
	depth  int

	status    Status     // where the triggers have led
	logged    core.State // the state that the log announced last
	commanded int64      // the id of the user's last message or command
	awake     bool       // it has been steered since the controller attached
	orphan    bool       // its delegate action has ended
	stray     bool       // its open actions are to be cancelled

	view
	system   string // the last system prompt in the log
	last     int64  // the newest event in the view
	heard    int64  // the user's last message
	query    string // messages for which nothing has been recalled yet
	briefed  bool   // it has had the workspace context
	condense urgency
	overhead int64 // tokens that the provider counted beyond the estimate for the view
	rested   int64 // the last event while it was in a task
	idle     int   // events since then, or since the view was trimmed

	reply   reply
	own     []int64      // the open actions that it waits for
	answers []core.Event // to the last reply's actions
	result  string
	outputs core.Object

	history  history
	loop     string // a loop that has been seen and not acted on
	nudged   bool
	misfires int // replies in a row that were empty or lost their call
}

// reply is the agent's latest step, which may span several events.
type reply struct {
	id     int64    // its first event
	prompt int64    // the newest event that the agent had seen
	left   int      // calls that are not in the log yet
	caller core.Ref // the assistant message that its next call joins
	failed bool
	ending trigger
}

func newRun(name string, parent *run) *run {
	r := &run{name: name, parent: parent, status: statusFor(core.StateLoading), logged: core.StateLoading, rested: core.NoID}
	if r.reply.prompt = core.NoID; parent != nil {
		r.depth = parent.depth + 1
	}
	return r
}

// abandoned reports whether nobody waits for r's result.
func (r *run) abandoned() bool { return r != nil && (r.orphan || r.parent.abandoned()) }

// fresh forgets what the user has now answered for.
func (r *run) fresh() {
	r.history, r.loop, r.nudged = history{}, "", false
	r.misfires = 0
	if r.reply.left > 0 && r.reply.ending != none { // The host died while it wrote this reply.
		r.reply.ending = none
	}
}

// hear takes the user's message, or a sub-agent's task.
func (r *run) hear(id int64, m llm.Message, preface string) {
	r.status, r.heard, r.result = r.status.after(onMessage), max(r.heard, id), ""
	r.query = clip(strings.TrimPrefix(r.query+"\n"+m.Text, "\n"), output.Limit)
	r.release(itemRecalled)
	m.Text = preface + m.Text // It is no part of the query.
	r.add(item{id: id, kind: itemSaid}, m)
}

func (r *run) note(id int64, text string) {
	if text != "" {
		r.add(item{id: id}, llm.Message{Text: text})
	}
}

// add shows the model something that is not the result of its own call.
func (r *run) add(it item, m llm.Message) {
	m.Role, m.IsError = llm.RoleUser, false
	r.insert(len(r.items), it, m)
	r.last = max(r.last, it.id, it.answer)
}

func (r *run) changed(e *core.Event) {
	s := readState(e)
	switch r.logged = s.State; {
	case r.status.State == core.StateLoading:
	case !e.About.Valid && s.State == core.StateRunning: // OpenHands may not record the command.
		r.status = s
	case e.About.Valid && e.About.ID < r.commanded: // A command overtook the announcement.
	case s.Cause != "" && s.Cause != CauseApproval:
		r.status = s
	}
}

// begin notes an event of the agent's reply. prompt is what the agent had seen, if that is known.
func (r *run) begin(e *core.Event, prompt core.Ref, rec *record) {
	if r.last = e.ID; prompt.Valid && prompt.ID == r.reply.prompt && (r.reply.left > 0 || rec.TotalCalls == 0) {
		r.reply.left = max(r.reply.left-1, 0)
		return
	}
	r.reply = reply{id: e.ID, prompt: e.ID}
	if prompt.Valid {
		r.reply.prompt, r.reply.left = prompt.ID, max(rec.TotalCalls-1, 0)
	}
	clear(r.answers)
	r.answers = r.answers[:0]
	if r.recalled(prompt); rec.promptTokens > 0 {
		r.overhead = rec.promptTokens - estimate(r.size)
	}
}

// speak puts an assistant message before those that came while it was written.
func (r *run) speak(id int64, text string, rec *record) int {
	at := len(r.items)
	for at > 0 && r.messages[at-1].Role == llm.RoleUser && r.items[at-1].kind != itemSummary && max(r.items[at-1].id, r.items[at-1].answer) > r.reply.prompt {
		at--
	}
	r.insert(at, item{id: id}, llm.Message{Role: llm.RoleAssistant, Text: text, State: rec.state})
	return at
}

// call shows a tool call, with a result that holds its place until the answer comes.
func (r *run) call(e *core.Event, prompt core.Ref, rec *record, result llm.Message) {
	r.begin(e, prompt, rec)
	r.misfires = 0
	at := -1
	if r.reply.caller.Valid {
		at = r.index(r.reply.caller.ID, llm.RoleAssistant)
	}
	if at < 0 {
		r.reply.caller = core.RefTo(e.ID)
		at = r.speak(e.ID, rec.thought, rec)
	}
	c := llm.ToolCall{ID: rec.ToolCallID, Name: cmp.Or(rec.FunctionName, toolName(e.Action)), Arguments: cmp.Or(rec.Arguments, string(e.Args), "{}")}
	m := r.messages[at]
	if c.ID == "" || slices.ContainsFunc(m.ToolCalls, func(other llm.ToolCall) bool { return other.ID == c.ID }) {
		c.ID = "event_" + strconv.FormatInt(e.ID, 10)
	}
	m.ToolCalls = append(m.ToolCalls, c)
	r.set(at, m)
	result.Role, result.CallID = llm.RoleTool, c.ID
	r.insert(at+len(m.ToolCalls), item{id: e.ID}, result)
}

func (r *run) called(e *core.Event, rec *record) {
	r.call(e, e.Cause, rec, llm.Message{Text: "No result has been recorded.", IsError: true})
}

func (r *run) answered(p pending, e *core.Event, m llm.Message) {
	if at := r.index(e.Cause.ID, llm.RoleTool); at >= 0 {
		m.Role, m.CallID = llm.RoleTool, r.messages[at].CallID
		r.set(at, m)
		r.items[at].answer = e.ID
	}
	if r.last = e.ID; e.Cause.ID >= r.reply.id {
		r.reply.failed = r.reply.failed || m.IsError
		r.answers = append(r.answers, *e)
	}
	r.looped(r.history.answered(p.kind, p.args, e))
}

func (r *run) looped(loop string) { r.loop = cmp.Or(r.loop, loop) }

// announced takes a notice from the agent.
func (r *run) announced(e *core.Event, rec *record) {
	end, text := ending(e)
	switch {
	case rec.FunctionName != "" && e.Action != core.KindMessage:
		r.call(e, e.Cause, rec, llm.Message{Text: "Recorded."})
		if e.Action == core.KindCondensationRequest {
			r.condense = max(r.condense, onRequest)
			r.looped(r.history.answered(e.Action, "", &core.Event{}))
		}
	case end != none || e.Action == core.KindMessage:
		r.begin(e, e.Cause, rec)
		if end == none {
			text = e.Args.String("content")
			r.looped(r.history.said(text))
		}
		if r.reply.caller = (core.Ref{}); text != "" {
			r.speak(e.ID, text, rec)
		}
	}
	if end != none {
		r.reply.ending, r.result, r.outputs = end, text, e.Args.Object("outputs")
	}
}

// remarked takes an observation that answers no action.
func (r *run) remarked(e *core.Event, rec *record) {
	switch {
	case e.Observation == core.KindLoopDetection:
		r.history, r.loop, r.nudged = history{}, "", true
		r.note(e.ID, e.Content)
	case e.Observation == core.KindNull || hidden(e.Extras):
	case e.Observation == core.KindError && rec.FunctionName != "": // a call that was refused
		r.call(e, e.About, rec, result(e, nil))
		r.reply.failed = true
		r.looped(r.history.answered(rec.FunctionName, core.Object(rec.Arguments), e))
	case isMisfire(e):
		r.misfires++
		r.note(e.ID, e.Content)
	case e.Content != "":
		r.add(item{id: e.ID}, result(e, nil))
		if e.Observation == core.KindError {
			r.looped(r.history.answered("", "", e))
		}
	}
}

// recalled notes that messages up to prompt need no recall any more.
func (r *run) recalled(prompt core.Ref) {
	if !prompt.Valid || prompt.ID >= r.heard {
		r.query = ""
	}
}

// remember takes the answer to a recall.
func (r *run) remember(p pending, e *core.Event) {
	if e.Err() != nil {
		return
	}
	it := item{id: e.Cause.ID, answer: e.ID, kind: itemRecalled}
	switch workspace := p.args.String("recall_type") == core.RecallWorkspace; {
	case workspace && !r.briefed:
		it.kind, r.briefed = itemContext, true
	case !workspace && e.Handler != "" && e.Extras.Get("repo_instructions") != "": // OpenHands always writes that field.
		r.release(itemRevision)
		it.kind = itemRevision
	}
	text := recollection(e)
	switch at := slices.IndexFunc(r.messages, func(m llm.Message) bool { return m.Text == text }); {
	case text == "":
	case at < 0 || it.kind == itemRevision: // A revision must follow what it replaces.
		r.add(it, llm.Message{Text: text})
	case r.items[at].kind == itemPlain:
		r.items[at].kind = it.kind
	}
}

// idleEvents bounds what the view keeps of the actions between two tasks, so
// that a session which never has a task does not fill memory.
const idleEvents = 256

// settle ends the task if the agent asked for that and its whole reply is answered.
func (r *run) settle(id int64) {
	if end := r.reply.ending; end != none && r.reply.left == 0 && len(r.own) == 0 {
		switch r.reply.ending = none; {
		case r.reply.failed || slices.ContainsFunc(r.answers, unsuccessful):
			r.result = ""
			r.note(id, "Another call in that reply failed or is still running, so the task has not ended. Look at its result first.")
		case r.heard > r.reply.prompt:
			r.result = ""
		default:
			r.status = r.status.after(end)
		}
	}
	if inTask(r.status.State) {
		r.rested, r.idle = id, 0
	} else if r.idle++; r.idle >= idleEvents {
		r.idle = 0
		r.forget(func(event int64) bool { return event > r.rested+1 && event <= id-idleEvents })
	}
}

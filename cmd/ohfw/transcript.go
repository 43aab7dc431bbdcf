package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"charm.land/lipgloss/v2"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/plain"
)

// A transcript shows this many lines of each thing; the log has the rest.
const (
	actionLines = 12
	resultLines = 10
	diffLines   = 80
)

// transcript prints an agent's work for a person to read.
type transcript struct {
	out     *bufio.Writer
	colour  bool
	console *console // nil in a pipe

	status   agent.Status
	streamed strings.Builder // the reply so far, already printed
	midLine  bool
	// waiting holds the open actions. Each is shown when its turn comes, so that
	// its result follows it.
	waiting map[string][]core.Event
	// refused holds the errors of calls that never ran, until the open actions are shown.
	refused []core.Event
	// hosts holds those that the user is asked about, by the id of the question.
	hosts map[int64]string
}

// newTranscript returns a transcript that starts with the actions that are open already.
func newTranscript(out io.Writer, c *console, open []core.Event) *transcript {
	t := &transcript{out: bufio.NewWriter(out), colour: wantsColour(os.Stdout), console: c, waiting: map[string][]core.Event{}, hosts: map[int64]string{}}
	for _, action := range open {
		t.action(action)
	}
	_ = t.flush() // The next one fails too.
	return t
}

func (t *transcript) print(e core.Event) {
	if e.ID == core.NoID {
		t.progress(e)
		return
	}
	t.status.Apply(e)
	if thought := e.More.String(core.FieldThought); thought != "" {
		t.say(e, thought)
	}
	if e.Action != "" {
		t.action(e)
	} else {
		t.observation(e)
	}
}

func (t *transcript) progress(e core.Event) {
	switch {
	case e.Source != core.SourceAgent:
		t.console.output(e.Content)
	case e.Agent == "":
		if t.streamed.Len() == 0 {
			t.line(e, nil, "")
		}
		t.streamed.WriteString(e.Content)
		t.write(e.Content)
	}
}

func (t *transcript) write(text string) {
	if text != "" {
		_, _ = t.out.WriteString(plain.Text(text))
		t.midLine = !strings.HasSuffix(text, "\n")
	}
}

// say prints what the agent said, less what has been streamed.
func (t *transcript) say(e core.Event, text string) {
	if e.Agent != "" {
		t.block(e, nil, "", "", text, resultLines)
		return
	}
	rest, shown := strings.CutPrefix(strings.TrimSpace(text), strings.TrimSpace(t.streamed.String()))
	if !shown || t.streamed.Len() == 0 {
		t.line(e, nil, "")
	}
	t.write(rest)
	t.endLine()
	t.streamed.Reset()
}

func (t *transcript) endLine() {
	if t.midLine {
		t.write("\n")
	}
}

// line prints text that is safe already, marked with e's sub-agent if it has one.
func (t *transcript) line(e core.Event, style *lipgloss.Style, text string) {
	t.endLine()
	if t.colour && style != nil {
		text = style.Render(text)
	}
	if e.Agent != "" {
		text = "  ┃ " + text
	}
	_, _ = t.out.WriteString(text + "\n")
}

// block prints an excerpt of text, with first before its first line and indent before the others.
func (t *transcript) block(e core.Event, style *lipgloss.Style, first, indent, text string, most int) {
	for _, line := range excerpt(text, most) {
		t.line(e, style, first+displayLine(line, 10*excerptWidth))
		first = indent
	}
}

func (t *transcript) action(e core.Event) {
	switch e.Action {
	case core.KindMessage:
		if e.Source == core.SourceAgent {
			t.say(e, e.Args.String("content"))
			return
		}
		t.line(e, nil, "")
		t.block(e, &bold, "› ", "  ", e.Args.String("content"), 3*actionLines)
	case core.KindFinish:
		t.line(e, nil, "")
		t.block(e, &addedStyle, "✓ ", "  ", cmp.Or(e.Args.String("final_thought"), "Finished."), 0)
	case core.KindReject:
		t.line(e, nil, "")
		t.block(e, &errorStyle, "✗ ", "  ", cmp.Or(e.Args.Object("outputs").String("reason"), "The agent declined the task."), 0)
	case core.KindCondensation:
		t.line(e, &faint, "· older steps were condensed")
	case core.KindNetworkAccess:
		t.hosts[e.ID] = e.Args.String("host")
	default:
		if e.NeedsAnswer() && e.Action != core.KindRecall {
			if t.waiting[e.Agent] = append(t.waiting[e.Agent], e); len(t.waiting[e.Agent]) == 1 {
				t.begin(e)
			}
		}
	}
}

// begin shows an action whose turn has come.
func (t *transcript) begin(e core.Event) {
	t.line(e, nil, "")
	t.block(e, &actionStyle, "● "+plain.Line(e.Action, 64)+" ", "  ", describe(e), actionLines)
}

func (t *transcript) observation(e core.Event) {
	switch diff := e.Extras.String("diff"); {
	case e.Observation == core.KindAgentStateChanged:
		if e.Agent == "" && t.status.State != core.StateRunning {
			t.streamed.Reset() // What a broken reply streamed is void.
		}
		if e.Extras.String("agent_state") == string(core.StateRateLimited) {
			t.block(e, &warningStyle, "! ", "  ", e.Extras.String("reason"), resultLines)
		}
	case e.Observation == core.KindRecall, e.Observation == core.KindThink, e.Observation == core.KindNull:
	case e.Observation == core.KindGuardVerdict:
		if core.Decision(e.Extras.String("verdict")) == core.Rewrite {
			t.block(e, &warningStyle, "  ", "  ", describe(e), resultLines)
		}
	case e.Observation == core.KindSafeguardsChanged:
		if e.Source == core.SourceUser {
			t.block(e, &warningStyle, "! safeguards: ", "  ", describe(e), resultLines)
		}
	case e.Observation == core.KindLoopDetection:
		t.block(e, &warningStyle, "! ", "  ", e.Content, resultLines)
	case e.Cause.Valid && t.hosts[e.Cause.ID] != "":
		state := " is open"
		if e.Err() != nil {
			state = " stays closed"
		}
		t.block(e, &faint, "  · ", "    ", t.hosts[e.Cause.ID]+state, 1)
		delete(t.hosts, e.Cause.ID)
	case e.Err() != nil && !e.Cause.Valid:
		t.refused = append(t.refused, e)
	case e.Err() != nil:
		t.block(e, &errorStyle, "  ✗ ", "    ", describe(e), 3*resultLines)
	case diff != "":
		t.diff(e, diff)
	case e.Observation == core.KindRead && strings.Count(e.Content, "\n") > 3:
		t.line(e, &faint, fmt.Sprintf("  %d lines", strings.Count(strings.TrimRight(e.Content, "\n"), "\n")+1))
	default:
		t.block(e, &faint, "  ", "  ", describe(e), resultLines)
	}
	queue := t.waiting[e.Agent]
	for i, action := range queue {
		if e.Answers(action.ID) {
			t.console.clearOutput()
			if t.waiting[e.Agent] = append(queue[:i], queue[i+1:]...); len(queue) == 1 {
				delete(t.waiting, e.Agent)
			} else if i == 0 {
				t.begin(queue[0])
			}
			break
		}
	}
	t.refused = slices.DeleteFunc(t.refused, func(e core.Event) bool {
		if len(t.waiting[e.Agent]) > 0 {
			return false
		}
		t.line(e, nil, "")
		t.block(e, &errorStyle, "✗ ", "  ", describe(e), resultLines)
		return true
	})
}

func (t *transcript) diff(e core.Event, diff string) {
	if _, hunks, ok := strings.Cut(diff, "\n@@"); ok {
		diff = "@@" + hunks
	}
	for _, line := range excerpt(diff, diffLines) {
		style := &faint
		if strings.HasPrefix(line, "+") {
			style = &addedStyle
		} else if strings.HasPrefix(line, "-") {
			style = &errorStyle
		}
		t.line(e, style, "  "+displayLine(line, excerptWidth))
	}
	// A change to git's hooks or config is reported on the last line.
	if last := e.Content[strings.LastIndexByte(e.Content, '\n')+1:]; strings.HasPrefix(last, "[Warning:") {
		t.block(e, &warningStyle, "  ", "  ", last, 1)
	}
}

func (t *transcript) flush() error {
	activity, since := "thinking", int64(-1)
	if queue := t.waiting[""]; len(queue) > 0 {
		activity, since = queue[0].Action+" "+firstLine(describe(queue[0]), 200), queue[0].ID
	} else if t.status.State == core.StateRateLimited {
		activity = "waiting to try again"
	}
	t.console.report(plain.Line(activity, 200), since, usage(t.status.Totals))
	return t.out.Flush()
}

// usage sums up what an agent has used, or is empty if that is nothing.
func usage(totals agent.Totals) string {
	if totals.Iterations == 0 {
		return ""
	}
	cost := fmt.Sprintf("$%.4f", totals.Cost)
	if totals.CostUnknown && totals.Cost == 0 {
		cost = "cost unknown"
	} else if totals.CostUnknown {
		cost = "over " + cost
	}
	cached := ""
	if totals.CacheReadTokens > 0 {
		cached = fmt.Sprintf(" (%d cached)", totals.CacheReadTokens)
	}
	return fmt.Sprintf("step %d · %d tokens in%s, %d out · %s", totals.Iterations, totals.PromptTokens, cached, totals.CompletionTokens, cost)
}

package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"charm.land/lipgloss/v2"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/plain"
)

var (
	bold         = lipgloss.NewStyle().Bold(true)
	faint        = lipgloss.NewStyle().Faint(true)
	actionStyle  = lipgloss.NewStyle().Foreground(lipgloss.Cyan)
	addedStyle   = lipgloss.NewStyle().Foreground(lipgloss.Green)
	warningStyle = lipgloss.NewStyle().Foreground(lipgloss.Yellow)
	errorStyle   = lipgloss.NewStyle().Foreground(lipgloss.Red)
)

// displayLine makes one line of untrusted text fit to show.
func displayLine(line string, width int) string {
	return plain.Line(strings.ReplaceAll(strings.TrimSuffix(line, "\r"), "\t", "    "), width)
}

// describe returns the gist of an event, as untrusted text of any length.
func describe(e core.Event) string {
	if e.Action != "" {
		return describeArgs(e.Action, e.Args)
	}
	switch e.Observation {
	case core.KindError:
		return cmp.Or(e.Extras.String("error_id"), "error") + ": " + e.Content
	case core.KindGuardVerdict:
		text := fmt.Sprintf("%s action %d (%s)", e.Extras.String("verdict"), e.About.ID, e.Extras.String("guard"))
		return joinLines(text, e.Content, e.Extras.Get("args"))
	case core.KindAgentStateChanged:
		return joinLines(e.Extras.String("agent_state"), e.Extras.String("reason"))
	case core.KindSafeguardsChanged:
		return describeSafeguards(e)
	case core.KindRunIPython:
		return e.Content
	case core.KindRun:
		meta, status := e.Extras.Object("metadata"), ""
		if code := meta.Get("exit_code"); code != "0" && code != "-1" && code != "" {
			status = "[exit code " + code + "]"
		}
		return joinLines(meta.String("prefix"), e.Content, meta.String("suffix"), status)
	}
	return cmp.Or(e.Content, string(e.Extras))
}

func describeSafeguards(e core.Event) string {
	var change core.SafeguardsExtras
	_ = e.Extras.Decode(&change) // Extras of another shape change nothing.
	switch {
	case len(change.Added) > 0:
		return "added " + strings.Join(change.Added, ", ")
	case e.Source == core.SourceUser:
		return "dropped " + strings.Join(change.Dropped, ", ")
	}
	return "kept " + strings.Join(change.Dropped, ", ") + ", which an imported log had dropped"
}

// mainArgs names the arguments that say what an action of each kind does.
var mainArgs = map[string][]string{
	core.KindRun:               {"command"},
	core.KindRunIPython:        {"code"},
	core.KindRead:              {"path"},
	core.KindWrite:             {"path"},
	core.KindEdit:              {"command", "path"},
	core.KindThink:             {"thought"},
	core.KindBrowse:            {"url"},
	core.KindBrowseInteractive: {"browser_actions"},
	core.KindRecall:            {"recall_type"},
	core.KindMessage:           {"content"},
	core.KindSystem:            {"content"},
	core.KindFinish:            {"final_thought"},
	core.KindChangeAgentState:  {"agent_state"},
}

func describeArgs(kind string, args core.Object) string {
	var words []string
	for _, name := range mainArgs[kind] {
		if word := args.String(name); word != "" {
			words = append(words, word)
		}
	}
	return cmp.Or(strings.Join(words, " "), string(args.Without("thought")))
}

func joinLines(parts ...string) string {
	var kept []string
	for _, part := range parts {
		if part = strings.Trim(part, "\r\n"); part != "" {
			kept = append(kept, part)
		}
	}
	return strings.Join(kept, "\n")
}

// excerpt returns the lines of text, leaving out the middle if there are more than most.
func excerpt(text string, most int) []string {
	text = strings.TrimRight(text, "\r\n")
	n := strings.Count(text, "\n") + 1
	if most <= 0 || n <= most+1 {
		return strings.Split(text, "\n")
	}
	lines := append(strings.SplitN(text, "\n", most/2+1)[:most/2], fmt.Sprintf("… %d more lines …", n-most))
	cut := len(text)
	for range most - most/2 {
		cut = strings.LastIndexByte(text[:cut], '\n')
	}
	return append(lines, strings.Split(text[cut+1:], "\n")...)
}

// brief writes a duration with about three digits.
func brief(d time.Duration) string {
	switch {
	case d < time.Millisecond:
		return fmt.Sprintf("%dµs", d.Microseconds())
	case d < time.Second:
		return fmt.Sprintf("%.3gms", float64(d)/float64(time.Millisecond))
	case d < time.Minute:
		return fmt.Sprintf("%.3gs", d.Seconds())
	}
	return d.Round(time.Second).String()
}

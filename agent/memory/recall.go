package memory

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ohfw/ohfw/core"
)

// How many bytes each part of a recall may have. The rest is read on demand.
const (
	instructionBudget = 32_000
	knowledgeBudget   = 24_000
	catalogueBudget   = 16_000
	// sectionCost is what a skill's tags, or the remark that stands for it, count as.
	sectionCost = 200
)

func (m *memory) recall(ctx context.Context, call *core.Call) (core.Result, error) {
	lib, err := m.library(ctx, call.Workspace, true)
	if err != nil {
		return core.Result{}, err
	}
	extras := core.RecallExtras{Type: call.Args.String("recall_type")}
	var parts []string
	var notice string
	instructions, first := lib.instructions(), extras.Type == core.RecallWorkspace
	if call.Agent == "" {
		if notice, err = m.revise(ctx, call, instructions, first); err != nil {
			return core.Result{}, err
		}
		if notice != "" {
			parts = append(parts, notice, instructions)
		}
	}
	if first {
		facts := m.facts(call.Workspace, &extras)
		extras.RepoInstructions = instructions
		parts = append(parts, facts, extras.RepoInstructions)
		if listed := catalogue(lib.skills, func(s *skill) bool { return s.advertised }); listed != "" {
			parts = append(parts, "<skills>\nWhen one of these skills fits the task, read it with invoke_skill before you start.\n"+listed+"\n</skills>")
		}
	}
	message, room := fold(call.Args.String("query")), budget{left: knowledgeBudget}
	for _, s := range lib.skills {
		if trigger := s.trigger(message); trigger != "" {
			if s.userOnly && call.Agent == "" {
				m.briefing(call.Session).called.Store(s.name, true)
			} else if s.userOnly && m.calledUp(ctx, call.Session, s) != nil {
				continue // The model wrote the sub-agent's task.
			}
			if text, ok := room.fit(s); ok {
				extras.Knowledge = append(extras.Knowledge, core.Knowledge{Name: s.name, Trigger: trigger, Content: text})
				parts = append(parts, section("knowledge", fmt.Sprintf("name=%q trigger=%.80q", s.name, trigger), text))
			}
		}
	}
	parts = slices.DeleteFunc(append(parts, room.remark()), func(part string) bool { return part == "" })
	result := core.Result{Content: strings.Join(parts, "\n\n"), Extras: core.ObjectOf(extras)}
	if notice != "" { // The field marks a revision for the agent, so it is there even if empty.
		result.Extras = result.Extras.With("repo_instructions", instructions)
	}
	return result, nil
}

// facts fills in what is known of the workspace, and returns it as text.
func (m *memory) facts(workspace string, extras *core.RecallExtras) string {
	extras.Date, extras.WorkingDir = time.Now().Format(time.DateOnly), workspace
	lines := []string{"Date: " + extras.Date}
	if root, err := os.OpenRoot(workspace); err == nil {
		defer root.Close()
		lines = append(lines, "Working directory: "+workspace)
		if _, err := root.Lstat(".git"); err == nil {
			extras.RepoName, extras.RepoDirectory = filepath.Base(workspace), workspace
			lines = append(lines, "Git repository: "+extras.RepoName)
			head, _ := readText(root, ".git/HEAD")
			if branch, ok := strings.CutPrefix(oneLine(head), "ref: refs/heads/"); ok && len(branch) <= maxName && branch != ".invalid" {
				extras.RepoBranch = branch
				lines = append(lines, "Branch: "+branch)
			}
		}
	}
	if len(m.Secrets) > 0 {
		extras.Secrets = map[string]string{}
		for _, name := range m.Secrets {
			extras.Secrets[name] = "an environment variable of commands"
		}
		lines = append(lines, "Commands have secrets in these variables; use them by name, as their values are hidden from you: "+strings.Join(m.Secrets, ", "))
	}
	return "<workspace>\n" + strings.Join(lines, "\n") + "\n</workspace>"
}

// instructions returns the skills that always apply. Copies of one text count once.
func (lib *library) instructions() string {
	var parts []string
	room, seen := budget{left: instructionBudget}, map[string]bool{}
	for _, s := range lib.skills {
		if s.always && !seen[s.body] {
			seen[s.body] = true
			if text, ok := room.fit(s); ok {
				parts = append(parts, section("instructions", fmt.Sprintf("name=%q", s.name), text))
			}
		}
	}
	return strings.TrimSpace(strings.Join(append(parts, room.remark()), "\n\n"))
}

// section wraps text in a tag that the text cannot close.
func section(tag, attributes, text string) string {
	return fmt.Sprintf("<%s %s>\n%s\n</%[1]s>", tag, attributes, strings.ReplaceAll(text, "</"+tag, `<\/`+tag))
}

// budget shares a number of bytes among skills, in order.
type budget struct {
	left    int
	skipped []string
}

// fit returns as much of a skill's text as there is room for.
func (b *budget) fit(s *skill) (text string, ok bool) {
	room := b.left - sectionCost
	if room < min(len(s.body), 1000) {
		b.skipped = append(b.skipped, s.name)
		return "", false
	}
	text = page(s.body, 0, room)
	b.left = room - len(text)
	if s.folder != "" {
		text += "\n\n" + s.whereabouts()
	}
	return text, true
}

// remark names what had no room, if anything.
func (b *budget) remark() string {
	if len(b.skipped) == 0 {
		return ""
	}
	return fmt.Sprintf("%d more apply but do not fit here; read them with invoke_skill: %.2000s", len(b.skipped), strings.Join(b.skipped, ", "))
}

// page returns up to size bytes of text from an offset, and says how to get the rest.
func page(text string, offset, size int) string {
	end := offset + size
	if end >= len(text) {
		return text[offset:]
	}
	for end > offset && !utf8.RuneStart(text[end]) {
		end--
	}
	return fmt.Sprintf("%s\n[%d more bytes: call invoke_skill with this name and offset %d]", text[offset:end], len(text)-end, end)
}

// catalogue lists the skills that match. If they are many, it shortens their
// descriptions, then gives only names, and then counts the rest.
func catalogue(skills []*skill, match func(*skill) bool) string {
	skills = slices.DeleteFunc(slices.Clone(skills), func(s *skill) bool { return !match(s) })
	var lines []string
	for _, width := range []int{maxDescription, 250, 80, 0} {
		lines = lines[:0]
		size := 0
		for _, s := range skills {
			line := strings.TrimSuffix(fmt.Sprintf("- %s: %.*s", s.name, width, s.description), ": ")
			if size += len(line) + 1; size > catalogueBudget {
				break
			}
			lines = append(lines, line)
		}
		if len(lines) == len(skills) && width > 0 {
			return strings.Join(lines, "\n")
		}
	}
	return strings.Join(lines, "\n") + fmt.Sprintf("\nThese are %d of %d skills. To see descriptions, call invoke_skill with words in \"search\".", len(lines), len(skills))
}

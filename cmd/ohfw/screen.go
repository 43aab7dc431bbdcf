package main

import (
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"charm.land/bubbles/v2/textarea"
	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
)

type (
	redraw struct{}
	spin   struct{}
)

// screen draws a console. Only the program's goroutine uses it.
type screen struct {
	*console
	input    textarea.Model
	spinning bool
	frame    int
	history  []string
	pastes   []string // labels, each followed by the text that it stands for
	recalled int      // how far back in history the input is
	begun    int      // the question that was open when the input was last empty
}

func (s *screen) Init() tea.Cmd { return nil }

func (s *screen) Update(msg tea.Msg) (_ tea.Model, cmd tea.Cmd) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.input.Length() == 0 {
		s.begun = s.question
	}
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		if msg.Width > 0 {
			s.width = msg.Width
			s.input.SetWidth(msg.Width)
		}
	case spin:
		s.spinning, s.frame = false, s.frame+1
	case tea.KeyPressMsg:
		cmd = s.press(msg)
	case tea.PasteMsg:
		s.paste(msg.Content)
	}
	if s.busy && !s.spinning {
		s.spinning = true
		cmd = tea.Batch(cmd, tea.Tick(100*time.Millisecond, func(time.Time) tea.Msg { return spin{} }))
	}
	s.input.Placeholder = s.hint
	return s, cmd
}

// maxShown is how much pasted text the input box takes. It would cut far more.
const maxShown = 5000

// paste inserts text. The input box changes tabs and other special characters, so
// text with those, or too much of it, is kept aside under a label.
func (s *screen) paste(text string) {
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text) // Terminals send line ends as CR.
	special := func(r rune) bool { return r != '\n' && unicode.IsControl(r) || r == unicode.ReplacementChar }
	if s.input.Length()+len(text) > maxShown || strings.ContainsFunc(text, special) {
		label := fmt.Sprintf("[paste %d: %d characters]", len(s.pastes)/2+1, utf8.RuneCountInString(text))
		s.pastes, text = append(s.pastes, label, text), label
	}
	s.input.InsertString(text)
}

func (s *screen) press(msg tea.KeyPressMsg) (cmd tea.Cmd) {
	text, name := s.input.Value(), msg.String()
	switch {
	case name == "enter" || name == "ctrl+j": // Text typed ahead ends in the latter.
		if strings.TrimSpace(text) != "" && s.send(entry{text: strings.NewReplacer(s.pastes...).Replace(text), question: s.begun}) {
			s.history, s.recalled = append(s.history, text), 0
			s.input.Reset()
		}
	case name == "ctrl+c" && text != "" && !s.busy:
		s.input.Reset()
	case name == "ctrl+c":
		s.send(entry{interrupt: true})
	case name == "ctrl+d" && text == "":
		s.send(entry{text: "/exit"})
	case name == "ctrl+z":
		return tea.Suspend
	case name == "up" && (text == "" || s.recalled > 0) && s.recalled < len(s.history):
		s.recalled++
		s.input.SetValue(s.history[len(s.history)-s.recalled])
	case name == "down" && s.recalled > 0:
		s.recalled--
		s.input.SetValue(append(s.history, "")[len(s.history)-s.recalled])
	default:
		s.recalled = 0
		s.input, cmd = s.input.Update(msg)
	}
	return cmd
}

func (s *screen) send(e entry) bool {
	select {
	case s.keys <- e:
		return true
	default:
		return false
	}
}

func (s *screen) View() tea.View {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing {
		return tea.NewView("")
	}
	var lines []string
	if s.partial != "" {
		lines = append(lines, s.partial)
	}
	status := s.usage
	if s.question != 0 && s.input.Length() > 0 { // The text hides the hint.
		if status = hintApproval; s.begun != s.question {
			status = hintDraft
		}
	}
	if s.busy {
		if tail := strings.Split(strings.TrimRight(s.tail, "\r\n"), "\n"); s.tail != "" {
			for _, line := range tail[max(len(tail)-3, 0):] {
				line = strings.TrimRight(line, "\r") // A progress bar redraws its line after a CR.
				lines = append(lines, faint.Render(ansi.Truncate("  "+displayLine(line[strings.LastIndexByte(line, '\r')+1:], 400), s.width-1, "…")))
			}
		}
		const frames = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
		rest := strings.TrimSuffix(fmt.Sprintf(" %ds · %s", int(time.Since(s.since).Seconds()), s.usage), " · ")
		status = string([]rune(frames)[s.frame%10]) + " " + ansi.Truncate(s.activity, max(s.width-ansi.StringWidth(rest)-4, 16), "…") + rest
	}
	lines = append(lines, "", faint.Render(ansi.Truncate(status, s.width-1, "…")))
	view := tea.NewView(strings.Join(lines, "\n") + "\n" + s.input.View())
	if view.Cursor = s.input.Cursor(); view.Cursor != nil {
		view.Cursor.Y += len(lines)
	}
	return view
}

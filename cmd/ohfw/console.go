package main

import (
	"os"
	"strings"
	"sync"
	"time"

	"charm.land/bubbles/v2/key"
	"charm.land/bubbles/v2/textarea"
	tea "charm.land/bubbletea/v2"
	"charm.land/lipgloss/v2"
	"golang.org/x/term"
)

// console keeps a status line and an input box below a terminal's scrolling
// output. Methods that only report do nothing on a nil console.
type console struct {
	program *tea.Program
	// keys carries what the user enters. It is closed when the console ends.
	keys chan entry
	done chan struct{}

	writing sync.Mutex // keeps lines in order

	mu       sync.Mutex
	width    int
	partial  string // the line that is being written
	tail     string // the end of the running action's output
	busy     bool
	hint     string
	asked    int // how many questions there have been
	question int // the number of the one that is open, or 0
	activity string
	action   int64
	since    time.Time
	usage    string
	closing  bool
}

// entry is a line from the user, or Ctrl-C.
type entry struct {
	text      string
	interrupt bool
	question  int // that was open when the user began the text
}

func openConsole() *console {
	c := &console{keys: make(chan entry, 64), done: make(chan struct{}), width: 80}
	height := 24
	if w, h, err := term.GetSize(int(os.Stdout.Fd())); err == nil && w > 0 {
		c.width, height = w, h
	}
	input := textarea.New()
	input.ShowLineNumbers, input.DynamicHeight, input.MaxHeight, input.MaxContentHeight = false, true, 8, 1<<20
	input.SetPromptFunc(2, func(info textarea.PromptInfo) string {
		return map[bool]string{true: "› ", false: "  "}[info.LineNumber == 0]
	})
	input.KeyMap.InsertNewline = key.NewBinding(key.WithKeys("alt+enter", "shift+enter"))
	input.SetStyles(textarea.Styles{Focused: textarea.StyleState{Placeholder: faint}})
	input.SetVirtualCursor(false)
	input.SetWidth(c.width)
	input.SetHeight(1)
	input.Focus()
	c.program = tea.NewProgram(&screen{console: c, input: input}, tea.WithoutSignalHandler(), tea.WithFPS(30), tea.WithWindowSize(c.width, height))
	go func() {
		_, _ = c.program.Run() // A terminal that fails ends the input, as Ctrl-D does.
		close(c.keys)
		close(c.done)
	}()
	return c
}

// close gives the terminal back. Later writes go straight to stdout.
func (c *console) close() {
	c.update(func() { c.closing = true })
	c.program.Quit()
	<-c.done
	_, _ = c.Write(nil)
}

// Write prints whole lines above the status line, and shows the rest in place.
func (c *console) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.mu.Lock()
	text := c.partial + strings.ReplaceAll(string(p), "\t", "    ")
	select {
	case <-c.done:
		c.partial = ""
		c.mu.Unlock()
		_, err := os.Stdout.WriteString(text)
		return len(p), err
	default:
	}
	// Wrapping drops a space at the end, which the next piece of text may need.
	trimmed := strings.TrimRight(text, " ")
	lines := strings.Split(lipgloss.Wrap(trimmed, max(c.width-1, 10), "")+text[len(trimmed):], "\n")
	c.partial = lines[len(lines)-1]
	c.mu.Unlock()
	for _, line := range lines[:len(lines)-1] {
		c.program.Send(tea.Println(line + " ")())
	}
	c.program.Send(redraw{})
	return len(p), nil
}

func (c *console) update(change func()) {
	if c != nil {
		c.mu.Lock()
		change()
		c.mu.Unlock()
		c.program.Send(redraw{})
	}
}

// expect sets whether the agent is at work, and what the input box asks for.
func (c *console) expect(busy bool, hint string) {
	c.update(func() {
		if busy && !c.busy {
			c.since = time.Now()
		}
		c.busy, c.hint = busy, hint
	})
}

// ask opens a request for approval.
func (c *console) ask() {
	c.update(func() {
		c.asked++
		c.question, c.busy, c.hint = c.asked, false, hintApproval
	})
}

// report says what the agent is doing. The clock restarts when action changes.
func (c *console) report(activity string, action int64, usage string) {
	c.update(func() {
		if action != c.action {
			c.since = time.Now()
		}
		c.activity, c.action, c.usage = activity, action, usage
	})
}

// output adds to the running action's output. The spinner's next turn shows it.
func (c *console) output(text string) {
	if c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.tail += text[max(len(text)-4096, 0):]
		c.tail = c.tail[max(len(c.tail)-4096, 0):]
	}
}

func (c *console) clearOutput() { c.update(func() { c.tail = "" }) }

package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/textfile"
)

// stdinPatience is how long a run waits for stdin before it says so. Programs
// often leave a child's stdin open, and never write to it.
const stdinPatience = 3 * time.Second

// pipedText is all of stdin, read in the background.
type pipedText struct {
	begun context.Context // ends at the first byte, or at the end if there is none
	ended chan struct{}

	// Set before ended is closed.
	text string
	err  error
}

func readStdin() *pipedText {
	begun, begin := context.WithCancel(context.Background())
	p := &pipedText{begun: begun, ended: make(chan struct{})}
	go func() {
		defer close(p.ended)
		in := bufio.NewReader(os.Stdin)
		_, err := in.Peek(1)
		begin()
		if err != nil { // It is empty, or unreadable, as nohup leaves it.
			return
		}
		text, err := io.ReadAll(io.LimitReader(textfile.NewReader(in), core.MaxEventSize+1))
		switch {
		case err != nil:
			p.err = fmt.Errorf("cannot read stdin: %w", err)
		case len(text) > core.MaxEventSize:
			p.err = usagef("stdin is over the limit of 16 MiB; save it in the workspace, and name that file in the task")
		case strings.TrimSpace(string(text)) != "":
			p.text = string(text)
		}
	}()
	return p
}

// beginsSoon reports whether stdin gives a byte, or ends, within stdinPatience.
func (p *pipedText) beginsSoon(ctx context.Context) bool {
	select {
	case <-p.begun.Done():
		return true
	case <-time.After(stdinPatience):
	case <-ctx.Done():
	}
	return false
}

// all waits for the end of stdin. Blank text counts as none.
func (p *pipedText) all(ctx context.Context) (string, error) {
	slow := time.After(stdinPatience)
	for {
		select {
		case <-p.ended:
			return p.text, p.err
		case <-slow:
			fmt.Fprintln(os.Stderr, "ohfw: waiting for the end of stdin")
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

// readTask makes the task from the command's words and from stdin. A last word "-"
// promises text on stdin. Without that, the run does not wait long for it to begin.
func (r *run) readTask(ctx context.Context, words []string) error {
	promised := len(words) > 0 && words[len(words)-1] == "-"
	if promised {
		words = words[:len(words)-1]
	}
	r.task = strings.Join(words, " ")
	if len(words) > 0 && strings.TrimSpace(r.task) == "" {
		return usagef("the task is empty")
	}
	onlyDecides := r.task == "" && (r.approve || r.reject)
	if !promised && (onlyDecides || isTerminal(os.Stdin) || isStdin(r.configFile)) {
		return nil
	}
	stdin := readStdin()
	if !promised && !stdin.beginsSoon(ctx) {
		r.late = stdin
		return ctx.Err()
	}
	text, err := stdin.all(ctx)
	switch {
	case err != nil:
		return err
	case r.task == "" && text == "" && promised:
		return usagef("the task is empty")
	case r.task == "":
		r.task = text
	case text != "":
		r.task += "\n\n" + quoteStdin(text)
	}
	return nil
}

func isStdin(path string) bool {
	named, _ := os.Stat(path)
	stdin, _ := os.Stdin.Stat()
	return os.SameFile(named, stdin)
}

func quoteStdin(text string) string {
	return "<stdin>\n" + strings.TrimSuffix(text, "\n") + "\n</stdin>"
}

// sendLate gives the agent the text of a stdin that was silent at the start, if that
// begins before the session rests.
func (r *run) sendLate(ctx context.Context) error {
	if r.late.begun.Err() == nil {
		fmt.Fprintln(os.Stderr, "ohfw: stdin is silent, so the agent starts without it. Text that comes while it works is sent as a message.")
	}
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.late.begun, cancel)()
	_, _ = r.session.Wait(waiting) // The run's last wait reports a fault.
	if r.late.begun.Err() == nil {
		return nil
	}
	text, err := r.late.all(ctx)
	if err != nil {
		return err
	}
	if text != "" {
		if r.outcome(r.session.Status()) != nil { // A message would take the agent past a limit.
			return nil
		}
		if _, err := r.session.Send(quoteStdin(text)); err != nil {
			return err
		}
	}
	r.late = nil
	return nil
}

// sayUnsent tells the user that the run has ended without stdin.
func (r *run) sayUnsent() {
	if r.late != nil {
		fmt.Fprintln(os.Stderr, `ohfw: the run ended before stdin was sent. To wait for it, end the command with "-". If there is no input, add </dev/null.`)
	}
}

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/plain"
)

const (
	hintIdle     = "Type a message. Alt-Enter starts a new line, /help lists commands, Ctrl-D leaves."
	hintBusy     = "Type to steer the agent. Ctrl-C interrupts it."
	hintApproval = "Approve? y, n, or say why not."
	hintDraft    = "Enter sends this message, and Ctrl-C clears it. Then answer: " + hintApproval
	commandHelp  = `/pause   stop after the running action
/resume  go on after a pause, an error or a limit
/stop    cancel everything, held actions included
/exit    leave; the session can be resumed
`
)

// commands are what obey does not send as a message.
var commands = []string{"/pause", "/resume", "/stop", "/help"}

var errInterrupted = &exitError{exitInterrupted, context.Canceled}

// converse runs the agent on a terminal, where the user can steer it at any
// time. With a task it ends when that does; otherwise, when the user leaves.
func (r *run) converse(ctx context.Context) error {
	once, working := r.task != "" || r.approve || r.reject, true
	r.conversation = !once
	if cause := r.session.Status().Cause; !once && r.outcome(r.session.Status()) != nil && cause != agent.CauseRejected {
		fmt.Fprintf(r.console, "This session's agent is %s. Type /resume, or a message.\n", r.session.Status().State)
	}
	for fresh := !once; ; fresh = false {
		input, status, err := r.await(ctx, working)
		switch {
		case err != nil:
			return err
		case status != nil && len(r.session.Held()) > 0:
			err = r.seekApproval(ctx)
		case status != nil && r.task != "": // What was left open is done.
			_, err = r.session.Send(r.task)
			r.task = ""
		case status != nil:
			working = false
			outcome := r.outcome(*status)
			if once && status.Cause != agent.CauseReplied && status.Cause != agent.CausePaused {
				return outcome
			}
			if outcome != nil && !fresh {
				r.explain(*status)
			}
		case input.interrupt && (once || !working):
			return errInterrupted
		case input.interrupt:
			err = r.session.Interrupt()
		case strings.TrimSpace(input.text) == "/exit":
			if working {
				return errInterrupted
			}
			return nil
		default:
			working, err = true, r.obey(r.console, input.text)
		}
		if err != nil {
			return err
		}
	}
}

// await returns the user's next entry or, if the session is working, its status
// when it comes to rest, whichever is first.
func (r *run) await(ctx context.Context, working bool) (entry, *agent.Status, error) {
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	var status agent.Status
	rested := make(chan error, 1)
	if working {
		r.console.expect(true, hintBusy)
		go func() {
			var err error
			status, err = r.session.Wait(waiting)
			rested <- err
		}()
	} else {
		r.console.expect(false, hintIdle)
	}
	select {
	case err := <-rested:
		r.display.catchUp()
		return entry{}, &status, err
	case input, open := <-r.console.keys:
		if !open {
			return input, nil, errInterrupted
		}
		return input, nil, nil
	case <-ctx.Done():
		return entry{}, nil, ctx.Err()
	}
}

func (r *run) obey(c *console, text string) (err error) {
	switch strings.TrimSpace(text) {
	case "/pause":
		return r.session.Pause()
	case "/resume":
		return r.session.Resume()
	case "/stop":
		return r.session.Stop()
	case "/help":
		_, err = fmt.Fprint(c, "\n"+commandHelp)
	default:
		_, err = r.session.Send(text)
		if errors.Is(err, core.ErrTooLarge) || errors.Is(err, ohfw.ErrUnguarded) {
			_, err = fmt.Fprintf(c, "\n%s\n", warning("! The message was not sent: "+err.Error()))
		}
	}
	return err
}

// explain says why the agent came to rest before it was done.
func (r *run) explain(status agent.Status) {
	text := fmt.Sprintf("The agent is %s.", status.State)
	if status.Reason != "" {
		text = plain.Text(status.Reason)
	}
	if status.Cause != agent.CauseRejected {
		fmt.Fprintf(r.console, "\n%s\nType /resume to go on, or a message.\n", warning("! "+text))
	}
}

func warning(text string) string {
	if wantsColour(os.Stdout) {
		return warningStyle.Render(text)
	}
	return text
}

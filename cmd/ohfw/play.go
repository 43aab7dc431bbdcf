package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
)

// player is a script in progress.
type player struct {
	*run
	unsupported int
	prompted    bool        // it gave the agent a message
	running     *core.Event // the command that the shell was still running at its last answer
	fault       error       // the first that did not stop it
}

// play runs the script's actions, each after the last is answered.
func (r *run) play(ctx context.Context) error {
	p, done := &player{run: r}, make(chan error, 1)
	go func() { done <- p.all(ctx) }() // Reading stdin cannot be cancelled, so this may outlive the session.
	for {
		select {
		case err := <-done:
			status, restErr := r.rest(ctx) // Plugins may have published actions.
			if steered := status.Cause == agent.CausePaused || status.Cause == agent.CauseStopped; p.prompted && !steered && restErr == nil {
				restErr = r.outcome(status)
			}
			return cmp.Or(err, restErr)
		case <-r.display.asked:
			if err := r.seekApproval(ctx); err != nil {
				return fmt.Errorf("%w\nThe rest of the script was not played", err)
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (p *player) all(ctx context.Context) error {
	for action, err := range p.script {
		if err == nil && isCommand(action) && action.Args.Get("reset") != "true" {
			err = p.awaitCommand(ctx)
		}
		if err == nil {
			err = p.one(ctx, action)
		}
		if err != nil {
			return err
		}
	}
	if err := p.awaitCommand(ctx); err != nil {
		return err
	}
	if p.running != nil {
		p.log.Warn("the script has ended, which ends a command that was still running", "action", p.running.ID)
	}
	if p.unsupported > 0 {
		return fmt.Errorf("%d of the script's actions had no handler; 'ohfw actions' lists the kinds", p.unsupported)
	}
	return p.fault
}

// one plays an action. An error observation is no error.
func (p *player) one(ctx context.Context, action core.Event) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	answer, err := p.session.DoEvent(context.Background(), action) // ctx would cancel a held action.
	switch {
	case errors.Is(err, core.ErrUnsupported):
		p.unsupported++
	case err != nil && answer.Err() == nil:
		return err
	case action.Source == core.SourceUser && !action.NeedsAnswer():
		p.prompted = p.prompted || action.Action == core.KindMessage
		_, err = p.session.Wait(ctx)
		return err
	case answer.Observation == core.KindRun && action.Args.Get("is_static") != "true":
		if p.running = nil; answer.LeftRunning() {
			action.ID, p.running = answer.Cause.ID, &action
		}
	}
	return nil
}

// isCommand reports whether the action starts a command in the persistent shell.
func isCommand(action core.Event) bool {
	var args core.RunArgs
	return action.Action == core.KindRun && action.Args.Decode(&args) == nil &&
		strings.TrimSpace(args.Command) != "" && !bool(args.IsInput) && !args.IsStatic
}

// awaitCommand waits for a command that was answered early, as a model would, unless
// the script set the time itself.
func (p *player) awaitCommand(ctx context.Context) error {
	slow := p.running
	if slow == nil || slow.Timeout > 0 || slow.Args.Get("timeout") != "" || !isCommand(*slow) {
		return nil
	}
	p.running = nil // unless the answer says otherwise
	err := p.one(ctx, core.NewAction(slow.Source, core.KindRun, core.RunArgs{Blocking: true}))
	if p.running != nil && p.fault == nil {
		p.fault = fmt.Errorf("the command of action %d did not end in time; give it a longer timeout", slow.ID)
	}
	return err
}

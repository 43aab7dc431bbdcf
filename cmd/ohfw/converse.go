package main

import (
	"context"

	"github.com/ohfw/ohfw/internal/plain"
)

func (r *run) converse(context.Context) error { return usagef("give a task") }

// seekApproval has the user decide the oldest held action, or ends the run if there is no user.
func (r *run) seekApproval(context.Context) error {
	held := r.session.Held()
	if len(held) == 0 {
		return nil
	}
	return exitf(exitApproval, "action %d awaits approval: %s %s\n%s\nDecide with: ohfw run --session %s --approve (or --reject)",
		held[0].Action, held[0].Kind, plain.Line(string(held[0].Args), 2000), held[0].Reason, r.session.ID())
}

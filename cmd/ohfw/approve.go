package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/plain"
)

// seekApproval has the user decide the oldest held action, or ends the run if there is no user.
func (r *run) seekApproval(ctx context.Context) error {
	held := r.session.Held()
	if len(held) == 0 {
		return nil
	}
	waiting := exitf(exitApproval, "action %d awaits approval: %s %s\n%s%s",
		held[0].Action, held[0].Kind, string(held[0].Args), held[0].Reason, r.again(" --approve (or --reject)"))
	if !r.interactive() {
		return waiting
	}
	r.display.catchUp()
	switch answer := r.ask(ctx, question(held[0])); strings.ToLower(answer) {
	case "y", "yes":
		return r.session.Decide(held[0].Action, true, "")
	case "n", "no":
		return r.session.Decide(held[0].Action, false, "")
	case "/stop":
		return r.session.Stop()
	case "", "/exit":
		return waiting
	default:
		return r.session.Decide(held[0].Action, false, answer)
	}
}

// ask returns the user's answer to a request for approval, or "" if they leave.
func (r *run) ask(ctx context.Context, question string) string {
	c := r.console
	if c == nil {
		c = openConsole()
		defer c.close()
	}
	for len(c.keys) > 0 { // What was entered before the question is no answer to it.
		if input := <-c.keys; input.interrupt || input.text == "/exit" || r.obey(input.text) != nil {
			return ""
		}
	}
	fmt.Fprint(c, question)
	c.expect(false, hintApproval)
	select {
	case input := <-c.keys:
		return strings.TrimSpace(input.text)
	case <-ctx.Done():
		return ""
	}
}

// question shows all that an approval would cover, with nothing left out.
func question(held ohfw.Approval) string {
	var b strings.Builder
	b.WriteString(warning("? "+plain.Line(held.Kind+" needs your approval: "+held.Reason, core.MaxEventSize)) + "\n")
	for name, value := range held.Args.All() {
		_ = json.Unmarshal([]byte(value), &value) // Anything but a string stays JSON.
		fmt.Fprintf(&b, "  %s: %s\n", plain.Line(name, len(name)), strings.ReplaceAll(plain.Text(value), "\n", "\n  │ "))
	}
	return b.String()
}

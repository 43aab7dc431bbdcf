package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

// seekApproval has the user decide the oldest held action, or ends the run if there is no user.
// Commands, and messages that were begun before the question, are no answer to it.
func (r *run) seekApproval(ctx context.Context) error {
	held := r.session.Held()
	if len(held) == 0 {
		return nil
	}
	waiting := exitf(exitApproval, "action %d awaits approval: %s %s\n%s%s",
		held[0].Action, held[0].Kind, string(held[0].Args), held[0].Reason, r.again(" --approve (or --reject)"))
	if held[0].Kind == core.KindNetworkAccess { // The question ends with this run's processes.
		waiting = exitf(exitApproval, "%s, and that was not answered%s", held[0].Reason, r.again(""))
	}
	if !r.interactive() {
		return waiting
	}
	r.display.catchUp()
	r.console.ask()
	defer r.console.update(func() { r.console.question = 0 })
	for action := held[0].Action; len(held) > 0 && held[0].Action == action; held = r.session.Held() {
		c := r.console
		if c == nil {
			c = openConsole()
			c.ask()
		}
		fmt.Fprint(c, question(held[0]))
		var input entry
		select {
		case input = <-c.keys:
		case <-ctx.Done():
		}
		if c != r.console { // A script's timeline prints straight to the terminal.
			c.close()
		}
		switch answer := strings.TrimSpace(input.text); {
		case input.interrupt && r.conversation:
			return r.session.Stop()
		case answer == "", answer == "/exit":
			return waiting
		case input.question == c.asked && !slices.Contains(commands, answer):
			return r.decide(held[0], answer)
		}
		if err := r.obey(c, input.text); err != nil {
			return err
		}
		r.display.catchUp()
	}
	return nil
}

func (r *run) decide(held ohfw.Approval, answer string) error {
	switch word := strings.ToLower(answer); {
	case word == "y" || word == "yes":
		return r.session.Decide(held.Action, true, "")
	case word == "n" || word == "no":
		return r.session.Decide(held.Action, false, "")
	case (word == "a" || word == "always") && held.Kind == core.KindNetworkAccess:
		return r.session.Decide(held.Action, true, core.RemarkAlways)
	}
	return r.session.Decide(held.Action, false, answer)
}

// question shows all that an approval would cover, with nothing left out.
func question(held ohfw.Approval) string {
	var b strings.Builder
	b.WriteString(warning("? "+plain.Line(held.Kind+" needs your approval: "+held.Reason, core.MaxEventSize)) + "\n")
	for name, value := range held.Args.All() {
		_ = json.Unmarshal([]byte(value), &value) // Anything but a string stays JSON.
		fmt.Fprintf(&b, "  %s: %s\n", plain.Line(name, len(name)), strings.ReplaceAll(plain.Text(value), "\n", "\n  │ "))
	}
	if held.Kind == core.KindNetworkAccess && held.Args.String("host") != sandbox.WholeNetwork {
		b.WriteString("  y allows it for this session, and a allows it always.\n")
	}
	return b.String()
}

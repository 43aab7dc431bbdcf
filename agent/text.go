package agent

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/llm"
)

// maxMisfires is how many replies in a row may be empty, or lose their call, and be asked for again.
const maxMisfires = 2

// What the model is told of such a reply.
const (
	emptyReply = "Your reply was empty. Go on with the task, or if it is done, say so."
	lostCall   = "Nothing ran: your tool call did not arrive as one. Make the call again through the tool-calling interface, with valid JSON arguments, and not as text. If you meant no call, reply without writing one."
)

// recordText returns the events that log a reply without calls.
func (t *turn) recordText(reply *llm.Reply, more core.Object) ([]core.Event, error) {
	silent := strings.TrimSpace(reply.Text) == ""
	var correction core.Event
	lost := reply.CheckCalls(t.request.Tools)
	switch {
	case reply.Truncated:
		correction = core.Failure(core.Errorf(core.ErrTooLarge, cutText))
	case lost != nil && t.misfires >= maxMisfires:
		text := plain.Line(strings.Join(strings.Fields(t.c.hide(reply.Text)), " "), 200)
		return nil, fmt.Errorf("%w (it was asked %d times; its last reply was: %s)", lost, maxMisfires+1, cmp.Or(text, "empty"))
	case silent && t.misfires >= maxMisfires:
		return nil, errNoReply
	case lost != nil:
		correction = misfire(lostCall)
	case silent:
		correction = misfire(emptyReply)
	}

	var events []core.Event
	corrected := correction.Observation != ""
	if !silent {
		args := core.MessageArgs{Content: reply.Text, WaitForResponse: !corrected}
		events = append(events, t.run.action(core.KindMessage, core.ObjectOf(args), t.prompt))
	}
	if corrected {
		events = append(events, correction)
	}
	events[0].More = more
	return events, nil
}

// misfire returns the error observation that asks the model to reply again.
func misfire(text string) core.Event {
	return core.NewObservation(core.KindError, text, core.Object("").With("error_id", llm.ErrBadReply))
}

func isMisfire(e *core.Event) bool {
	return e.Observation == core.KindError && e.Extras.String("error_id") == string(llm.ErrBadReply)
}

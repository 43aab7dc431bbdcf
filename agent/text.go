package agent

import (
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
)

// recordText returns the events that log a reply without calls.
func (t *turn) recordText(reply *llm.Reply, more core.Object) ([]core.Event, error) {
	var events []core.Event
	if strings.TrimSpace(reply.Text) != "" {
		args := core.MessageArgs{Content: reply.Text, WaitForResponse: !reply.Truncated}
		events = append(events, t.run.action(core.KindMessage, core.ObjectOf(args), t.prompt))
	}
	if reply.Truncated {
		events = append(events, core.Failure(core.Errorf(core.ErrTooLarge, cutText)))
	}
	if len(events) == 0 {
		return nil, errNoReply
	}
	events[0].More = more
	return events, nil
}

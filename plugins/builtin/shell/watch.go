package shell

import (
	"context"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/builtin/internal/kit"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// watch ends a command when the user stops the session. It covers the time between
// actions, as a stop cancels an action that is open. The functions here need the turn.
type watch struct {
	from   int64 // the action that left the command running
	cancel context.CancelFunc
}

// startWatch starts a watch if a command is left running.
func (s *shell) startWatch(from int64) {
	if s.static || s.bash == nil || !s.bash.running() {
		return
	}
	ctx, cancel := context.WithCancel(s.ended)
	if s.watch = (&watch{from, cancel}); s.config.Follow == nil {
		return
	}
	go func() {
		for e, err := range s.config.Follow(ctx, s.session, from) {
			if err != nil || e.Requested() != core.StateStopped {
				continue
			}
			select {
			case s.turn <- struct{}{}:
				if ctx.Err() == nil {
					s.halt()
				}
				<-s.turn
			case <-ctx.Done():
			}
			return
		}
	}()
}

// endWatch hands the command to an action, after any stop that the watch has yet to see.
func (s *shell) endWatch(call *sdk.Call) {
	if s.watch == nil {
		return
	}
	defer s.cancelWatch()
	for e := range kit.History(call, s.watch.from, core.KindChangeAgentState) {
		if e.Requested() == core.StateStopped {
			s.halt()
			return
		}
	}
}

func (s *shell) cancelWatch() {
	if s.watch != nil {
		s.watch.cancel()
		s.watch = nil
	}
}

// halt ends the command. The next action reports its output and exit code.
func (s *shell) halt() {
	s.cancelWatch()
	if !s.bash.finished() {
		s.bash.stop()
		s.remark = kit.Lines(s.remark, "[The user stopped the session, which ended the command that was running.]")
	}
}

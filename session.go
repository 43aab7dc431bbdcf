package ohfw

import (
	"context"
	"errors"
	"iter"
	"sync"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

// Session is one open log with its dispatcher and agent. It is safe for concurrent use.
type Session struct {
	host       *Host
	stream     *stream.Stream
	workspace  string
	dispatcher *registry.Dispatcher
	controller *agent.Controller // nil without the agent_controller subscriber
	approvals  *stream.Subscription

	guarding sync.Mutex // held from a look at the safeguards until the change is appended
	unlogged []string   // see stream.UnloggedSafeguards

	allowing sync.Mutex // held while the stored hosts are changed

	closing  sync.Once
	closeErr error
}

// ID returns the session's id.
func (s *Session) ID() string { return s.stream.Session() }

// Workspace returns the absolute path of the folder in which actions run.
func (s *Session) Workspace() string { return s.workspace }

// Stream returns the session's log, for filters, progress and subscribers' status.
func (s *Session) Stream() *stream.Stream { return s.stream }

// Do runs one action for the user and returns its answer. args is a
// [core.Object], nil, or a value that encodes as a JSON object. A failure comes
// both as the observation and as an error; test it with [errors.Is] and the ids
// in package core. If ctx ends first, the action is cancelled.
func (s *Session) Do(ctx context.Context, kind string, args any) (core.Event, error) {
	return s.DoEvent(ctx, core.NewAction(core.SourceUser, kind, args))
}

// DoEvent is like [Session.Do], for an action with its own source or timeout.
func (s *Session) DoEvent(ctx context.Context, action core.Event) (core.Event, error) {
	if err := s.admit(action); err != nil {
		return core.Event{}, err
	}
	return s.dispatcher.Do(ctx, action)
}

// Append durably adds an event and returns it as stored, without waiting for an answer.
func (s *Session) Append(e core.Event) (core.Event, error) {
	if err := s.admit(e); err != nil {
		return e, err
	}
	e, err := s.stream.Append(e)
	if err != nil {
		return e, err
	}
	return e, s.stream.Sync()
}

// Events yields the session's events from an id on, waiting for new ones until
// the session closes or ctx ends.
func (s *Session) Events(ctx context.Context, from int64) iter.Seq2[core.Event, error] {
	return s.stream.Follow(ctx, stream.Filter{From: from})
}

// Subscribe passes every event, from the first, to receive, on a goroutine of
// its own. The id must be unique in the session. Close waits for it to catch up.
func (s *Session) Subscribe(id string, receive core.SubscriberFunc) (*stream.Subscription, error) {
	return s.stream.Subscribe(stream.Subscriber{ID: id, To: receive})
}

// Send gives the agent a message from the user, also while it works.
func (s *Session) Send(text string) (core.Event, error) {
	if s.controller == nil {
		return core.Event{}, errors.New(`no agent would read the message; add "agent_controller" to [event_stream] subscribers`)
	}
	return s.Append(core.NewAction(core.SourceUser, core.KindMessage, core.MessageArgs{Content: text}))
}

// Run sends a task and waits until the agent is at rest; the status says why it
// is. If ctx ends first, the agent is interrupted and can be resumed.
func (s *Session) Run(ctx context.Context, task string) (agent.Status, error) {
	if _, err := s.Send(task); err != nil {
		return s.Status(), err
	}
	status, err := s.Wait(ctx)
	if err != nil && ctx.Err() != nil {
		err = errors.Join(err, s.Interrupt())
	}
	return status, err
}

// Wait returns once nothing more will happen without the user: the agent is at
// rest, and every action is answered or awaits approval. With [Config.Approve],
// it waits for approvals too. Plugins' subscribers that may publish actions get
// shutdown_timeout to catch up.
func (s *Session) Wait(ctx context.Context) (agent.Status, error) { return s.wait(ctx, s.controller) }

// Drain prepares for [Session.Close]. It leaves the agent paused for good, and then
// waits for the actions that are under way and those that plugins publish meanwhile.
func (s *Session) Drain(ctx context.Context) error {
	if s.controller != nil {
		s.controller.Close()
	}
	_, err := s.wait(ctx, nil)
	return err
}

func (s *Session) wait(ctx context.Context, controller *agent.Controller) (agent.Status, error) {
	for patient := true; ; {
		seen := s.stream.Len()
		if controller != nil {
			if status, err := controller.Wait(ctx); err != nil {
				return status, err
			}
		}
		err := s.dispatcher.Wait(ctx)
		if err == nil && s.approvals != nil {
			err = s.approvals.CatchUp(ctx)
		}
		if err == nil && patient {
			limited, cancel := s.host.shutdown(ctx)
			if patient = s.host.plugins.CatchUp(limited, s.ID()) == nil; !patient {
				err = ctx.Err()
			}
			cancel()
		}
		if err != nil || s.stream.Len() == seen {
			return s.Status(), err
		}
	}
}

// Status returns where the agent stands.
func (s *Session) Status() agent.Status {
	if s.controller == nil {
		return agent.Status{State: core.StateLoading}
	}
	return s.controller.Status()
}

// Pause ends the agent's model call, if any, and lets a running action finish.
func (s *Session) Pause() error { return s.request(core.StatePaused) }

// Resume lets an agent go on that was paused, stopped, interrupted or at a limit.
func (s *Session) Resume() error { return s.request(core.StateRunning) }

// Stop stops the agent and cancels every open action, held ones included.
func (s *Session) Stop() error { return s.request(core.StateStopped) }

// Interrupt pauses the agent and cancels the actions that run, as Ctrl-C does.
// Without [Config.Approve], a session that awaits approval is left waiting.
func (s *Session) Interrupt() (err error) {
	if s.approvals == nil && len(s.dispatcher.Held()) > 0 {
		return nil
	}
	if s.controller != nil {
		err = s.Pause()
	}
	s.dispatcher.Cancel(nil)
	return err
}

func (s *Session) request(state core.State) error {
	_, err := s.Append(core.NewAction(core.SourceUser, core.KindChangeAgentState, core.StateArgs{State: state}))
	return err
}

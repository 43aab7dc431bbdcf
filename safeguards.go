package ohfw

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

// ErrUnguarded is wrapped by the error for letting an agent go on with its task
// in a host that lacks a guard under which the task began. A new message from the
// user starts a task under the host's own guards.
var ErrUnguarded = errors.New("the agent's task began under safeguards that are missing now")

const safeguardsKey = "safeguards"

// safeguards names what holds an agent back in this host.
func (h *Host) safeguards() []string {
	names := slices.DeleteFunc(h.registry.Guards(), func(name string) bool { return name == h.sandbox.Guard().Name })
	if h.settings.Sandbox.Enabled {
		names = append(names, "the sandbox")
	}
	if h.sandbox.Offline() {
		names = append(names, "[sandbox] network = false")
	}
	return names
}

// recallSafeguards reads those of the session's current task.
func (s *Session) recallSafeguards(ctx context.Context) error {
	stored, err := s.host.store.Bucket(s.ID(), stream.SessionBucket).Get(ctx, safeguardsKey)
	if s.safeguards = string(stored); errors.Is(err, stream.ErrNotFound) {
		return nil
	}
	return err
}

// admit notes the safeguards when the user gives a task, and demands them when
// the user lets that task go on.
func (s *Session) admit(e core.Event) error {
	switch {
	case e.Source != core.SourceUser:
	case e.Action == core.KindMessage && s.controller != nil:
		return s.noteSafeguards()
	case e.Action == core.KindChangeAgentState:
		switch e.Requested() {
		case core.StateRunning, core.StateUserConfirmed, core.StateUserRejected:
			return s.demandSafeguards()
		}
	}
	return nil
}

func (s *Session) noteSafeguards() error {
	s.guarding.Lock()
	defer s.guarding.Unlock()
	now := strings.Join(s.host.safeguards(), "\n")
	if now == s.safeguards {
		return nil
	}
	err := s.host.store.Bucket(s.ID(), stream.SessionBucket).Put(s.stream.Context(), safeguardsKey, []byte(now))
	if err == nil {
		s.safeguards = now
	}
	return err
}

func (s *Session) demandSafeguards() error {
	s.guarding.Lock()
	defer s.guarding.Unlock()
	now := s.host.safeguards()
	missing := slices.DeleteFunc(strings.Split(s.safeguards, "\n"), func(name string) bool { return name == "" || slices.Contains(now, name) })
	if len(missing) > 0 {
		return fmt.Errorf("%w: %s. Use the same settings and plugins as before, or send a new message to go on without them", ErrUnguarded, strings.Join(missing, ", "))
	}
	return nil
}

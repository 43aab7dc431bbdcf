package ohfw

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/safeguard"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// ErrUnguarded is wrapped by the error for input to a session whose safeguards
// this host lacks. [Session.DropSafeguards] lets the session go on without them.
var ErrUnguarded = errors.New("the session has safeguards that are missing now")

// settledSafeguards names those that follow from the settings.
func (h *Host) settledSafeguards() []string {
	names := safeguard.Reached( // from the strictest down
		safeguard.Level{Name: safeguard.NetworkCut, On: h.sandbox.Offline()},
		safeguard.Level{Name: safeguard.NetworkClosed, On: h.settings.Sandbox.Enabled && h.settings.Sandbox.Network != true},
	)
	if h.settings.Sandbox.Enabled {
		names = append(names, safeguard.Sandbox)
	}
	if h.settings.Security.ConfirmationMode {
		names = append(names, safeguard.Confirmation)
	}
	return names
}

// safeguards names what holds an agent back in this host.
func (h *Host) safeguards() []string {
	names, guards := slices.Clip(h.settled), h.registry.Guards()
	if len(guards) == 0 {
		return names
	}
	for _, own := range append(h.builtinGuards(), sdk.Guard{Name: networkGuard}) { // The settings stand for these.
		if i := slices.Index(guards, own.Name); i >= 0 {
			guards = slices.Delete(guards, i, i+1)
		}
	}
	for _, name := range guards {
		names = append(names, safeguard.Guard(name))
	}
	return names
}

// Safeguards names what the session's agent has worked under, and the user has not
// dropped: the sandbox, limits on the network, confirmation_mode and each guard.
func (s *Session) Safeguards() []string {
	if names, logged := s.stream.Safeguards(); logged {
		return names
	}
	return slices.Clone(s.unlogged)
}

func (s *Session) missingSafeguards() []string {
	names := s.Safeguards()
	if len(names) == 0 {
		return nil
	}
	return without(names, s.host.safeguards())
}

// without removes from names those that are among others.
func without(names, others []string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(others, name) })
}

// CheckSafeguards fails with [ErrUnguarded] if this host lacks any of the session's
// safeguards. The session then runs no action, and can only be paused or stopped.
func (s *Session) CheckSafeguards() error {
	missing := s.missingSafeguards()
	if len(missing) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %.1000s. Use the same settings and plugins as before, or drop those safeguards", ErrUnguarded, strings.Join(missing, ", "))
}

// DropSafeguards durably records the user's wish to go on without the safeguards
// that this host lacks, and names them. The session keeps the others.
func (s *Session) DropSafeguards() ([]string, error) {
	s.guarding.Lock()
	defer s.guarding.Unlock()
	missing := s.missingSafeguards()
	if len(missing) == 0 {
		return nil, nil
	}
	if err := s.logSafeguards(); err != nil {
		return nil, err
	}
	drop := core.NewObservation(core.KindSafeguardsChanged, "", core.SafeguardsExtras{Dropped: missing})
	drop.Source = core.SourceUser
	if _, err := s.stream.Append(drop); err != nil {
		return nil, err
	}
	return missing, s.stream.Sync()
}

// admit demands the session's safeguards for an event that would set anything to work.
func (s *Session) admit(e core.Event) error {
	switch e.Requested() {
	case core.StateRunning, core.StateUserConfirmed, core.StateUserRejected:
		return s.keepSafeguards(false)
	}
	if e.Action == core.KindMessage || e.NeedsAnswer() {
		return s.keepSafeguards(e.Action == core.KindMessage)
	}
	return nil
}

// keepSafeguards demands the session's safeguards. If the agent has a task or is
// getting one, the host's own become the session's too.
func (s *Session) keepSafeguards(newTask bool) error {
	s.guarding.Lock()
	defer s.guarding.Unlock()
	if err := s.CheckSafeguards(); err != nil {
		return err
	}
	if s.controller == nil || !newTask && s.Status().State == core.StateLoading {
		return nil
	}
	return s.logSafeguards()
}

// logSafeguards adds to the log those of the session and the host that it lacks.
// The caller holds s.guarding.
func (s *Session) logSafeguards() error {
	logged, _ := s.stream.Safeguards()
	added := without(slices.Concat(s.Safeguards(), s.host.safeguards()), logged)
	if len(added) == 0 {
		return nil
	}
	slices.Sort(added)
	_, err := s.stream.Append(core.NewObservation(core.KindSafeguardsChanged, "", core.SafeguardsExtras{Added: slices.Compact(added)}))
	return err
}

package core

import (
	"slices"
)

// SafeguardsExtras are the extras of safeguards_changed. The event has no
// content, so no model sees it.
type SafeguardsExtras struct {
	Added []string `json:"added,omitempty"`
	// Dropped counts only if the event's source is the user.
	Dropped []string `json:"dropped,omitempty"`
}

// Safeguards are what a log says must hold a session back, such as the sandbox
// or a guard. The zero value is that of an empty log.
type Safeguards struct {
	names  []string // in order
	logged bool
}

// Apply brings s up to date with the next event of a log. Any event may be given.
func (s *Safeguards) Apply(e Event) {
	if e.Observation != KindSafeguardsChanged || e.Plugin != "" || e.Cause.Valid {
		return
	}
	var change SafeguardsExtras
	if e.Extras.Decode(&change) != nil {
		return
	}
	kept := slices.Clone(s.names)
	if e.Source == SourceUser {
		kept = slices.DeleteFunc(kept, func(name string) bool { return slices.Contains(change.Dropped, name) })
	}
	kept = append(kept, change.Added...)
	slices.Sort(kept)
	s.names, s.logged = slices.Compact(kept), true
}

// Names returns the safeguards in order, and whether the log has spoken of any.
func (s *Safeguards) Names() (names []string, logged bool) { return slices.Clone(s.names), s.logged }

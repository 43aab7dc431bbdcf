package core

import (
	"maps"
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
type Safeguards struct{ names map[string]bool }

// Apply brings s up to date with the next event of a log. Any event may be given.
func (s *Safeguards) Apply(e Event) {
	if e.Observation != KindSafeguardsChanged || e.Plugin != "" || e.Cause.Valid {
		return
	}
	var change SafeguardsExtras
	if e.Extras.Decode(&change) != nil {
		return
	}
	if s.names == nil {
		s.names = map[string]bool{}
	}
	if e.Source == SourceUser {
		for _, name := range change.Dropped {
			delete(s.names, name)
		}
	}
	for _, name := range change.Added {
		s.names[name] = true
	}
}

// Names returns the safeguards in order, and whether the log has spoken of any.
func (s *Safeguards) Names() (names []string, logged bool) {
	return slices.Sorted(maps.Keys(s.names)), s.names != nil
}

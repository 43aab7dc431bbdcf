package plugins

import (
	"slices"
	"strconv"
	"sync"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/wire"
)

// Plugins must not feed on their own events without end, alone or in turn, in a
// chain or a widening tree. So publishing in reaction to the user or an agent
// earns credit, and publishing in reaction to a plugin spends it.
const (
	firstCredit = 256
	creditEach  = 16
	maxPublish  = 256 // for each action or event that a call is about
)

// lineage tells the events that stem from plugins from the rest.
type lineage struct {
	mu      sync.Mutex
	first   int64          // earlier events are history, which is finite
	actions map[int64]bool // those that plugins published
	credit  int64
}

func (l *lineage) begin(first int64) {
	l.first, l.actions, l.credit = first, map[int64]bool{}, firstCredit
}

// derived reports whether e was published by a plugin, or follows from an action that was.
func (l *lineage) derived(e *core.Event) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	follows := func(ref core.Ref) bool { return ref.Valid && l.actions[ref.ID] }
	return e.ID >= l.first && (e.Plugin != "" || follows(e.Cause) || follows(e.About))
}

func (c *call) publish(s *session, text string) (wire.Message, error) {
	e, err := wire.ParsePublished(text, c.version.plugin.name)
	if err != nil {
		return nil, err
	}
	if err := c.need(slices.Contains(c.version.Manifest.Permissions.Publish, e.Kind()), "publish %.80q; add the kind to permissions.publish", e.Kind()); err != nil {
		return nil, err
	}
	if e.About.Valid && e.About.ID >= s.stream.Len() {
		return nil, core.Errorf(core.ErrInvalidArguments, "publish: there is no event %d to be about", e.About.ID)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return nil, wire.ErrCallEnded
	}
	if c.published++; c.published > maxPublish*max(1, c.events) {
		return nil, core.Errorf(core.ErrDenied, "a plugin may publish at most %d events for each action or event that it gets", maxPublish)
	}
	// The lock spans the append, so that whoever sees the event finds it noted.
	l := &s.lineage
	l.mu.Lock()
	defer l.mu.Unlock()
	credit := l.credit + creditEach
	if c.derived || c.action.Valid && l.actions[c.action.ID] {
		if credit = l.credit - 1; credit < 0 {
			return nil, core.Errorf(core.ErrDenied, "plugins keep publishing in reaction to events that plugins published; skip events whose Plugin is set, and answers to them")
		}
	}
	if e, err = s.stream.Append(e); err != nil {
		return nil, err
	}
	if l.credit = credit; e.Action != "" {
		l.actions[e.ID] = true
	}
	return wire.Message{strconv.FormatInt(e.ID, 10)}, nil
}

package plugins

import (
	"sync"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

// lineage tells a session's events that stem from plugins from the rest.
type lineage struct {
	log *stream.Stream

	mu      sync.Mutex
	actions map[int64]bool // those that plugins published, from the id known on
	known   int64
}

func newLineage(log *stream.Stream) *lineage {
	return &lineage{log: log, actions: map[int64]bool{}, known: log.Len()}
}

// append stores an event that a plugin publishes.
func (l *lineage) append(e core.Event) (core.Event, error) {
	// The lock spans the append, so that whoever sees the event finds it noted.
	l.mu.Lock()
	defer l.mu.Unlock()
	e, err := l.log.Append(e)
	if err == nil {
		l.note(&e)
	}
	return e, err
}

func (l *lineage) note(e *core.Event) {
	if e.Plugin != "" && e.Action != "" {
		l.actions[e.ID] = true
	}
}

// derived reports whether e was published by a plugin, or follows from an action that was.
func (l *lineage) derived(e *core.Event) bool {
	return e.Plugin != "" || l.published(e.Cause) || l.published(e.About)
}

// published reports whether a plugin published the action. If the log cannot say, it assumes so.
func (l *lineage) published(action core.Ref) bool {
	if !action.Valid {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if action.ID < l.known && l.recall(action.ID) != nil {
		return true
	}
	return l.actions[action.ID]
}

// recall reads what was published before the session was opened, back to an id.
func (l *lineage) recall(from int64) error {
	for e, err := range stream.Search(l.log.Context(), l.log.Store(), l.log.Session(), stream.Query{From: from, Before: l.known}) {
		if err != nil {
			return err
		}
		l.note(&e)
	}
	l.known = from
	return nil
}

package server

import (
	"container/list"
	"sync"
	"time"

	"github.com/ohfw/ohfw/core"
)

const (
	shelfSize = 64 << 20
	shelfIdle = time.Minute // after which an unused shelf is emptied
)

// eventKey names the JSON of an event.
type eventKey struct {
	session string
	id      int64
	time    int64 // in microseconds; it tells a session from a deleted one of the same name
	clip    int
}

// shelf holds the JSON of the large events that are being sent, once for all
// clients. When it is full, the longest unused go. Its zero value is empty.
type shelf struct {
	mu     sync.Mutex
	byKey  map[eventKey]*list.Element
	recent list.List // of shelved, the latest first
	size   int
	idle   *time.Timer
}

type shelved struct {
	key  eventKey
	json []byte // never changed
}

// get returns an event's JSON, or nil.
func (s *shelf) get(key eventKey) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	place := s.byKey[key]
	if place == nil {
		return nil
	}
	s.recent.MoveToFront(place)
	s.idle.Reset(shelfIdle)
	return place.Value.(shelved).json
}

// keep puts an event on the shelf, and returns its JSON. The event must come from
// the store, so that reading it again gives the same bytes.
func (s *shelf) keep(key eventKey, e core.Event) []byte {
	if json := s.get(key); json != nil {
		return json
	}
	json := appendLine(make([]byte, 0, e.Size()+e.Size()/16), e)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byKey == nil {
		s.byKey, s.idle = map[eventKey]*list.Element{}, time.AfterFunc(shelfIdle, s.empty)
	}
	if s.byKey[key] == nil {
		s.shrinkTo(shelfSize - cap(json))
		s.byKey[key] = s.recent.PushFront(shelved{key, json})
		s.size += cap(json)
	}
	s.idle.Reset(shelfIdle)
	return json
}

func (s *shelf) empty() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shrinkTo(0)
}

// shrinkTo drops the longest unused events. The caller holds s.mu.
func (s *shelf) shrinkTo(size int) {
	for s.size > max(size, 0) {
		oldest := s.recent.Remove(s.recent.Back()).(shelved)
		delete(s.byKey, oldest.key)
		s.size -= cap(oldest.json)
	}
}

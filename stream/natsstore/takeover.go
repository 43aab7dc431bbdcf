package natsstore

import (
	"context"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// MaxTakeovers is how many times in a row [Store.Abandoned] has a session taken
	// over. One that keeps losing its owners may be what kills them.
	MaxTakeovers = 4
	// An owner that lasts this long ends a run of takeovers.
	settled = time.Hour
)

// Takeovers returns 0 for a session that this node created, or found closed. For
// one that a serving node left open or handed on, it returns how many times in a
// row it has changed hands that way. A handing on, or an owner that lasted an
// hour, starts the count again.
func (s *Store) Takeovers(session string) int {
	if w := s.writerOf(session); w != nil {
		return int(w.takeovers.Load())
	}
	return 0
}

// HandOn makes the closing of a session's log leave the session to another node.
// Any may open it at once, and [Store.Abandoned] yields it once this store has closed.
func (s *Store) HandOn(session string) {
	if w := s.writerOf(session); w != nil {
		w.handOn.Store(true)
	}
}

func (s *Store) serves() bool { return s.handler.Load() != nil }

// putNote says that this node holds the session. A serving node adds its count of takeovers.
func (w *writer) putNote(ctx context.Context, takeovers int64) (uint64, error) {
	m := &nats.Msg{Subject: w.store.heldBy(w.store.node.ID, token(w.session))}
	if w.store.serves() {
		m.Data = strconv.AppendInt(nil, takeovers, 10)
	}
	return w.store.data.put(ctx, m)
}

// nextTakeover returns the count of whoever takes a session from the node that wrote a note.
func (s *Store) nextTakeover(ctx context.Context, subject string) (int64, error) {
	note, err := s.data.last(ctx, subject)
	if err != nil || len(note.Data) == 0 {
		return 0, err
	}
	count, _ := strconv.ParseInt(string(note.Data), 10, 64)
	if time.Since(note.Time) >= settled {
		count = 0
	}
	return count + 1, nil
}

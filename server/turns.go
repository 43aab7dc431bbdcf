package server

import (
	"context"
	"fmt"

	"github.com/ohfw/ohfw/core"
)

// Any read of the store may hold the largest event, so responses take turns.
const (
	maxReaders = 4
	turnSize   = 4 << 20 // the bytes of events after which a scan lets the next reader go
)

// inTurn runs read once it is the caller's turn. read must not wait for a client.
func (s *Server) inTurn(ctx context.Context, read func() error) error {
	select {
	case s.readers <- struct{}{}:
		defer func() { <-s.readers }()
		return read()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// length returns the number of a session's stored events.
func (s *Server) length(ctx context.Context, session string) (n int64, err error) {
	err = s.inTurn(ctx, func() error {
		n, err = s.store.Len(ctx, session)
		return err
	})
	return n, err
}

// scan passes the events with ids in [from, before) to take, until that returns false
// or one turn is over. It returns the id that follows the last one passed.
func (s *Server) scan(ctx context.Context, session string, from, before int64, take func(core.Event) bool) (next int64, err error) {
	next = from
	err = s.inTurn(ctx, func() error {
		size := 0
		for e, err := range s.store.Read(ctx, session, from) {
			if err != nil {
				return err
			}
			next, size = e.ID+1, size+e.Size()
			if !take(e) || next >= before || size >= turnSize {
				return ctx.Err()
			}
		}
		return fmt.Errorf("event %d of session %q is missing from the store; the log is shorter than it was", next, session)
	})
	return next, err
}

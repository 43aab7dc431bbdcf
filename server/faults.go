package server

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/stream/natsstore"
)

// logFault returns the fault of the store that has ended a session, such as a full disk.
// An outage or a takeover is none, because the session then goes on by itself.
func logFault(session *ohfw.Session) error {
	err := context.Cause(session.Stream().Context())
	if errors.Is(err, stream.ErrClosed) || errors.Is(err, natsstore.ErrUnavailable) || elsewhere(err) {
		return nil
	}
	return err
}

// lostOutcome returns the error for stored input whose outcome a fault kept out of the log, or nil.
func lostOutcome(session *ohfw.Session, input int64) error {
	if session == nil || logFault(session) == nil {
		return nil
	}
	return fmt.Errorf("event %d was stored and may have taken effect, but its outcome was not stored: %w", input, logFault(session))
}

// faults remembers why closed sessions ended, which their logs cannot say. Its zero value is empty.
type faults struct{ bySession sync.Map }

type fault struct {
	err    error
	events int64 // the log's length then
}

// note remembers a session's fault, or forgets an earlier one if it has none.
func (f *faults) note(session *ohfw.Session) {
	if err := logFault(session); err != nil {
		f.bySession.Store(session.ID(), fault{err, session.Stream().Len()})
	} else {
		f.bySession.Delete(session.ID())
	}
}

// faultOf returns why a session with this many stored events cannot go on, or nil.
func (s *Server) faultOf(id string, events int64) error {
	if session := s.host.Live(id); session != nil {
		return logFault(session)
	}
	noted, found := s.keeper.faults.bySession.Load(id)
	if !found || events > noted.(fault).events { // Another process has resumed it.
		return nil
	}
	return noted.(fault).err
}

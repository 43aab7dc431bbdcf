// Package trajectory works on recorded sessions. It checks them for faults,
// imports and exports OpenHands' formats, forks them and replays their actions.
// Every function streams, so a log of any length needs little memory.
package trajectory

import (
	"context"
	"errors"
	"fmt"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

// ErrExists is wrapped by the error for a new session whose id is taken.
var ErrExists = errors.New("it exists already; choose another id")

func taken(session string) error { return fmt.Errorf("session %q: %w", session, ErrExists) }

// vacant reports whether a session may be made under this id.
func vacant(ctx context.Context, store stream.Store, session string) error {
	if err := stream.CheckName(session); err != nil {
		return err
	}
	switch _, err := store.Len(ctx, session); {
	case err == nil:
		return taken(session)
	case !errors.Is(err, stream.ErrNotFound):
		return err
	}
	return nil
}

// writer fills a new session with events that keep their own timestamps.
type writer struct {
	store   stream.Store
	session string
	log     stream.Log
	next    int64
	line    []byte
	asking  map[string]core.Event // by agent, the last state if it concerns an approval
}

// create starts a session. The caller ends it with finish.
func create(ctx context.Context, store stream.Store, session string) (*writer, error) {
	if err := vacant(ctx, store, session); err != nil {
		return nil, err
	}
	found := false
	log, err := store.Open(ctx, session, func(core.Event) { found = true })
	if err != nil {
		return nil, err
	}
	if found {
		return nil, errors.Join(taken(session), log.Close())
	}
	return &writer{store: store, session: session, log: log, asking: map[string]core.Event{}}, nil
}

// write stores e under the next id.
func (w *writer) write(e core.Event) error {
	e, err := e.Normalize()
	if err != nil {
		return err
	}
	e.ID = w.next
	if w.line = append(e.AppendJSON(w.line[:0]), '\n'); len(w.line) > core.MaxEventSize {
		return errTooLarge
	}
	if e.Observation == core.KindAgentStateChanged {
		switch core.State(e.Extras.String("agent_state")) {
		case core.StateAwaitingConfirmation, core.StateUserConfirmed, core.StateUserRejected:
			w.asking[e.Agent] = e
		default:
			delete(w.asking, e.Agent)
		}
	}
	w.next++
	return w.log.Append(w.line)
}

var errTooLarge = core.Errorf(core.ErrTooLarge, "the event is over the limit of 16 MiB; shorten it")

// finish makes the session durable, or removes it if failure is not nil.
func (w *writer) finish(ctx context.Context, failure error) error {
	// No action is open in a copy, so no agent may seem to wait for approval.
	for _, agent := range sortedKeys(w.asking) {
		if failure == nil {
			e := core.NewObservation(core.KindAgentStateChanged, "", core.StateExtras{State: core.StateAwaitingUserInput})
			e.Agent, e.Time = agent, w.asking[agent].Time
			failure = w.write(e)
		}
	}
	if failure == nil {
		failure = errors.Join(ctx.Err(), w.log.Sync())
	}
	if failure = errors.Join(failure, w.log.Close()); failure != nil {
		return errors.Join(failure, w.store.Delete(context.WithoutCancel(ctx), w.session))
	}
	return nil
}

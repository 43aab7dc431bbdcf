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

// vacant reports whether a session may be made under this id: it is free, or holds
// what a killed import or fork has left.
func vacant(ctx context.Context, store stream.Store, session string) error {
	if err := stream.CheckName(session); err != nil {
		return err
	}
	values, err := store.Bucket(session, stream.SessionBucket).List(ctx)
	if _, unfinished := values[stream.UnfinishedKey]; unfinished || err != nil {
		return err
	}
	// A kill before the mark leaves a session with no events and no values.
	switch n, err := store.Len(ctx, session); {
	case errors.Is(err, stream.ErrNotFound):
		return nil
	case err != nil || n == 0 && len(values) == 0:
		return err
	}
	return taken(session)
}

// removeUnfinished deletes a session that was never finished, unless it is still being made.
func removeUnfinished(ctx context.Context, store stream.Store, session string) error {
	if err := stream.CheckWhole(ctx, store, session); !errors.Is(err, stream.ErrUnfinished) {
		return err
	}
	// Its maker may have just finished, which only its next writer can rule out.
	// A log too damaged to open has no maker any more.
	switch log, err := store.Open(ctx, session, func(core.Event) {}); {
	case errors.Is(err, stream.ErrLocked):
		return err
	case err == nil:
		if err := errors.Join(stream.CheckWhole(ctx, store, session), log.Close()); !errors.Is(err, stream.ErrUnfinished) {
			return err
		}
	}
	return store.Delete(ctx, session)
}

// writer fills a new session with events that keep their own timestamps. Its zero
// value only counts them.
type writer struct {
	store   stream.Store
	session string
	log     stream.Log
	next    int64
	line    []byte
	asking  map[string]core.Event // by agent, the last state if it concerns an approval
}

// create starts a session with these values in its own bucket. It is marked as
// unfinished until the caller ends it with finish.
func create(ctx context.Context, store stream.Store, session string, values map[string][]byte) (*writer, error) {
	if err := vacant(ctx, store, session); err != nil {
		return nil, err
	}
	if err := removeUnfinished(ctx, store, session); err != nil {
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
	w, bucket := &writer{store: store, session: session, log: log}, store.Bucket(session, stream.SessionBucket)
	err = bucket.Put(ctx, stream.UnfinishedKey, nil)
	for key, value := range values {
		if err == nil {
			err = bucket.Put(ctx, key, value)
		}
	}
	if err != nil {
		return nil, w.finish(ctx, err)
	}
	return w, nil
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
			if w.asking == nil {
				w.asking = map[string]core.Event{}
			}
			w.asking[e.Agent] = e
		default:
			delete(w.asking, e.Agent)
		}
	}
	if w.next++; w.log == nil {
		return nil
	}
	return w.log.Append(w.line)
}

var errTooLarge = core.Errorf(core.ErrTooLarge, "the event is over the limit of 16 MiB; shorten it")

// finish makes the session durable and whole, or removes it if failure is not nil.
func (w *writer) finish(ctx context.Context, failure error) error {
	// No action is open in a copy, so no agent may seem to wait for approval.
	for _, agent := range sortedKeys(w.asking) {
		if failure == nil {
			e := core.NewObservation(core.KindAgentStateChanged, "", core.StateExtras{State: core.StateAwaitingUserInput})
			e.Agent, e.Time = agent, w.asking[agent].Time
			failure = w.write(e)
		}
	}
	if w.log == nil {
		return failure
	}
	if failure == nil {
		failure = errors.Join(ctx.Err(), w.log.Sync(), stream.SetCopied(ctx, w.store, w.session, w.next))
	}
	if failure == nil {
		failure = w.store.Bucket(w.session, stream.SessionBucket).Delete(ctx, stream.UnfinishedKey)
	}
	if failure = errors.Join(failure, w.log.Close()); failure != nil {
		return errors.Join(failure, w.store.Delete(context.WithoutCancel(ctx), w.session))
	}
	return nil
}

package natsstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A fence keeps every writer but a session's owner out of its buckets. The owner
// stores a message on the session's fence subject, sees that the log is still its
// own, and then stores each value on condition that this message is still the last
// there. A later owner stores one of its own, so NATS refuses the earlier one's
// values, even those that were already on their way.
type fence struct {
	writer *writer
	turn   chan struct{} // full during a write
	seq    uint64        // of its message, or 0 if it needs a new one
}

// enterFence waits for a turn to change the buckets of a session that this node holds.
func (s *Store) enterFence(ctx context.Context, session string) (*fence, error) {
	w := s.writerOf(session)
	if w == nil || !w.claimed.Load() {
		return nil, fmt.Errorf("cannot change the values of session %q: %w", session, ErrLost)
	}
	if w.ctx.Err() != nil {
		return nil, context.Cause(w.ctx)
	}
	select {
	case w.fence.turn <- struct{}{}:
		return &w.fence, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (f *fence) leave() { <-f.turn }

// subject is among the session's values, in a bucket that has no name.
func (f *fence) subject() string { return f.writer.store.valuesOf(f.writer.session, token("")) }

// raise shuts out every write that was sent before, by whichever owner.
func (f *fence) raise(ctx context.Context) error {
	f.seq = 0
	data := f.writer.store.data
	seq, err := data.put(ctx, &nats.Msg{Subject: f.subject()})
	if err != nil {
		return err
	}
	if err = f.writer.verify(ctx); err == nil {
		f.seq = seq
	} else if errors.Is(err, ErrLost) {
		_ = data.purge(ctx, f.subject(), seq) // The session may have been deleted.
	}
	return err
}

// tidy raises the fence, and removes the parts of the values that it has shut out.
func (f *fence) tidy(ctx context.Context) error {
	if err := f.raise(ctx); err != nil {
		return err
	}
	s := f.writer.store
	return s.sweep(ctx, s.partsOf(f.writer.session, "value"), func(part message) bool { return part.Sequence < f.seq })
}

func (f *fence) swap(ctx context.Context, m *nats.Msg, _ string, _ uint64) (seq uint64, err error) {
	if f.seq == 0 {
		err = f.raise(ctx)
	}
	if err == nil {
		seq, err = f.pass(ctx, m)
	}
	switch {
	case codeOf(err) == jetstream.JSErrCodeStreamWrongLastSequence:
		return 0, errConflict
	case err != nil && !errors.Is(err, ErrLost) && m.Header.Get(partsHeader) != "":
		tidying, cancel := briefly()
		defer cancel()
		_ = f.tidy(tidying) // In an outage, the session's next owner does it.
	}
	return seq, err
}

// pass stores m under the fence. Unless the first attempt succeeds, a copy may
// arrive late, so the next write raises the fence again.
func (f *fence) pass(ctx context.Context, m *nats.Msg) (seq uint64, err error) {
	m.Header.Set(jetstream.ExpectedLastSubjSeqSubjHeader, f.subject())
	m.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(f.seq, 10))
	s := f.writer.store
	err = s.retry(ctx, func(ctx context.Context) (err error) {
		if seq, err = s.publish(ctx, m); err != nil {
			f.seq = 0
		}
		return err
	})
	return seq, err
}

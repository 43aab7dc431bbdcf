package natsstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

// ErrLost is wrapped by the errors of a log whose session another writer has taken.
var ErrLost = errors.New("this process no longer owns the session")

var errTaken = fmt.Errorf("%w: it was silent for over nats.lease_timeout, and another took over", ErrLost)

var _ stream.Lease = (*writer)(nil)

// A writer is the stream.Log of one session.
type writer struct {
	store   *Store
	session string
	subject string
	id      string
	ctx     context.Context // ends with the reason that nothing more can be written
	end     context.CancelCauseFunc
	lost    chan error
	claimed atomic.Bool // its first record is stored, and the earlier owner shut out

	fence fence

	takeovers atomic.Int64
	handOn    atomic.Bool

	ackSubject string
	acks       chan []byte
	timer      *time.Timer

	note  uint64 // the sequence number of its note; see heldBy
	seq   uint64 // of the session's last record
	count int64
}

// Open implements [stream.Store]. It takes over a session whose owner's lease
// has run out, and that owner can write nothing afterwards.
func (s *Store) Open(ctx context.Context, session string, replay func(core.Event)) (stream.Log, error) {
	w, err := s.acquire(ctx, session, true)
	if err != nil {
		return nil, err
	}
	r := reader{store: s, session: session, yield: func(e core.Event) bool { replay(e); return true }}
	if err := r.readTo(ctx, record{message: message{Subject: w.subject, Sequence: w.seq}, kind: opened, count: w.count}); err != nil {
		w.handOn.Store(w.takeovers.Load() > 0) // Its next owner must still know that it was cut short.
		_ = w.Close()
		return nil, err
	}
	return w, nil
}

// Delete implements [stream.Store].
func (s *Store) Delete(ctx context.Context, session string) error {
	w, err := s.acquire(ctx, session, false)
	if err != nil {
		return err
	}
	defer w.release()
	// The log goes first, so a deletion cut short leaves a whole session or none.
	if err := s.log.purge(ctx, w.subject, w.seq); err != nil {
		return err
	}
	w.announce()
	if err := w.clear(ctx); err != nil {
		return err
	}
	return w.forget(ctx, s.node.ID)
}

// clear removes the parts and values that are older than this writer, and so spares a later session of the same name.
func (w *writer) clear(ctx context.Context) error {
	s, seq := w.store, max(w.note, w.fence.seq)
	if err := s.data.purge(ctx, s.partsOf(w.session, ">"), seq); err != nil {
		return err
	}
	return s.data.purge(ctx, s.valuesOf(w.session, ">"), seq)
}

// heldBy returns the subject of the note that a node holds a session. Notes let
// others find a dead node's sessions; the log alone says who the owner is.
func (s *Store) heldBy(node, sessionToken string) string {
	return s.subject("data", "held", node, sessionToken)
}

func locked(session string, by Node) error {
	return fmt.Errorf("%w: %q is open in %v", stream.ErrLocked, session, by)
}

// acquire makes this node a session's owner.
func (s *Store) acquire(ctx context.Context, session string, create bool) (*writer, error) {
	if err := stream.CheckName(session); err != nil {
		return nil, err
	}
	w := &writer{
		store: s, session: session, subject: s.logOf(session), id: s.unique(), lost: make(chan error, 1),
		ackSubject: s.acksOf(s.node.ID, token(session)), acks: make(chan []byte, 4), timer: time.NewTimer(ackWait),
	}
	w.fence = fence{writer: w, turn: make(chan struct{}, 1)}
	s.mu.Lock()
	if other := s.writers[session]; other != nil && other.ctx.Err() == nil {
		s.mu.Unlock()
		return nil, locked(session, s.node)
	}
	w.ctx, w.end = context.WithCancelCause(context.Background())
	s.writers[session] = w
	s.mu.Unlock()
	err := errConflict
	for errors.Is(err, errConflict) {
		err = w.claim(ctx, create)
	}
	if err != nil {
		w.release()
		return nil, err
	}
	return w, nil
}

// claim adds the record that fences every earlier writer.
func (w *writer) claim(ctx context.Context, create bool) error {
	s := w.store
	tip, err := s.tip(ctx, w.session)
	if err != nil && (!create || !errors.Is(err, stream.ErrNotFound)) {
		return err
	}
	previous := tip.owner()
	if previous != "" && previous != s.node.ID {
		if node, state, err := s.judge(ctx, tip, w.session); err != nil {
			return err
		} else if state == silent {
			return fmt.Errorf("%w, which does not answer; if it has died, the session is free within %v", locked(w.session, node), s.cfg.LeaseTimeout)
		} else if state == holding {
			return locked(w.session, node)
		}
	}
	var takeovers int64
	if previous != "" {
		if takeovers, err = s.nextTakeover(ctx, s.heldBy(previous, token(w.session))); err != nil {
			return err
		}
	}
	w.takeovers.Store(takeovers)
	if err := s.keepLease(ctx); err != nil {
		return err
	}
	if w.note, err = w.putNote(ctx, takeovers); err != nil {
		return err
	}
	if tip.Sequence == 0 {
		if err := w.clearRemains(ctx); err != nil {
			return err
		}
	}
	w.seq, w.count = tip.Sequence, tip.count
	if err := w.write(ctx, &nats.Msg{}, opened, w.count); err != nil {
		if errors.Is(err, errConflict) {
			return cmp.Or(w.forget(ctx, s.node.ID), err)
		}
		return err
	}
	defer w.claimed.Store(true)
	if previous == "" {
		return nil
	}
	// The owner may be alive yet, or have died in the middle of a large value or event.
	if err := w.fence.tidy(ctx); err != nil {
		return err
	}
	if err := s.data.purge(ctx, w.parts()+".>", w.note); err != nil || previous == s.node.ID {
		return err
	}
	_ = s.nc.Publish(s.subject("node", previous, verbTaken, token(w.session)), nil)
	return w.forget(ctx, previous)
}

// clearRemains finishes a deletion that was cut short, before the name is used again.
func (w *writer) clearRemains(ctx context.Context) error {
	s := w.store
	if left, err := s.data.last(ctx, s.valuesOf(w.session, ">")); err != nil || left.Sequence == 0 {
		return err
	}
	// The values may be those of a session that another node has just created.
	if _, err := s.tip(ctx, w.session); !errors.Is(err, stream.ErrNotFound) {
		return err
	}
	return w.clear(ctx)
}

// forget removes a node's note on the session, unless it is newer than this writer's.
func (w *writer) forget(ctx context.Context, node string) error {
	return w.store.data.purge(ctx, w.store.heldBy(node, token(w.session)), w.note)
}

// write stores the session's next record exactly once, or returns errConflict.
func (w *writer) write(ctx context.Context, m *nats.Msg, kind string, count int64) (err error) {
	m.Subject = w.subject
	stamp(m, recordID(w.id, kind, count), w.seq)
	var seq uint64
	if kind == event {
		seq = w.try(m)
	}
	if seq == 0 {
		if seq, err = w.store.log.swap(ctx, m, recordID(w.id, kind, count), w.seq); err != nil {
			return err
		}
		defer w.announce()
	}
	w.seq, w.count = seq, count
	return nil
}

// parts returns the subject under which any writer puts the parts of the next event.
func (w *writer) parts() string {
	return w.store.partsOf(w.session, "event", strconv.FormatInt(w.count, 10))
}

func (w *writer) Append(line []byte) error {
	if w.ctx.Err() != nil {
		return context.Cause(w.ctx)
	}
	m, under := &nats.Msg{Data: bytes.TrimSuffix(line, []byte("\n")), Header: nats.Header{}}, ""
	if len(m.Data) > w.store.partSize {
		under = w.parts() + "." + w.id
		if _, err := w.store.split(w.ctx, m, m.Data, under); err != nil {
			return w.fail(err)
		}
	}
	err := w.write(w.ctx, m, event, w.count+1)
	if errors.Is(err, errConflict) {
		err = errTaken
	}
	if under != "" && errors.Is(err, ErrLost) {
		w.discardUnnamed(under)
	}
	if err != nil {
		return w.fail(err)
	}
	return nil
}

// discardUnnamed removes the parts of a lost writer's last event, unless that was stored after all.
func (w *writer) discardUnnamed(under string) {
	ctx, cancel := briefly()
	defer cancel()
	if next, err := w.store.log.after(ctx, w.subject, w.seq); err == nil && next.Header.Get(partsHeader) != under {
		w.store.discard(under, 0)
	}
}

// Sync has nothing to flush, as NATS has acknowledged every append.
func (w *writer) Sync() error { return w.Check() }

// Check fails unless this node's lease is fresh and the session's last record is this writer's.
func (w *writer) Check() error {
	err := w.store.keepLease(w.ctx)
	if err == nil {
		err = w.verify(w.ctx)
	}
	if err != nil {
		return w.fail(err)
	}
	return context.Cause(w.ctx)
}

// doubt verifies a writer that has been opened.
func (w *writer) doubt() {
	if w.claimed.Load() {
		_ = w.verify(w.ctx)
	}
}

// verify ends the log if the session's last record is another writer's.
func (w *writer) verify(ctx context.Context) error {
	tip, err := w.store.tip(ctx, w.session)
	if errors.Is(err, stream.ErrNotFound) || err == nil && tip.writer != w.id {
		return w.fail(errTaken)
	}
	return err
}

// Lost yields why the log can no longer be written, unless it was closed.
func (w *writer) Lost() <-chan error { return w.lost }

// fail ends the log, and returns the first reason for that.
func (w *writer) fail(err error) error {
	w.end(err)
	if err = context.Cause(w.ctx); !errors.Is(err, stream.ErrClosed) {
		select {
		case w.lost <- err:
		default:
		}
	}
	return err
}

// Close frees the session. If NATS cannot be told, nothing is lost: the
// session is free once this node says that it does not hold it, or is gone.
func (w *writer) Close() error {
	defer w.release()
	cause := context.Cause(w.ctx)
	if errors.Is(cause, stream.ErrClosed) || errors.Is(cause, ErrLost) {
		return nil
	}
	if errors.Is(cause, ErrUnavailable) && w.store.serves() {
		return nil // Opening it again counts as a takeover.
	}
	ctx, cancel := briefly()
	defer cancel()
	if w.handOn.Load() && w.store.serves() {
		_, _ = w.putNote(ctx, 0)
		return nil
	}
	if w.write(ctx, &nats.Msg{}, closed, w.count) == nil && w.forget(ctx, w.store.node.ID) == nil && cause != nil {
		w.store.discard(w.parts()+"."+w.id, 0)
	}
	return nil
}

func (w *writer) release() {
	w.end(stream.ErrClosed)
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	if w.store.writers[w.session] == w {
		delete(w.store.writers, w.session)
	}
}

func (s *Store) writerOf(session string) *writer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.writers[session]
}

package natsstore

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

const (
	// nearby is how many events cost less to read and skip than to seek past.
	nearby = 32
	// recheck bounds a follower's delay if an acknowledgement is lost.
	recheck = 30 * time.Second
	// parallel is how many requests a job over many sessions has in flight.
	parallel = 16
)

var errStop = errors.New("the reader has had enough")

// Len implements [stream.Store].
func (s *Store) Len(ctx context.Context, session string) (int64, error) {
	tip, err := s.tip(ctx, session)
	return tip.count, err
}

// Read implements [stream.Store].
func (s *Store) Read(ctx context.Context, session string, from int64) iter.Seq2[core.Event, error] {
	return s.events(ctx, session, from, (*reader).catchUp)
}

// Follow implements [stream.Store].
func (s *Store) Follow(ctx context.Context, session string, from int64) iter.Seq2[core.Event, error] {
	return s.events(ctx, session, from, (*reader).follow)
}

func (s *Store) events(ctx context.Context, session string, from int64, run func(*reader, context.Context) error) iter.Seq2[core.Event, error] {
	return func(yield func(core.Event, error) bool) {
		r := &reader{store: s, session: session, next: max(from, 0), yield: func(e core.Event) bool { return yield(e, nil) }}
		if err := run(r, ctx); err != nil && !errors.Is(err, errStop) {
			yield(core.Event{}, err)
		}
	}
}

// A reader yields a session's events in order.
type reader struct {
	store   *Store
	session string
	yield   func(core.Event) bool
	next    int64  // the id to yield
	seq     uint64 // the session's records up to here are dealt with
	count   int64  // the events among those
}

func (r *reader) catchUp(ctx context.Context) error {
	tip, err := r.store.tip(ctx, r.session)
	if err != nil {
		return err
	}
	return r.readTo(ctx, tip)
}

// readTo yields the events up to and including a record.
func (r *reader) readTo(ctx context.Context, tip record) error {
	if tip.count == r.next+1 && tip.kind == event {
		r.count = r.next
		return r.take(ctx, tip)
	}
	if err := r.seek(ctx, tip); err != nil {
		return err
	}
	for size := int64(4 * nearby); r.next < tip.count; size = min(2*size, 4096) {
		batch, err := r.store.log.batch(ctx, tip.Subject, r.seq, int(min(size, tip.count-r.count+nearby)))
		if err != nil {
			return err
		}
		if len(batch) == 0 {
			return noSession(r.session)
		}
		for _, m := range batch {
			rec, err := parseRecord(m)
			if err == nil {
				err = r.take(ctx, rec)
			}
			if err != nil || r.next == tip.count {
				return err
			}
		}
	}
	return nil
}

// take deals with the record that follows r.seq.
func (r *reader) take(ctx context.Context, rec record) error {
	if rec.kind == event {
		r.count++
	}
	if rec.count != r.count {
		return fmt.Errorf("session %q has lost events near %d: it was deleted, or messages were removed from the NATS stream %s", r.session, r.count, r.store.log.name)
	}
	if r.seq = rec.Sequence; rec.kind != event || rec.count <= r.next {
		return nil
	}
	e, err := r.store.decode(ctx, rec)
	if err = errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	if r.next++; !r.yield(e) {
		return errStop
	}
	return nil
}

// seek moves to shortly before the wanted event. Counts rise with sequence
// numbers, so it guesses in proportion, and halves the range when that fails.
func (r *reader) seek(ctx context.Context, tip record) error {
	high, highCount := tip.Sequence, tip.count // the first record from high on has this count
	for probe := 0; r.next < tip.count && r.next-r.count > nearby && high > r.seq+1; probe++ {
		share := float64(r.next-nearby/2-r.count) / float64(highCount-r.count)
		if probe%3 == 2 {
			share = 0.5
		}
		guess := r.seq + min(uint64(share*float64(high-r.seq)), high-r.seq-2)
		m, err := r.store.log.after(ctx, tip.Subject, guess)
		if err != nil {
			return err
		}
		if m.Sequence == 0 {
			return noSession(r.session)
		}
		rec, err := parseRecord(m)
		if err != nil {
			return err
		}
		if rec.count <= r.next {
			r.seq, r.count = rec.Sequence, rec.count
		} else {
			high, highCount = guess+1, rec.count
		}
	}
	return nil
}

// follow catches up whenever a record of the session is acknowledged.
func (r *reader) follow(ctx context.Context) error {
	s, bell := r.store, make(chan struct{}, 1)
	if err := stream.CheckName(r.session); err != nil {
		return err
	}
	sub, err := s.nc.Subscribe(s.acksOf("*", token(r.session)), func(*nats.Msg) { ring(bell) })
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.followers[bell] = struct{}{}
	s.mu.Unlock()
	defer func() {
		_ = sub.Unsubscribe()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.followers, bell)
	}()
	// The first wait is short, because other servers may not yet know of the subscription.
	for wait := time.Second; ; wait = recheck {
		if err := r.catchUp(ctx); err != nil {
			return err
		}
		select {
		case <-bell:
		case <-time.After(wait):
		case <-ctx.Done():
			return ctx.Err()
		case <-s.ctx.Done():
			return errStoreClosed
		}
	}
}

func ring(bell chan struct{}) {
	select {
	case bell <- struct{}{}:
	default:
	}
}

func (s *Store) wakeFollowers() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for bell := range s.followers {
		ring(bell)
	}
}

// Sessions implements [stream.Store].
func (s *Store) Sessions(ctx context.Context) ([]stream.Info, error) {
	subjects, err := s.log.subjects(ctx, s.subject("log", "*"))
	if err != nil {
		return nil, err
	}
	infos := make([]stream.Info, len(subjects))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for i, subject := range subjects {
		group.Go(func() error {
			info, err := s.describe(ctx, lastName(subject))
			switch {
			case errors.Is(err, stream.ErrNotFound): // It was deleted meanwhile.
				return nil
			case errors.Is(err, ErrUnavailable) || errors.Is(err, errStoreClosed):
				return err
			case err != nil:
				info.Problem = err.Error()
			}
			infos[i] = info
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	infos = slices.DeleteFunc(infos, func(info stream.Info) bool { return info.ID == "" })
	slices.SortFunc(infos, func(a, b stream.Info) int { return strings.Compare(a.ID, b.ID) })
	return infos, nil
}

func (s *Store) describe(ctx context.Context, session string) (stream.Info, error) {
	tip, err := s.tip(ctx, session)
	info := stream.Info{ID: session, Events: tip.count}
	if err != nil || tip.count == 0 {
		return info, err
	}
	r := reader{store: s, session: session, next: tip.count - 1, yield: func(e core.Event) bool { info.Updated = e.Time; return true }}
	err = r.readTo(ctx, tip)
	return info, err
}

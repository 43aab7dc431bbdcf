package natsstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/ohfw/ohfw/stream"
)

// ErrNoOwner is wrapped by the error for a session that no live node holds.
var ErrNoOwner = errors.New("the session has no live owner")

// Node is one open Store.
type Node struct {
	// ID is random, and new each time a Store is opened.
	ID   string `json:"id"`
	Host string `json:"host"`
	PID  int    `json:"pid"`
}

func (n Node) String() string { return fmt.Sprintf("process %d on %q (node %s)", n.PID, n.Host, n.ID) }

// Node returns this node.
func (s *Store) Node() Node { return s.node }

// lease is this node's one lease, which starts when it first opens a session.
type lease struct {
	start       sync.Once
	renewing    singleflight.Group
	renewed     atomic.Pointer[time.Time] // when the last acknowledged renewal was begun
	reconnected atomic.Pointer[time.Time]
}

// terms is what a node stores at each renewal.
type terms struct {
	Node
	Timeout time.Duration `json:"timeout_ns"`
}

func (s *Store) terms() []byte {
	text, _ := json.Marshal(terms{s.node, s.cfg.LeaseTimeout})
	return text
}

func (s *Store) leaseOf(node string) string { return s.subject("data", "lease", node) }

// age goes by both clocks, as the monotonic one stops while a machine sleeps.
func age(t *time.Time) time.Duration { return max(time.Since(*t), time.Since(t.Round(0))) }

// keepLease returns once at least half of the lease is left.
func (s *Store) keepLease(ctx context.Context) error {
	s.lease.start.Do(func() { s.spawn(s.upkeep) })
	if last := s.lease.renewed.Load(); last != nil && age(last) < s.cfg.LeaseTimeout/2 {
		return nil
	}
	return s.renew(ctx)
}

// renew writes the lease. Callers that overlap share one write.
func (s *Store) renew(ctx context.Context) error {
	done := s.lease.renewing.DoChan("", func() (any, error) {
		begun := time.Now()
		if _, err := s.data.put(s.ctx, &nats.Msg{Subject: s.leaseOf(s.node.ID), Data: s.terms()}); err != nil {
			return nil, err
		}
		if last := s.lease.renewed.Swap(&begun); last != nil && age(last) >= s.cfg.LeaseTimeout {
			s.spawn(func() { s.eachWriter((*writer).doubt) }) // Others were free to take sessions.
		}
		return nil, nil
	})
	select {
	case result := <-done:
		return result.Err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *Store) upkeep() {
	for sleep(s.ctx, s.cfg.LeaseTimeout/4) == nil {
		if s.idle() {
			continue
		}
		if err := s.renew(s.ctx); err != nil && s.ctx.Err() == nil {
			s.eachWriter(func(w *writer) { _ = w.fail(fmt.Errorf("cannot renew the lease: %w", err)) })
		}
	}
}

func (s *Store) idle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.writers) == 0
}

func (s *Store) eachWriter(visit func(*writer)) {
	s.mu.Lock()
	writers := slices.Collect(maps.Values(s.writers))
	s.mu.Unlock()
	var group errgroup.Group
	group.SetLimit(parallel)
	for _, w := range writers {
		group.Go(func() error {
			if s.ctx.Err() == nil {
				visit(w)
			}
			return nil
		})
	}
	_ = group.Wait()
}

// resign removes this node's lease. If it leaves sessions for others to find, the lease runs out instead.
func (s *Store) resign() {
	if s.lease.renewed.Load() == nil || !s.nc.IsConnected() {
		return
	}
	ctx, cancel := briefly()
	defer cancel()
	if note, err := s.data.last(ctx, s.heldBy(s.node.ID, "*")); err == nil && note.Sequence == 0 {
		_ = s.data.purge(ctx, s.leaseOf(s.node.ID), 0)
	} else if s.idle() {
		ended, _ := json.Marshal(terms{Node: s.node})
		_, _ = s.data.put(ctx, &nats.Msg{Subject: s.leaseOf(s.node.ID), Data: ended})
	}
}

// A standing is what is known of a node's hold on a session.
type standing int

const (
	free    standing = iota
	holding          // the node says so
	silent           // the node does not answer, but its lease has not run out
)

// judge finds out whether the writer of a session's last record still holds it.
// The node's own word counts first, so an outage of JetStream costs no live node its sessions.
func (s *Store) judge(ctx context.Context, tip record, session string) (Node, standing, error) {
	var t terms
	if tip.owner() == "" {
		return t.Node, free, nil
	}
	if answer, ok := s.probe(ctx, tip.owner(), verbHolds, session, tip.writer); ok {
		if json.Unmarshal(answer, &t) != nil {
			return t.Node, free, nil
		}
		return t.Node, holding, nil
	}
	now, err := s.data.now(ctx)
	if err != nil {
		return t.Node, free, err
	}
	m, err := s.data.last(ctx, s.leaseOf(tip.owner()))
	if t, live := s.live(m, now); live {
		return t.Node, silent, err
	}
	return t.Node, free, err
}

// live reports whether a stored lease lasts beyond now, by the server's clock.
// A node that has just come back to NATS gives the others time to come back too.
func (s *Store) live(lease message, now time.Time) (t terms, live bool) {
	if json.Unmarshal(lease.Data, &t) != nil {
		return t, false
	}
	back := s.lease.reconnected.Load()
	return t, now.Sub(lease.Time) < t.Timeout || back != nil && time.Since(*back) < t.Timeout
}

// Owner returns the node that holds a session, which may be this one. The error
// wraps [ErrNoOwner] if none does, and then also [stream.ErrNotFound] if there
// is no such session. A node that died is the owner until its lease runs out.
func (s *Store) Owner(ctx context.Context, session string) (Node, error) {
	node, _, err := s.owner(ctx, session)
	return node, err
}

func (s *Store) owner(ctx context.Context, session string) (Node, standing, error) {
	tip, err := s.tip(ctx, session)
	if errors.Is(err, stream.ErrNotFound) {
		err = fmt.Errorf("%w: %w", ErrNoOwner, err)
	}
	if err != nil {
		return Node{}, free, err
	}
	node, state, err := s.judge(ctx, tip, session)
	if err == nil && state == free {
		err = fmt.Errorf("session %q: %w", session, ErrNoOwner)
	}
	return node, state, err
}

// Abandoned yields the sessions whose owners died or froze while holding them, or
// handed them on, until ctx ends or the store closes. It leaves out those of a
// process that never called [Store.Serve], and those beyond [MaxTakeovers].
// A session comes again after each lease timeout until some node opens or deletes
// it. Every node that watches sees it, and Open lets one win. An error, as in an
// outage, does not end the sequence.
// The watch reads each node's lease twice in a lease timeout, and no live session.
// Once an hour it also clears away the shared values that dead nodes left half written.
func (s *Store) Abandoned(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(s.ctx, cancel)()
		var swept time.Time
		for searched := map[string]time.Time{}; ; {
			maps.DeleteFunc(searched, func(_ string, at time.Time) bool { return time.Since(at) >= s.cfg.LeaseTimeout })
			err := s.search(ctx, searched, func(session string) bool { return yield(session, nil) })
			if err == nil && time.Since(swept) >= orphanAge {
				swept, err = time.Now(), s.sweepShared(ctx, orphanAge)
			}
			if errors.Is(err, errStop) || ctx.Err() != nil || err != nil && !yield("", err) || sleep(ctx, s.cfg.LeaseTimeout/2) != nil {
				return
			}
		}
	}
}

// search goes through the leases that have run out and were not searched lately.
func (s *Store) search(ctx context.Context, searched map[string]time.Time, yield func(string) bool) error {
	now, err := s.data.now(ctx)
	if err != nil {
		return err
	}
	subjects, err := s.data.subjects(ctx, s.leaseOf("*"))
	if err != nil {
		return err
	}
	for _, subject := range subjects {
		node := lastName(subject)
		lease, err := s.data.last(ctx, subject)
		if err != nil {
			return err
		}
		if _, live := s.live(lease, now); live || lease.Sequence == 0 || !searched[node].IsZero() {
			continue
		}
		searched[node] = time.Now()
		if err := s.searchNode(ctx, node, lease, yield); err != nil {
			return err
		}
	}
	return nil
}

// searchNode yields what a node abandoned, and clears away what it left that is of no use.
func (s *Store) searchNode(ctx context.Context, node string, lease message, yield func(string) bool) error {
	notes, err := s.data.subjects(ctx, s.heldBy(node, "*"))
	if err != nil {
		return err
	}
	if len(notes) == 0 {
		return s.data.purge(ctx, lease.Subject, lease.Sequence)
	}
	if _, answers := s.probe(ctx, node, verbHolds, "", ""); answers {
		return nil
	}
	newest, err := s.data.last(ctx, s.heldBy(node, "*"))
	if err != nil || newest.Sequence == 0 {
		return err
	}
	for _, note := range notes {
		session := lastName(note)
		takeover, err := s.nextTakeover(ctx, note)
		if err != nil {
			return err
		}
		switch tip, err := s.tip(ctx, session); {
		case tip.owner() == node && takeover > 0 && takeover <= MaxTakeovers:
			if !yield(session) {
				return errStop
			}
		case err == nil || errors.Is(err, stream.ErrNotFound):
			if err := s.data.purge(ctx, note, newest.Sequence); err != nil {
				return err
			}
		case errors.Is(err, ErrUnavailable) || ctx.Err() != nil:
			return err
		}
	}
	return nil
}

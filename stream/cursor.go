package stream

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/ohfw/ohfw/core"
)

// Live as a starting id skips the events that are already in the log.
const Live int64 = -1

// Filter selects what a reader gets. Its zero value is every stored event.
type Filter struct {
	// From is the first id, or Live.
	From int64
	// Kinds, if not empty, are the kinds of action and observation to get.
	Kinds []string
	// Actions adds actions of every kind to Kinds.
	Actions bool
	// Progress adds progress events. They are dropped while the reader lags.
	Progress bool
}

func (f *Filter) match(e *core.Event) bool {
	if e.ID == core.NoID {
		return f.Progress
	}
	return e.ID >= f.From && (len(f.Kinds) == 0 || f.Actions && e.Action != "" || slices.Contains(f.Kinds, e.Kind()))
}

// A cursor holds at most this much, and one event more.
const (
	batchEvents = 1024
	batchBytes  = 1 << 20
	idleBatch   = 64 // the most room that an idle cursor keeps
)

// cursor is one reader's place in the log. While it keeps up, appends fill its
// queue. Once that is full it reads from the store, so it loses nothing and
// holds up nobody.
type cursor struct {
	filter Filter
	wake   chan struct{}
	spare  []*core.Event // the batch that the reader has

	// Guarded by Stream.mu.
	queue  []*core.Event // shared among cursors, and never changed
	bytes  int
	behind bool
	next   int64 // while behind: the first id that is not in the queue
}

// attach returns a new cursor. The caller holds s.mu.
func (s *Stream) attach(f Filter) *cursor {
	if f.Kinds = slices.Clone(f.Kinds); f.From < 0 {
		f.From = s.next
	}
	c := &cursor{filter: f, wake: make(chan struct{}, 1), behind: f.From < s.next, next: f.From}
	s.cursors = append(s.cursors, c)
	return c
}

func (s *Stream) detach(c *cursor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cursors = slices.DeleteFunc(s.cursors, func(other *cursor) bool { return other == c })
}

// offer passes a new event to every cursor. The caller holds s.mu.
func (s *Stream) offer(e *core.Event) {
	for _, c := range s.cursors {
		c.offer(e)
	}
}

func (c *cursor) offer(e *core.Event) {
	if c.behind || !c.filter.match(e) {
		return
	}
	if len(c.queue) >= batchEvents || c.bytes >= batchBytes {
		if e.ID != core.NoID {
			c.behind, c.next = true, e.ID
		}
		return
	}
	c.queue, c.bytes = append(c.queue, e), c.bytes+e.Size()
	if len(c.queue) == 1 {
		c.poke()
	}
}

func (c *cursor) poke() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// take returns the next events, which stay valid until the next take, and the
// id up to which they cover the log. With nothing to read it reports idle.
func (s *Stream) take(ctx context.Context, c *cursor) (batch []*core.Event, upto int64, idle bool, err error) {
	clear(c.spare)
	s.mu.Lock()
	if upto = s.next; len(c.queue) > 0 || !c.behind {
		if c.behind {
			upto = c.next
		}
		c.queue, c.spare, c.bytes = c.spare[:0], c.queue, 0
		if idle = len(c.spare) == 0; idle && cap(c.queue)+cap(c.spare) > idleBatch {
			c.queue, c.spare = nil, nil
		}
		s.mu.Unlock()
		return c.spare, upto, idle, nil
	}
	next := c.next
	s.mu.Unlock()
	batch, upto, err = s.fetch(ctx, c, next, upto)
	return batch, upto, false, err
}

// fetch reads a batch for a cursor that is behind, from the store's events
// between from and upto, and returns the id that follows those that it read.
func (s *Stream) fetch(ctx context.Context, c *cursor, from, upto int64) ([]*core.Event, int64, error) {
	batch, next, size := c.spare[:0], from, 0
	for e, err := range s.Read(ctx, from) {
		if err != nil {
			return nil, 0, err
		}
		if next++; c.filter.match(&e) {
			batch = append(batch, new(e))
		}
		if size += e.Size(); next == upto || len(batch) == batchEvents || size >= batchBytes {
			break
		}
	}
	if next == from {
		return nil, 0, fmt.Errorf("event %d is missing from the store", next)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c.next, c.spare, c.behind = next, batch, next < s.next
	return batch, next, nil
}

// Follow yields the events that match f, old and new, in id order. It ends
// without an error after the last event of a closed stream, and otherwise with
// the cause of ctx or of a failed write. Live is resolved when Follow is called.
func (s *Stream) Follow(ctx context.Context, f Filter) iter.Seq2[core.Event, error] {
	if f.From < 0 {
		f.From = s.Len()
	}
	return sequence(func(yield func(core.Event) bool) error {
		s.mu.Lock()
		c := s.attach(f)
		s.mu.Unlock()
		defer s.detach(c)
		for ctx.Err() == nil {
			ended := context.Cause(s.ctx)
			batch, _, idle, err := s.take(ctx, c)
			for _, e := range batch {
				if !yield(*e) {
					return nil
				}
			}
			switch {
			case err != nil:
				return err
			case idle && errors.Is(ended, ErrClosed):
				return nil
			case idle && ended != nil:
				return ended
			case idle:
				select {
				case <-c.wake:
				case <-s.ctx.Done():
				case <-ctx.Done():
				}
			}
		}
		return context.Cause(ctx)
	})
}

package stream

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	"github.com/ohfw/ohfw/core"
)

// Subscriber describes one callback on a stream.
type Subscriber struct {
	// ID names the subscriber, and Callback tells its callbacks apart.
	// The pair must be unique on the stream.
	ID, Callback string
	Filter
	// Durable keeps the subscriber's place in the store, where it overrides
	// From the next time. After a crash, some events may come again.
	Durable bool
	// To receives the events, on a goroutine of its own. It may append and
	// cancel its subscription. An error or panic is counted and the event is passed.
	To core.Subscriber
}

// Batcher is a [core.Subscriber] that takes several events at once.
type Batcher interface {
	// ReceiveBatch returns how many of the first events it is done with, failed or
	// not, and at least one. The rest come again.
	// It must not keep the slice. A panic passes them all.
	ReceiveBatch(ctx context.Context, events []core.Event) (done int, err error)
}

// Status shows how a subscriber is doing.
type Status struct {
	ID        string `json:"id"`
	Callback  string `json:"callback,omitempty"`
	Lag       int64  `json:"lag"` // events in the log past its place
	Failures  int64  `json:"failures"`
	LastError string `json:"last_error,omitempty"`
}

// Subscription is a running [Subscriber].
type Subscription struct {
	stream *Stream
	cfg    Subscriber
	cursor *cursor
	ctx    context.Context
	cancel context.CancelFunc
	saved  time.Time
	copies []core.Event // room for a Batcher's next few events

	// Guarded by Stream.mu.
	status  Status
	place   int64 // events before this id are handled
	waiting bool
}

const (
	cursorBucket = "cursors"
	keptCopies   = 8
)

func (c *Subscriber) key() string { return strconv.Quote(c.ID) + c.Callback }

// Subscribe starts a subscriber. Subscribers have no order among themselves,
// and a slow or stuck one delays no other.
func (s *Stream) Subscribe(cfg Subscriber) (*Subscription, error) {
	if cfg.ID == "" || cfg.To == nil {
		return nil, errors.New("a subscriber needs an ID and a callback in To")
	}
	if cfg.Durable {
		saved, err := s.cfg.Store.Bucket(s.cfg.Session, cursorBucket).Get(s.ctx, cfg.key())
		if err == nil {
			cfg.From, err = strconv.ParseInt(string(saved), 10, 64)
			cfg.From = min(cfg.From, s.Len()) // The log may have lost events that were not synced.
		}
		if err != nil && !errors.Is(err, ErrNotFound) {
			return nil, fmt.Errorf("the place of subscriber %q: %w", cfg.ID, err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, context.Cause(s.ctx)
	}
	for _, other := range s.subscribers {
		if other.cfg.ID == cfg.ID && other.cfg.Callback == cfg.Callback {
			return nil, fmt.Errorf("subscriber %q has a callback %q already; choose another id", cfg.ID, cfg.Callback)
		}
	}
	sub := &Subscription{stream: s, cfg: cfg, cursor: s.attach(cfg.Filter), status: Status{ID: cfg.ID, Callback: cfg.Callback}}
	sub.place = sub.cursor.next
	sub.ctx, sub.cancel = context.WithCancel(context.Background())
	s.subscribers = append(s.subscribers, sub)
	go sub.run()
	return sub, nil
}

func (sub *Subscription) run() {
	s := sub.stream
	defer sub.Cancel()
	for sub.ctx.Err() == nil {
		batch, upto, idle, err := s.take(sub.ctx, sub.cursor)
		for pause := 50 * time.Millisecond; err != nil && pause < time.Second && sub.ctx.Err() == nil; pause *= 2 {
			time.Sleep(pause) // The fault may pass, as a shortage of descriptors does.
			batch, upto, idle, err = s.take(sub.ctx, sub.cursor)
		}
		if err != nil && sub.ctx.Err() == nil { // Going on without it would leave others waiting for ever.
			s.end(fmt.Errorf("subscriber %q cannot read the log of session %q: %w; resume the session once that is fixed", sub.cfg.ID, s.cfg.Session, err))
			return
		}
		if sub.deliver(batch, upto); sub.ctx.Err() != nil {
			return
		}
		s.mu.Lock()
		sub.place, sub.waiting = upto, idle
		s.moved.send()
		s.mu.Unlock()
		if idle {
			<-sub.cursor.wake
			s.mu.Lock()
			sub.waiting = false
			s.mu.Unlock()
		}
	}
}

// saveEvery is how often a durable subscriber's place is saved within a batch,
// so that a slow one gets on even if every run is cut short.
const saveEvery = 50 * time.Millisecond

func (sub *Subscription) deliver(batch []*core.Event, upto int64) {
	batcher, _ := sub.cfg.To.(Batcher)
	var copies []core.Event
	if batcher != nil {
		copies = slices.Grow(sub.copies, len(batch))
		for _, e := range batch {
			copies = append(copies, *e)
		}
		defer clear(copies)
		if cap(copies) <= keptCopies {
			sub.copies = copies[:0]
		}
	}
	for len(batch) > 0 && sub.ctx.Err() == nil {
		done := 1
		sub.try(func() (err error) {
			if batcher == nil {
				return sub.cfg.To.Receive(sub.ctx, *batch[0])
			}
			done = len(batch)
			done, err = batcher.ReceiveBatch(sub.ctx, copies[len(copies)-len(batch):])
			return err
		})
		batch = batch[min(max(done, 1), len(batch)):]
		if !sub.cfg.Durable || sub.ctx.Err() != nil || len(batch) > 0 && time.Since(sub.saved) < saveEvery {
			continue
		}
		place, s := upto, sub.stream
		if len(batch) > 0 {
			place = batch[0].ID
		}
		if place != core.NoID {
			sub.failed(s.cfg.Store.Bucket(s.cfg.Session, cursorBucket).Put(sub.ctx, sub.cfg.key(), strconv.AppendInt(nil, place, 10)))
			sub.saved = time.Now()
		}
	}
}

func (sub *Subscription) try(callback func() error) {
	defer func() {
		if v := recover(); v != nil {
			sub.failed(fmt.Errorf("panic: %v\n\n%s", v, debug.Stack()))
		}
	}()
	sub.failed(callback())
}

// failed counts err, unless it is nil or the subscription has ended.
func (sub *Subscription) failed(err error) {
	if err == nil || sub.ctx.Err() != nil {
		return
	}
	s := sub.stream
	text := s.cfg.Secrets.Hide(err.Error())
	s.mu.Lock()
	sub.status.Failures++
	sub.status.LastError = text
	n := sub.status.Failures
	s.mu.Unlock()
	if n <= 8 || n&(n-1) == 0 { // A subscriber that always fails must not flood the log.
		s.cfg.Logger.Warn("a subscriber failed", "session", s.cfg.Session, "subscriber", sub.cfg.ID, "failures", n, "error", text)
	}
}

// handled returns the id before which all is handled. The caller holds Stream.mu.
func (sub *Subscription) handled() int64 {
	if sub.waiting && len(sub.cursor.queue) == 0 {
		return sub.stream.next
	}
	return sub.place
}

// Cancel ends the subscription, and the context of a running callback, without waiting for it.
func (sub *Subscription) Cancel() {
	s := sub.stream
	sub.cancel()
	sub.cursor.poke()
	s.detach(sub.cursor)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscribers = slices.DeleteFunc(s.subscribers, func(other *Subscription) bool { return other == sub })
	s.moved.send()
}

// CatchUp waits until the subscriber has handled the events that are in the log
// now, or has stopped. Its own callback must not call it.
func (sub *Subscription) CatchUp(ctx context.Context) error {
	s := sub.stream
	want := s.Len()
	return s.until(ctx, func() bool { return sub.handled() >= want || sub.ctx.Err() != nil })
}

// until waits for a condition on subscribers, which it tests under s.mu.
func (s *Stream) until(ctx context.Context, done func() bool) error {
	for {
		s.mu.Lock()
		ok, moved := done(), s.moved.wait()
		s.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Subscribers returns the status of each running subscriber.
func (s *Stream) Subscribers() []Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make([]Status, len(s.subscribers))
	for i, sub := range s.subscribers {
		all[i] = sub.status
		all[i].Lag = max(s.next-sub.handled(), 0)
	}
	return all
}

// Settle waits until every subscriber has handled every event, those that they
// append meanwhile included. A callback must not call it.
func (s *Stream) Settle(ctx context.Context) error {
	return s.until(ctx, func() bool {
		return !slices.ContainsFunc(s.subscribers, func(sub *Subscription) bool { return sub.handled() < s.next })
	})
}

func (s *Stream) stopSubscribers(ctx context.Context) {
	err := s.Settle(ctx)
	for _, status := range s.Subscribers() {
		if err != nil && status.Lag > 0 {
			s.cfg.Logger.Warn("a subscriber had not caught up at close", "session", s.cfg.Session, "subscriber", status.ID, "lag", status.Lag)
		}
	}
	s.mu.Lock()
	subscribers := slices.Clone(s.subscribers)
	s.mu.Unlock()
	for _, sub := range subscribers {
		sub.Cancel()
	}
}

// Package stream is a session's ordered, durable log of events, and the
// subscribers that read it.
package stream

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/secret"
)

// Secrets is a set of values to keep out of the log. Its zero value is empty,
// and Add may be called at any time. Values under 12 characters are ignored.
type Secrets = secret.Set

// Config says which session to open.
type Config struct {
	Store   Store
	Session string
	// Secrets are masked in the payload of every event before it is stored.
	Secrets *Secrets
	// NoSync makes Sync skip the disk. Events then survive the process, but
	// the latest may be lost with the machine.
	NoSync bool
	// Logger hears of subscribers' failures. Nil means slog's default.
	Logger *slog.Logger
}

// Stream is the only writer of one session. It is safe for concurrent use.
type Stream struct {
	cfg     Config
	log     Log
	resumed int64
	ctx     context.Context // ends with the cause of Err
	end     context.CancelCauseFunc

	writing  sync.Mutex // held through an append; taken before mu
	line     []byte
	open     []int64          // actions without an answer, in order
	reported map[int64][]byte // the end of their progress
	claimed  bool
	guarded  core.Safeguards
	masked   atomic.Bool

	syncing sync.Mutex
	synced  int64

	mu          sync.Mutex
	next        int64 // changed under both writing and mu
	cursors     []*cursor
	subscribers []*Subscription
	moved       signal // a subscriber has handled events or stopped

	closing  sync.Once
	closeErr error
}

// Open creates or resumes a session.
func Open(ctx context.Context, cfg Config) (*Stream, error) {
	cfg.Logger = logger(cfg.Logger)
	s := &Stream{cfg: cfg, reported: map[int64][]byte{}}
	var err error
	s.log, err = cfg.Store.Open(ctx, cfg.Session, func(e core.Event) {
		s.track(&e)
		s.next++
	})
	if err != nil {
		return nil, err
	}
	if err := CheckWhole(ctx, cfg.Store, cfg.Session); err != nil {
		return nil, errors.Join(err, s.log.Close())
	}
	s.resumed = s.next
	s.ctx, s.end = context.WithCancelCause(context.Background())
	if log, ok := s.log.(Lease); ok {
		go func() {
			select {
			case err := <-log.Lost():
				_ = s.fail(err)
			case <-s.ctx.Done():
			}
		}()
	}
	return s, nil
}

func (s *Stream) track(e *core.Event) {
	if e.Action == "" && e.Cause.Valid {
		delete(s.reported, e.Cause.ID)
		switch i, open := slices.BinarySearch(s.open, e.Cause.ID); {
		case !open:
		case 2*i < len(s.open)-1: // Moving the shorter side keeps a long backlog cheap.
			copy(s.open[1:], s.open[:i])
			s.open = s.open[1:]
		default:
			s.open = slices.Delete(s.open, i, i+1)
		}
	} else if e.NeedsAnswer() {
		s.open = append(s.open, e.ID)
	}
	if e.Observation == core.KindSafeguardsChanged {
		s.guarded.Apply(*e)
	}
	if e.Masked {
		s.masked.Store(true)
	}
}

// Session returns the session's id.
func (s *Stream) Session() string { return s.cfg.Session }

// Store returns the store that holds the session.
func (s *Stream) Store() Store { return s.cfg.Store }

// Secrets returns the values that the stream masks.
func (s *Stream) Secrets() *Secrets { return s.cfg.Secrets }

// Masked reports whether a secret was hidden in any event of the log.
func (s *Stream) Masked() bool { return s.masked.Load() }

// Safeguards returns what [core.Safeguards.Names] does for the log so far.
func (s *Stream) Safeguards() (names []string, logged bool) {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.guarded.Names()
}

// Resumed returns how many events the log held when the stream was opened.
func (s *Stream) Resumed() int64 { return s.resumed }

// Len returns the number of events, which is the id of the next.
func (s *Stream) Len() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.next
}

// Unanswered returns the ids of the actions that await an answer, in order.
func (s *Stream) Unanswered() []int64 {
	s.writing.Lock()
	defer s.writing.Unlock()
	return slices.Clone(s.open)
}

// Context ends when the stream closes or its store fails, with that as its cause.
// Nothing can be appended afterwards.
func (s *Stream) Context() context.Context { return s.ctx }

// Append gives e its id and time, masks it, stores it and returns it as stored.
// It never waits for a subscriber. The event survives the process; see Sync.
//
// An observation with a Cause is an answer, and is refused with [ErrAnswer]
// unless that action awaits one.
func (s *Stream) Append(e core.Event) (core.Event, error) { return s.append(e, false) }

// Claim reserves answers and guard verdicts for the caller, who appends them
// through the returned function. A stream can be claimed once.
func (s *Stream) Claim() (func(core.Event) (core.Event, error), error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.claimed {
		return nil, errors.New("the session has a dispatcher already")
	}
	s.claimed = true
	return func(e core.Event) (core.Event, error) { return s.append(e, true) }, nil
}

func (s *Stream) append(e core.Event, claimant bool) (core.Event, error) {
	if err := s.prepare(&e); err != nil {
		return e, err
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	if err := s.admit(&e, claimant); err != nil {
		return e, err
	}
	e.ID, e.Time = s.next, time.UnixMicro(time.Now().UnixMicro()).UTC()
	line := append(e.AppendJSON(slices.Grow(s.line[:0], e.Size()+len(e.Content)/8+128)), '\n')
	if cap(line) <= 16<<10 {
		s.line = line
	}
	if len(line) > core.MaxEventSize {
		return e, tooLarge(len(line))
	}
	if err := s.log.Append(line); err != nil {
		return e, s.fail(err)
	}
	s.track(&e)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.next++
	s.offer(new(e))
	return e, nil
}

// prepare checks and masks an event, which needs no lock.
func (s *Stream) prepare(e *core.Event) (err error) {
	switch {
	case e.Size() > core.MaxEventSize:
		return tooLarge(e.Size())
	case 6*e.Size() > core.MaxEventSize && e.Size()+escapes(e.Content) > core.MaxEventSize:
		return tooLarge(e.Size() + escapes(e.Content)) // without encoding up to six times the limit
	case e.Source != core.SourceAgent && e.Source != core.SourceUser && e.Source != core.SourceEnvironment:
		return fmt.Errorf(`the event's source is %q; it must be "agent", "user" or "environment"`, e.Source)
	case e.Action != "" && e.Observation != "":
		return errors.New("an event is an action or an observation, not both")
	}
	if *e, err = e.Normalize(); err == nil {
		s.cfg.Secrets.HideEvent(e)
	}
	return err
}

// escapes returns the bytes that control characters add to text in JSON, at least.
func escapes(text string) (n int) {
	for i := range len(text) {
		if c := text[i]; c < ' ' && c != '\n' && c != '\r' && c != '\t' {
			n += len(`\u0000`) - 1
		}
	}
	return n
}

func tooLarge(size int) error {
	return core.Errorf(core.ErrTooLarge, "the event is %.1f MiB, over the limit of 16 MiB; pass large data in a file", float64(size)/(1<<20))
}

// admit checks an event against the log so far.
func (s *Stream) admit(e *core.Event, claimant bool) error {
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	answer := e.Action == "" && e.Cause.Valid
	if s.claimed && !claimant && (answer || e.Observation == core.KindGuardVerdict) {
		return fmt.Errorf("%w: only the dispatcher answers and judges actions", ErrAnswer)
	}
	if answer {
		if _, open := slices.BinarySearch(s.open, e.Cause.ID); !open {
			return fmt.Errorf("%w: event %d is not an action that awaits one", ErrAnswer, e.Cause.ID)
		}
	}
	for _, ref := range [...]core.Ref{e.Cause, e.About} {
		if ref.Valid && ref.ID >= s.next {
			return fmt.Errorf("the event refers to event %d, which does not exist", ref.ID)
		}
	}
	return nil
}

// fail ends the stream after a fault of the store.
func (s *Stream) fail(err error) error {
	s.end(fmt.Errorf("%w of session %q: %w; nothing more will run until that is fixed and the session is resumed", ErrWrite, s.cfg.Session, err))
	return context.Cause(s.ctx)
}

// Sync makes the events so far survive the machine. Callers that overlap share
// one write to the disk. It fails if the stream has ended, or if another writer
// has taken the session over.
func (s *Stream) Sync() error {
	checked := false
	if !s.cfg.NoSync {
		want := s.Len()
		s.syncing.Lock()
		defer s.syncing.Unlock()
		if s.synced < want && s.ctx.Err() == nil {
			s.synced, checked = s.Len(), true
			if err := s.log.Sync(); err != nil {
				return s.fail(err)
			}
		}
	}
	if log, ok := s.log.(Lease); ok && !checked && s.ctx.Err() == nil {
		if err := log.Check(); err != nil {
			return s.fail(err)
		}
	}
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	return nil
}

// Read yields the stored events from an id on. [Stream.Follow] also waits for new ones.
func (s *Stream) Read(ctx context.Context, from int64) iter.Seq2[core.Event, error] {
	return s.cfg.Store.Read(ctx, s.cfg.Session, from)
}

// Close lets subscribers catch up until ctx ends, and names in the log those
// that did not. It then syncs and releases the session. It returns the fault of
// an earlier write, if there was one.
func (s *Stream) Close(ctx context.Context) error {
	s.closing.Do(func() {
		s.stopSubscribers(ctx)
		s.writing.Lock()
		defer s.writing.Unlock()
		err := s.Sync()
		s.end(ErrClosed)
		s.syncing.Lock()
		defer s.syncing.Unlock()
		s.closeErr = errors.Join(err, s.log.Close())
	})
	return s.closeErr
}

func logger(l *slog.Logger) *slog.Logger {
	if l == nil {
		return slog.Default()
	}
	return l
}

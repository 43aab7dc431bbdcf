package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

const (
	// Beyond this many open sessions, the longest unused are closed without waiting for the idle timeout.
	maxOpenSessions = 1024
	// strayIdle is the idle timeout of a session that another node would serve better.
	strayIdle = 5 * time.Second
	// commandIdle is the idle timeout of a session whose shell may still be running a command.
	commandIdle = 24 * time.Hour
	// restCheck is how long a session has to show that it is at rest.
	restCheck = 200 * time.Millisecond
)

// keeper opens sessions for input, and closes them when they are idle. It leaves
// alone those that the host's owner opened.
type keeper struct {
	host            *ohfw.Host
	idle, strayIdle time.Duration
	most            int
	log             *slog.Logger
	opened          func(id string)

	// Optional. onOpen comes before a session's first use, and its error closes the
	// session. onDrain comes before the keeper's own end closes one.
	onOpen  func(*ohfw.Session) (stray bool, err error)
	onDrain func(*ohfw.Session)

	faults faults

	mu       sync.Mutex
	kept     map[string]*kept
	closed   bool
	uses     int64
	users    sync.WaitGroup
	trimming sync.Mutex
	trimDue  bool // a trim is waiting for its turn
}

// kept is a session that is in use, or that the keeper opened.
type kept struct {
	id   string
	turn sync.Mutex // held while the session opens or closes; taken before keeper.mu

	// Guarded by keeper.mu. session changes only under turn as well.
	session *ohfw.Session // nil unless the keeper opened it
	idle    time.Duration
	users   int
	lastUse int64
	seen    int64 // the log's length when the timer was set
	timer   *time.Timer
}

// use runs work with a session, which stays open meanwhile. check, which may
// refuse, comes first and is not overlapped by another use's opening.
func (k *keeper) use(ctx context.Context, cfg ohfw.SessionConfig, check func() error, work func(*ohfw.Session) error) error {
	k.mu.Lock()
	if k.closed {
		k.mu.Unlock()
		return errDraining
	}
	e := cmp.Or(k.kept[cfg.ID], &kept{id: cfg.ID})
	k.kept[cfg.ID] = e
	e.users++
	k.users.Add(1)
	k.mu.Unlock()
	defer k.release(e)

	session, err := k.open(ctx, e, cfg, check)
	if err != nil {
		return err
	}
	return work(session)
}

func (k *keeper) open(ctx context.Context, e *kept, cfg ohfw.SessionConfig, check func() error) (*ohfw.Session, error) {
	e.turn.Lock()
	defer e.turn.Unlock()
	if e.session != nil && e.session.Stream().Context().Err() != nil {
		k.report(e, k.shut(e)) // After a failed write, a session goes on only by being opened again.
	}
	if err := check(); err != nil {
		return nil, err
	}
	if session := k.host.Live(e.id); session != nil {
		return session, nil
	}
	session, err := k.host.Session(ctx, cfg)
	if err != nil {
		return nil, err
	}
	k.mu.Lock()
	e.session, e.idle = session, k.idle
	if len(k.kept) > k.most && !k.trimDue {
		k.trimDue = true
		go k.trim()
	}
	k.mu.Unlock()
	if k.onOpen != nil {
		if stray, err := k.onOpen(session); err != nil {
			k.report(e, k.shut(e))
			return nil, err
		} else if stray {
			k.mu.Lock()
			e.idle = min(k.idle, k.strayIdle)
			k.mu.Unlock()
		}
	}
	k.opened(e.id)
	return session, nil
}

// drop closes a session whose log has failed, which ends its processes.
func (k *keeper) drop(session *ohfw.Session) {
	k.mu.Lock()
	e := k.kept[session.ID()]
	k.mu.Unlock()
	if e == nil {
		return
	}
	e.turn.Lock()
	defer e.turn.Unlock()
	if e.session == session {
		k.report(e, k.shut(e))
	}
}

func (k *keeper) release(e *kept) {
	k.mu.Lock()
	defer k.mu.Unlock()
	e.users--
	k.users.Done()
	k.settle(e)
}

// settle restarts a session's idle time, or forgets it if it is not open. The caller holds k.mu.
func (k *keeper) settle(e *kept) {
	if e.timer != nil {
		e.timer.Stop()
	}
	switch {
	case e.session != nil && !k.closed:
		k.uses++
		e.lastUse, e.seen = k.uses, e.session.Stream().Len()
		e.timer = time.AfterFunc(e.idle, func() { k.expire(e, false) })
	case e.session == nil && e.users == 0 && k.kept[e.id] == e:
		delete(k.kept, e.id)
	}
}

// expire closes a session that is at rest. Unless early is set, its log must also
// have stood still since its idle time began, with no command left running.
func (k *keeper) expire(e *kept, early bool) {
	e.turn.Lock()
	defer e.turn.Unlock()
	k.mu.Lock()
	session, seen, spoken := e.session, e.seen, e.users > 0 || k.closed
	k.mu.Unlock()
	if session == nil || spoken {
		return
	}
	if atRest(session) && (early || session.Stream().Len() == seen && !leftRunning(session)) {
		k.report(e, k.shut(e))
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.settle(e)
}

// leftRunning reports whether a shell was still running a command at its last answer.
// Nothing tells when that ends, so it counts for commandIdle.
func leftRunning(session *ohfw.Session) bool {
	log := session.Stream()
	recent, _ := stream.Tail(log.Context(), log.Store(), log.Session(), stream.Query{
		From: log.Resumed(), Kinds: []string{core.KindRun, core.KindChangeAgentState}, Limit: 100,
	})
	running, static := map[string]bool{}, map[int64]bool{} // by agent; by action
	for _, e := range recent {
		switch {
		case e.Requested() == core.StateStopped:
			clear(running)
		case e.Action != "":
			static[e.ID] = e.Args.Get("is_static") == "true"
		case !static[e.Cause.ID]:
			running[e.Agent] = e.LeftRunning() && time.Since(e.Time) < commandIdle
		}
	}
	return slices.Contains(slices.Collect(maps.Values(running)), true)
}

func atRest(session *ohfw.Session) bool {
	ctx, cancel := context.WithTimeout(context.Background(), restCheck)
	defer cancel()
	_, err := session.Wait(ctx)
	return err == nil || session.Stream().Context().Err() != nil
}

// shut closes the session, if the keeper has it open. The caller holds e.turn.
func (k *keeper) shut(e *kept) error {
	if e.session == nil {
		return nil
	}
	k.faults.note(e.session)
	err := e.session.Close(context.Background()) // shutdown_timeout bounds it.
	k.mu.Lock()
	defer k.mu.Unlock()
	e.session = nil
	k.settle(e)
	return err
}

func (k *keeper) report(e *kept, err error) {
	if err != nil {
		k.log.Warn("a session did not close cleanly", "session", e.id, "error", k.host.Secrets().Hide(err.Error()))
	}
}

// byUse returns the sessions, longest unused first.
func (k *keeper) byUse() []*kept {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.SortedFunc(maps.Values(k.kept), func(a, b *kept) int { return cmp.Compare(a.lastUse, b.lastUse) })
}

func (k *keeper) trim() {
	k.trimming.Lock()
	defer k.trimming.Unlock()
	k.mu.Lock()
	k.trimDue = false
	k.mu.Unlock()
	for _, e := range k.byUse() {
		k.mu.Lock()
		enough := len(k.kept) <= k.most
		k.mu.Unlock()
		if enough {
			return
		}
		k.expire(e, true)
	}
}

// close closes every session, once its running actions are answered or ctx has ended.
func (k *keeper) close(ctx context.Context) error {
	k.mu.Lock()
	k.closed = true
	k.mu.Unlock()
	k.users.Wait()

	all := k.byUse()
	errs := make([]error, len(all))
	var closing sync.WaitGroup
	for i, e := range all {
		closing.Go(func() {
			e.turn.Lock()
			defer e.turn.Unlock()
			if e.session != nil {
				if k.onDrain != nil {
					k.onDrain(e.session)
				}
				_ = e.session.Drain(ctx) // Closing cancels what is left, and reports a failed log.
			}
			errs[i] = k.shut(e)
		})
	}
	closing.Wait()
	return errors.Join(errs...)
}

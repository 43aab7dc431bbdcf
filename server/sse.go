package server

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/ohfw/ohfw/core"
)

const (
	heartbeat = 15 * time.Second // keeps proxies from closing a quiet stream
	lastWrite = time.Second      // what a closing server allows a stream for its last events
)

// feed is one client's stream. While it keeps up, its session's relay fills its
// queue. Once that is full it reads from the store, so it loses nothing and holds up nobody.
type feed struct {
	*Server
	r     *request
	clip  int
	relay *relay
	woken chan struct{}

	// Guarded by relay.mu.
	queue  parcel
	next   int64 // the first id that is neither sent nor queued
	behind bool
}

func (s *Server) stream(r *request) error {
	f := &feed{Server: s, r: r, next: r.number("from", 0, 0, anyID), clip: r.clipLength(), woken: make(chan struct{}, 1)}
	if last := r.Header.Get("Last-Event-ID"); last != "" {
		f.next = r.parse("Last-Event-ID", last, 0, anyID) + 1
	}
	if r.fault != nil {
		return r.fault
	}
	total, err := s.length(r.Context(), r.session)
	if err != nil {
		return err
	}
	if f.next > total {
		return invalidf("session %q has %d events, so a stream cannot start at %d; start again from 0", r.session, total, f.next)
	}
	r.w.Header().Set("Content-Type", "text/event-stream")
	r.w.Header().Set("X-Accel-Buffering", "no")
	if r.Method == http.MethodHead {
		return nil
	}

	s.attach(f, r.session, total)
	defer f.relay.detach(f)
	ctx, cancel := context.WithCancel(r.Context())
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watching.Go(func() { f.endWithServer(ctx, cancel) })
	f.run(ctx)
	return nil
}

// endWithServer ends a stream that outstays the server.
func (f *feed) endWithServer(ctx context.Context, cancel func()) {
	select {
	case <-f.ended.Done():
	case <-ctx.Done():
		return
	}
	if pause(ctx, lastWrite) {
		cancel()
		_ = http.NewResponseController(f.r.w).SetWriteDeadline(time.Now())
	}
}

// run sends parcels until the relay ends, the log cannot be read, or the client has gone.
func (f *feed) run(ctx context.Context) {
	beat := time.NewTicker(heartbeat)
	defer beat.Stop()
	var p parcel
	p.addText("retry: 1000\n\n")
	for last := false; f.send(ctx, &p) == nil && !last; {
		var err error
		last, err = f.fill(ctx, &p, beat.C)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			p.addText(fmt.Sprintf("event: problem\ndata: %s\n\n", core.ObjectOf(f.explain(f.r, err))))
		}
	}
}

func (f *feed) send(ctx context.Context, p *parcel) error {
	if err := f.deliver(ctx, f.r, p); err != nil {
		return err
	}
	return http.NewResponseController(f.r.w).Flush()
}

// fill waits until it has put something in an empty parcel, or the stream is at its end.
func (f *feed) fill(ctx context.Context, p *parcel, beat <-chan time.Time) (last bool, err error) {
	r := f.relay
	for {
		r.mu.Lock()
		*p, f.queue = f.queue, *p
		behind, from, before, ended, fault := f.behind, f.next, r.next, r.ended, r.fault
		r.mu.Unlock()
		switch {
		case len(p.text) > 0:
			return false, nil
		case behind:
			err := f.catchUp(ctx, p, from, before)
			return err != nil, err
		case ended:
			return true, fault
		}
		select {
		case <-f.woken:
		case <-beat:
			p.addText(":\n\n")
			return false, nil
		case <-ctx.Done():
			return true, nil
		}
	}
}

// catchUp fills a parcel from the store.
func (f *feed) catchUp(ctx context.Context, p *parcel, from, before int64) error {
	next, err := f.scan(ctx, f.r.session, from, before, func(e core.Event) bool {
		addMessage(p, f.r.session, e, f.clip, &f.shelf)
		return !p.full()
	})
	f.relay.mu.Lock()
	defer f.relay.mu.Unlock()
	f.next, f.behind = next, next < f.relay.next
	return err
}

func (f *feed) wake() {
	select {
	case f.woken <- struct{}{}:
	default:
	}
}

// addMessage is [parcel.addEvent] for a stream.
func addMessage(p *parcel, session string, e core.Event, length int, to *shelf) {
	p.addText("id: ")
	p.text = strconv.AppendInt(p.text, e.ID, 10)
	p.addText("\ndata: ")
	p.addEvent(session, e, length, to)
	p.addText("\n\n")
}

func progressMessage(e core.Event) *parcel {
	e, _ = e.Normalize() // Progress may end within a character.
	return &parcel{text: append(appendLine([]byte("event: progress\ndata: "), e), "\n\n"...)}
}

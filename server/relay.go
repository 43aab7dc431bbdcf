package server

import (
	"context"
	"sync"
	"unicode/utf8"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

// relay follows one session for all of its feeds, and never waits for any of them.
type relay struct {
	server  *Server
	session string
	stop    context.CancelFunc
	stopped chan struct{}

	mu    sync.Mutex
	feeds map[*feed]bool
	next  int64 // the id that it passes on next; only its own goroutine changes that
	ended bool
	fault error // why it ended, unless the server closed
}

// relays are the running ones, by session.
type relays struct {
	mu   sync.Mutex // taken before a relay's own
	byID map[string]*relay
}

// attach adds a feed to its session's relay. If there is none, one starts after the first total events.
func (s *Server) attach(f *feed, session string, total int64) {
	s.relays.mu.Lock()
	defer s.relays.mu.Unlock()
	r := s.relays.byID[session]
	if r == nil {
		ctx, stop := context.WithCancel(context.Background())
		r = &relay{server: s, session: session, stop: stop, stopped: make(chan struct{}), feeds: map[*feed]bool{}, next: total}
		s.relays.byID[session] = r
		go r.run(ctx)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.feeds[f] = true
	f.relay, f.behind = r, f.next < r.next
}

// detach removes a feed, and with the last one ends the relay.
func (r *relay) detach(f *feed) {
	r.server.relays.mu.Lock()
	r.mu.Lock()
	delete(r.feeds, f)
	last := len(r.feeds) == 0
	r.mu.Unlock()
	if last {
		r.unlist()
	}
	r.server.relays.mu.Unlock()
	if last {
		r.stop()
		<-r.stopped
	}
}

// unlist leaves new feeds to a new relay. The caller holds relays.mu.
func (r *relay) unlist() {
	if byID := r.server.relays.byID; byID[r.session] == r {
		delete(byID, r.session)
	}
}

func (r *relay) run(ctx context.Context) {
	defer close(r.stopped)
	err := r.follow(ctx)
	r.server.relays.mu.Lock()
	defer r.server.relays.mu.Unlock()
	r.unlist()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended, r.fault = true, err
	for f := range r.feeds {
		f.wake()
	}
}

// follow passes events on until the server closes, and then the last ones.
func (r *relay) follow(ctx context.Context) (err error) {
	s := r.server
	open, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ended, cancel)()
	for err == nil && open.Err() == nil {
		if session := s.live(r.session); session != nil {
			err = r.followLive(open, session)
		} else {
			err = r.followStore(open)
		}
	}
	if err != nil || ctx.Err() != nil {
		return err
	}
	for e, err := range s.store.Read(ctx, r.session, r.next) {
		if err != nil {
			return err
		}
		r.pass(e)
	}
	return nil
}

// followLive passes events and progress on until the session closes or ctx ends.
func (r *relay) followLive(ctx context.Context, session *ohfw.Session) error {
	log := session.Stream()
	for e, err := range log.Follow(ctx, stream.Filter{From: r.next, Progress: true}) {
		switch {
		case err == nil && e.ID == core.NoID:
			r.passProgress(e)
		case err == nil:
			r.pass(e)
		case ctx.Err() == nil && log.Context().Err() == nil:
			return err
		}
	}
	return logFault(session)
}

// followStore passes stored events on until the session is live here or ctx ends.
func (r *relay) followStore(ctx context.Context) error {
	s := r.server
	closed, cancel := s.openings.until(ctx, r.session)
	defer cancel()
	if s.live(r.session) != nil {
		return nil
	}
	for e, err := range s.store.Follow(closed, r.session, r.next) {
		if closed.Err() != nil {
			break
		} else if err != nil {
			return err
		}
		r.pass(e)
		if s.live(r.session) != nil { // The host's owner may have opened it.
			break
		}
	}
	return nil
}

// pass queues an event for each feed that waits for it. One whose queue is full falls behind.
func (r *relay) pass(e core.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.next = e.ID + 1
	byClip := map[int]*parcel{}
	for f := range r.feeds {
		f.behind = f.behind || f.next == e.ID && f.queue.full()
		if f.behind || f.next != e.ID {
			continue
		}
		if byClip[f.clip] == nil {
			byClip[f.clip] = &parcel{}
			addMessage(byClip[f.clip], r.session, e, f.clip, nil)
		}
		f.queue.addParcel(byClip[f.clip])
		f.next++
		f.wake()
	}
}

// passProgress queues progress, in pieces, for each feed that has had every event and has room.
func (r *relay) passProgress(e core.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for rest, wanted := e.Content, true; rest != "" && wanted; {
		e.Content, rest = cutPiece(rest)
		message := progressMessage(e)
		wanted = false
		for f := range r.feeds {
			if !f.behind && f.next == r.next && !f.queue.full() {
				f.queue.addParcel(message)
				f.wake()
				wanted = true
			}
		}
	}
}

// cutPiece splits text after at most largeEvent bytes, between characters.
func cutPiece(text string) (piece, rest string) {
	end := min(len(text), largeEvent)
	for end < len(text) && end > largeEvent-utf8.UTFMax && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end], text[end:]
}

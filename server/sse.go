package server

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

const (
	heartbeat = 15 * time.Second
	lastWrite = time.Second // what a closing server allows a stream for its last events
)

// feed is one client's stream. It has its own place in the log and no queue, so
// a slow client costs no memory and delays nobody.
type feed struct {
	*Server
	r    *request
	next int64
	clip int

	mu   sync.Mutex // the heartbeat writes too
	out  *bufio.Writer
	gone context.CancelFunc
}

func (s *Server) stream(r *request) error {
	f := &feed{Server: s, r: r, next: r.number("from", 0, 0, anyID), clip: r.clipLength(), out: bufio.NewWriterSize(r, 16<<10)}
	if last := r.Header.Get("Last-Event-ID"); last != "" {
		f.next = r.parse("Last-Event-ID", last, 0, anyID) + 1
	}
	if r.fault != nil {
		return r.fault
	}
	total, err := s.store.Len(r.Context(), r.session)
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

	var ctx context.Context
	var beating sync.WaitGroup
	ctx, f.gone = context.WithCancel(r.Context())
	defer beating.Wait()
	defer f.gone()
	beating.Go(func() { f.beat(ctx) })

	f.write([]byte("retry: 1000\n\n"), true)
	for err == nil && ctx.Err() == nil && s.ended.Err() == nil {
		if session := s.live(r.session); session != nil {
			err = f.followLive(ctx, session)
		} else {
			err = f.followStore(ctx)
		}
	}
	if err == nil && ctx.Err() == nil {
		err = f.catchUp(ctx)
	}
	if err != nil && ctx.Err() == nil {
		f.write(fmt.Appendf(nil, "event: problem\ndata: %s\n\n", core.ObjectOf(s.explain(r, err))), true)
	}
	return nil
}

// beat keeps proxies from closing a quiet stream, and ends one that outstays the server.
func (f *feed) beat(ctx context.Context) {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			f.write([]byte(":\n\n"), true)
		case <-f.ended.Done():
			select {
			case <-time.After(lastWrite):
				f.gone()
				_ = http.NewResponseController(f.r.w).SetWriteDeadline(time.Now())
			case <-ctx.Done():
			}
			return
		case <-ctx.Done():
			return
		}
	}
}

// write sends text, and ends the feed if the client has gone.
func (f *feed) write(text []byte, flush bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	_, err := f.out.Write(text)
	if flush && err == nil {
		if err = f.out.Flush(); err == nil {
			err = http.NewResponseController(f.r.w).Flush()
		}
	}
	if err != nil {
		f.gone()
	}
}

func (f *feed) send(e core.Event, flush bool) {
	message := make([]byte, 0, min(e.Size(), 64<<10)+128)
	if e.ID == core.NoID {
		e, _ = e.Normalize() // Progress may end within a character.
		message = append(message, "event: progress"...)
	} else {
		e, f.next = clip(e, f.clip), e.ID+1
		message = strconv.AppendInt(append(message, "id: "...), e.ID, 10)
	}
	message = append(e.AppendJSON(append(message, "\ndata: "...)), "\n\n"...)
	if bytes.IndexByte(message, '\r') >= 0 { // In JSON it is white space; here it would end the line.
		message = bytes.ReplaceAll(message, []byte("\r"), nil)
	}
	f.write(message, flush)
}

// followLive sends events and progress until the session or the server closes.
func (f *feed) followLive(ctx context.Context, session *ohfw.Session) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(f.ended, cancel)()
	log := session.Stream()
	for e, err := range log.Follow(ctx, stream.Filter{From: f.next, Progress: true}) {
		if err != nil && ctx.Err() == nil && log.Context().Err() == nil {
			return err
		} else if err == nil {
			f.send(e, e.ID == core.NoID || e.ID+1 == log.Len())
		}
	}
	return nil
}

// followStore sends stored events until the session is live here or the server closes.
func (f *feed) followStore(ctx context.Context) error {
	closed, cancel := f.openings.until(ctx, f.r.session)
	defer cancel()
	defer context.AfterFunc(f.ended, cancel)()
	if err := f.catchUp(ctx); err != nil || f.live(f.r.session) != nil {
		return err
	}
	for e, err := range f.store.Follow(closed, f.r.session, f.next) {
		if closed.Err() != nil {
			break
		} else if err != nil {
			return err
		}
		if f.send(e, true); f.live(f.r.session) != nil { // The host's owner may have opened it.
			break
		}
	}
	return nil
}

func (f *feed) catchUp(ctx context.Context) error {
	for e, err := range f.store.Read(ctx, f.r.session, f.next) {
		if err != nil || ctx.Err() != nil {
			return err
		}
		f.send(e, false)
	}
	f.write(nil, true)
	return nil
}

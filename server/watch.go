package server

import (
	"context"
	"sync"
	"time"

	"github.com/ohfw/ohfw/stream"
)

const (
	// Following a file takes one of the user's inotify instances, of which Linux allows 128.
	maxWatches = 32
	// recheck is how often the other sessions are looked at.
	recheck = time.Second
)

// watchers tells streams when a session that is not live here has grown. All
// streams of a session share one watcher.
type watchers struct {
	mu        sync.Mutex
	bySession map[string]*watcher
	following int
}

type watcher struct {
	readers map[chan struct{}]bool
	stop    context.CancelFunc
}

// join returns a channel that receives after the session has grown beyond total
// events or is opened here, and possibly at other times.
func (ws *watchers) join(store stream.Store, session string, total int64) (changed chan struct{}, leave func()) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.bySession[session]
	if w == nil {
		ctx, stop := context.WithCancel(context.Background())
		w = &watcher{map[chan struct{}]bool{}, stop}
		if ws.bySession == nil {
			ws.bySession = map[string]*watcher{}
		}
		ws.bySession[session] = w
		go ws.watch(ctx, store, session, total)
	}
	changed = make(chan struct{}, 1)
	w.readers[changed] = true
	return changed, func() {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		if delete(w.readers, changed); len(w.readers) == 0 {
			w.stop()
			delete(ws.bySession, session)
		}
	}
}

func (ws *watchers) watch(ctx context.Context, store stream.Store, session string, from int64) {
	if _, files := store.(stream.FileStore); ws.count(1) <= maxWatches || !files {
		// If this fails, as when inotify has run out, readers meet any lasting fault themselves.
		for range store.Follow(ctx, session, from) {
			ws.wake(session)
		}
	}
	ws.count(-1)
	for {
		select {
		case <-time.After(recheck):
			ws.wake(session)
		case <-ctx.Done():
			return
		}
	}
}

func (ws *watchers) count(more int) int {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.following += more
	return ws.following
}

func (ws *watchers) wake(session string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.bySession[session]; w != nil {
		for reader := range w.readers {
			select {
			case reader <- struct{}{}:
			default:
			}
		}
	}
}

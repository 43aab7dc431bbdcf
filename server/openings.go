package server

import (
	"context"
	"sync"
)

// openings tells streams that their session has opened here, and so has progress to show.
type openings struct {
	mu      sync.Mutex
	waiting map[string]map[*context.CancelFunc]bool // by session
}

// until returns a context that ends when the session next opens.
func (o *openings) until(ctx context.Context, session string) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.waiting[session] == nil {
		o.waiting[session] = map[*context.CancelFunc]bool{}
	}
	o.waiting[session][&cancel] = true
	return ctx, func() {
		cancel()
		o.mu.Lock()
		defer o.mu.Unlock()
		if delete(o.waiting[session], &cancel); len(o.waiting[session]) == 0 {
			delete(o.waiting, session)
		}
	}
}

func (o *openings) announce(session string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for cancel := range o.waiting[session] {
		(*cancel)()
	}
}

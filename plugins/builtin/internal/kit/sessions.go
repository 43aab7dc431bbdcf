package kit

import (
	"context"
	"sync"

	"github.com/ohfw/ohfw/plugins/sdk"
)

// Sessions holds a plugin's state for each session. It is safe for concurrent use.
// EndSession and Close are the plugin's hooks of those names.
type Sessions[S any] struct {
	// New makes a session's state at its first call. It must not block.
	New func(*sdk.Call) S
	// End, if set, releases it. That may come during a call.
	End func(S)

	mu     sync.Mutex
	states map[string]S
}

// Get returns the state of a call's session.
func (t *Sessions[S]) Get(call *sdk.Call) S {
	t.mu.Lock()
	defer t.mu.Unlock()
	state, ok := t.states[call.Session]
	if !ok {
		if t.states == nil {
			t.states = map[string]S{}
		}
		state = t.New(call)
		t.states[call.Session] = state
	}
	return state
}

// EndSession ends one session's state. A later call makes it anew.
func (t *Sessions[S]) EndSession(_ context.Context, session string) {
	t.mu.Lock()
	state, ok := t.states[session]
	delete(t.states, session)
	t.mu.Unlock()
	if ok && t.End != nil {
		t.End(state)
	}
}

// Close ends every session's state, all at once, and waits for that.
func (t *Sessions[S]) Close(ctx context.Context) error {
	var ending sync.WaitGroup
	t.mu.Lock()
	for session := range t.states {
		ending.Go(func() { t.EndSession(ctx, session) })
	}
	t.mu.Unlock()
	ending.Wait()
	return nil
}

package kit

import (
	"context"
	"sync"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// Program is a running program.
type Program interface {
	// Alive reports whether it can serve a call.
	Alive() bool
	// Stop ends it and waits for that. It may come during a call, and more than once.
	Stop()
}

// Residents keeps one program running for each session.
type Residents[P Program] struct {
	Sessions[*slot[P]]
	kind  string
	start func(context.Context, *sdk.Call) (P, error)
}

// NewResidents returns Residents whose programs come from start, and give observations of one kind.
func NewResidents[P Program](kind string, start func(context.Context, *sdk.Call) (P, error)) *Residents[P] {
	r := &Residents[P]{kind: kind, start: start}
	r.New = func(*sdk.Call) *slot[P] { return &slot[P]{turn: make(chan struct{}, 1)} }
	r.End = (*slot[P]).end
	return r
}

type slot[P Program] struct {
	turn     chan struct{} // holds a token during a call
	replaced bool          // guarded by turn

	mu      sync.Mutex
	program *P // written with both turn and mu
	ended   bool
}

// Use calls f with the session's program, starting one if none is alive. Calls
// of one session take turns. replaced says that the session had another program,
// perhaps under an earlier host; it stays true until f has given an answer.
func (r *Residents[P]) Use(ctx context.Context, call *sdk.Call, f func(program P, replaced bool) (sdk.Result, error)) (sdk.Result, error) {
	s := r.Get(call)
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return sdk.Result{}, ctx.Err()
	}
	if s.program == nil || !(*s.program).Alive() {
		if err := r.renew(ctx, call, s); err != nil {
			return sdk.Result{}, err
		}
	}
	result, err := f(*s.program, s.replaced)
	s.replaced = s.replaced && err != nil
	return result, err
}

func (r *Residents[P]) renew(ctx context.Context, call *sdk.Call, s *slot[P]) error {
	if s.replaced = s.program != nil; s.replaced {
		(*s.program).Stop()
	}
	program, err := r.start(ctx, call)
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.program = &program
	ended := s.ended
	s.mu.Unlock()
	if ended {
		program.Stop()
		return core.Errorf(core.ErrCancelled, "the session has ended")
	}
	if !s.replaced {
		// Without a store, only the remark about a resumed session is lost.
		if _, s.replaced, _ = call.KV().Get("started"); !s.replaced {
			_ = call.KV().Put("started", []byte("1"))
			for e := range History(call, 0, r.kind) {
				if s.replaced = e.Action == ""; s.replaced {
					break
				}
			}
		}
	}
	return nil
}

func (s *slot[P]) end() {
	s.mu.Lock()
	program := s.program
	s.ended = true
	s.mu.Unlock()
	if program != nil {
		(*program).Stop()
	}
}

// Package resident serves the built-ins that keep one program running for each session.
package resident

import (
	"context"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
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

// Table holds each session's program.
type Table[P Program] struct {
	// Start starts the program for a call's session.
	Start func(ctx context.Context, call *sdk.Call) (P, error)

	mu    sync.Mutex
	slots map[string]*slot[P]
}

type slot[P Program] struct {
	turn    chan struct{} // holds a token during a call
	program *P            // written with both the turn and the table's lock
	ended   bool
}

// Use calls f with the session's program, starting one if none is alive. Calls
// of one session take turns. restarted says that the session had another before,
// perhaps under an earlier host.
func (t *Table[P]) Use(ctx context.Context, call *sdk.Call, f func(program P, restarted bool) (sdk.Result, error)) (sdk.Result, error) {
	s := t.slot(call.Session)
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return sdk.Result{}, ctx.Err()
	}
	if s.program != nil {
		if (*s.program).Alive() {
			return f(*s.program, false)
		}
		(*s.program).Stop()
	}
	program, err := t.Start(ctx, call)
	if err != nil {
		return sdk.Result{}, err
	}
	t.mu.Lock()
	restarted, ended := s.program != nil, s.ended
	s.program = &program
	t.mu.Unlock()
	if ended {
		program.Stop()
		return sdk.Result{}, core.Errorf(core.ErrCancelled, "the session has ended")
	}
	if !restarted {
		// Without a store, only the remark about a resumed session is lost.
		if _, restarted, _ = call.KV().Get("started"); !restarted {
			_ = call.KV().Put("started", []byte("1"))
		}
	}
	return f(program, restarted)
}

func (t *Table[P]) slot(session string) *slot[P] {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.slots == nil {
		t.slots = map[string]*slot[P]{}
	}
	if t.slots[session] == nil {
		t.slots[session] = &slot[P]{turn: make(chan struct{}, 1)}
	}
	return t.slots[session]
}

// EndSession stops a session's program, even during a call.
func (t *Table[P]) EndSession(_ context.Context, session string) {
	var program *P
	t.mu.Lock()
	if s := t.slots[session]; s != nil {
		program, s.ended = s.program, true
		delete(t.slots, session)
	}
	t.mu.Unlock()
	if program != nil {
		(*program).Stop()
	}
}

// Close stops every program.
func (t *Table[P]) Close(ctx context.Context) error {
	t.mu.Lock()
	sessions := slices.Collect(maps.Keys(t.slots))
	t.mu.Unlock()
	for _, session := range sessions {
		t.EndSession(ctx, session)
	}
	return nil
}

// Find returns the absolute path of the configured program, or else of the first
// of its usual names. If there is none, unavailable says what to do. table is
// the name of the program's settings.
func Find(configured string, usual []string, table, install string) (path, unavailable string) {
	if runtime.GOOS == "windows" {
		return "", "it does not run on Windows; use WSL"
	}
	if configured != "" {
		usual = []string{configured}
	}
	var err error
	for _, name := range usual {
		if path, err = exec.LookPath(name); err == nil {
			if path, err = filepath.Abs(path); err == nil {
				return path, ""
			}
		}
	}
	if configured != "" {
		return "", fmt.Sprintf("path under [%s] names no program (%v); correct it, or install %s", table, err, install)
	}
	return "", fmt.Sprintf("install %s, or set path under [%s]", install, table)
}

// Tool returns a tool that shows a model only the named arguments of A, of which
// the first is required.
func Tool[A any](name, description string, arguments ...string) core.Tool {
	schema, err := sdk.Schema[A]()
	if err != nil {
		panic(err) // A is one of core's types.
	}
	var shown core.Object
	for _, argument := range arguments {
		shown = shown.With(argument, schema.Object("properties").Object(argument))
	}
	return core.Tool{Name: name, Description: description, Schema: schema.With("properties", shown).With("required", arguments[:1])}
}

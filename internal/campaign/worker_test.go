//go:build linux

package campaign

import (
	"context"
	"errors"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/stream"
)

// worker is the user of one session.
type worker struct {
	*host
	number  int
	random  *rand.Rand
	session *ohfw.Session
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// kinds returns what the session asks for. Shells and WASM instances are slow to start, so only some have one.
func (w *worker) kinds() []string {
	return [][]string{{"run", "native"}, {"wasm", "native"}, {"process", "native"}, {"native"}}[w.number%4]
}

func (w *worker) run() {
	ctx := context.Background()
	for !w.calm.Load() {
		w.open()
		for !w.calm.Load() && w.session.Stream().Context().Err() == nil && w.random.IntN(1000) > 0 {
			w.step()
		}
		if err := w.session.Close(ctx); errors.Is(err, syscall.EFBIG) {
			report("count", "sessions ended by a failed write")
		} else {
			must(err)
		}
	}
	w.open()
	w.recover()
	must(w.session.Close(ctx))
}

func (w *worker) open() {
	var err error
	eventually(func() bool {
		w.session, err = w.Session(context.Background(), ohfw.SessionConfig{ID: sessionID(w.number), Workspace: filepath.Join(w.Dir, "workspace")})
		return !errors.Is(err, syscall.EFBIG)
	})
	must(err)
	report("count", "sessions opened")
}

// recover checks that all works again once the faults have ended, and lets subscribers catch up.
func (w *worker) recover() {
	for _, kind := range w.kinds() {
		var err error
		if !eventually(func() bool { err = w.do(w.action(kind, ""), patience); return err == nil }) {
			violation("%s does not recover: %v", kind, err)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_, err := w.session.Wait(ctx)
	must(err)
	log := w.session.Stream()
	if !eventually(func() bool {
		return !slices.ContainsFunc(log.Subscribers(), func(s stream.Status) bool { return s.Lag > 0 })
	}) {
		violation("subscribers do not catch up: %+v", log.Subscribers())
	}
}

func (w *worker) action(kind, then string) core.Event {
	if kind != core.KindRun {
		return core.NewAction(core.SourceUser, kind, args{w.token(), then})
	}
	token := w.token()
	rest := map[string]string{"fail": "; sleep 600 &", "panic": "; exit 3", "wait": "; sleep 600"}[then]
	return core.NewAction(core.SourceUser, kind, core.RunArgs{Command: "echo " + token + ", >>effects" + rest})
}

// do runs an action, and cancels it after the given time.
func (w *worker) do(action core.Event, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	answer, err := w.session.DoEvent(ctx, action)
	if answer.Cause.Valid {
		acknowledge("event", w.session.ID(), answer)
	}
	if limit == patience && ctx.Err() != nil {
		panic("an action hangs: " + string(action.AppendJSON(nil)))
	}
	return err
}

// step does one random thing. Whatever its error, the log is what is judged.
func (w *worker) step() {
	r, s := w.random, w.session
	kind, moment := pick(r, w.kinds()...), time.Duration(1+r.IntN(3000))*time.Microsecond
	plugin := slices.Contains(runtimes, kind)
	switch roll := r.IntN(1000); {
	case roll < 30:
		_ = w.do(w.action(kind, ""), moment/4)
	case roll < 40:
		_ = w.do(w.action(kind, "fail"), patience)
	case roll < 43:
		_ = w.do(w.action(kind, "panic"), patience)
	case roll < 46:
		_ = w.do(w.action(kind, "wait"), moment)
	case roll < 49:
		action := w.action(kind, "wait")
		action.Timeout = time.Millisecond + moment
		_ = w.do(action, patience)
		if kind == core.KindRun { // The command goes on after its timeout.
			_ = w.do(core.NewAction(core.SourceUser, kind, core.RunArgs{Reset: true}), patience)
		}
	case roll < 55: // a queue, which is left to run or cancelled
		for range 2 + r.IntN(6) {
			if e, err := s.Append(w.action(pick(r, w.kinds()...), "")); err == nil {
				acknowledge("event", s.ID(), e)
			}
		}
		_ = pick(r, s.Interrupt, s.Stop, func() error { return nil })()
	case roll < 75 && w.number%4 >= 2:
		ctx, cancel := context.WithTimeout(context.Background(), 10*moment)
		defer cancel()
		_, _ = s.Run(ctx, "Go on.")
	case roll < 200 && plugin:
		verdict := pick(r, core.Allow, core.Deny, core.Ask, core.Rewrite)
		_ = w.do(w.action("gated_"+kind, string(verdict)), pick(r, patience, patience, moment))
	case roll < 230 && plugin:
		_, _ = s.Append(core.NewObservation("note_"+kind, "", nil))
	default:
		_ = w.do(w.action(kind, ""), patience)
	}
}

// model returns a script that calls tools, delegates and fails.
func (h *host) model() func(*llm.Request) llmtest.Turn {
	var mu sync.Mutex
	r := rand.New(rand.NewPCG(h.Seed, 1<<32))
	return func(request *llm.Request) llmtest.Turn {
		mu.Lock()
		defer mu.Unlock()
		switch roll := r.IntN(100); {
		case h.calm.Load() || len(request.Tools) == 0 || roll < 10:
			return llmtest.Say("That is all.")
		case roll < 20:
			report("count", "fault: provider error")
			return pick(r, llmtest.Turn{Text: "Half a", Cut: true}, llmtest.Turn{Fail: pick(r, llm.ErrServer, llm.ErrRateLimit, llm.ErrAuth, llm.ErrOverflow)})
		case roll < 23:
			return llmtest.Call(pick(r, "no_such_tool", "native"), "{")
		case roll < 28:
			return llmtest.Call("delegate", `{"task":"`+h.token()+`"}`)
		}
		var turn llmtest.Turn
		for range 1 + r.IntN(3) {
			call := pick(r, [2]string{"native"}, [2]string{"native", "fail"}, [2]string{"process"}, [2]string{"gated_process", string(core.Ask)})
			turn = turn.And(call[0], string(core.ObjectOf(args{h.token(), call[1]})))
		}
		return turn
	}
}

package registry_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/signal.loop")) }

const textSchema = `{"type":"object","properties":{"text":{"type":"string"},"n":{"type":"integer"},"path":{"type":"string"},
	"list":{"type":"array","items":{"type":"string"}}},"required":["text"],"additionalProperties":false}`

func handler(kind string, f core.HandlerFunc) registry.Handler {
	return registry.Handler{Spec: core.Spec{Kind: kind}, Handler: f}
}

func echo() registry.Handler {
	h := handler("echo", func(_ context.Context, c *core.Call) (core.Result, error) {
		return core.Result{Content: "said " + c.Args.String("text")}, nil
	})
	h.Schema = textSchema
	return h
}

func guard(name string, f func(*core.Call) core.Verdict) registry.Guard {
	return registry.Guard{Name: name, Guard: core.GuardFunc(func(_ context.Context, c *core.Call) (core.Verdict, error) { return f(c), nil })}
}

type session struct {
	*registry.Dispatcher
	t         testing.TB
	registry  *registry.Registry
	stream    *stream.Stream
	cfg       stream.Config
	workspace string
}

func start(t testing.TB, cfg stream.Config, p registry.Plugin) *session {
	t.Helper()
	if cfg.Session, p.Name = "s", "test"; cfg.Store == nil {
		cfg.Store = stream.NewMemoryStore()
	}
	s := &session{t: t, registry: &registry.Registry{}, cfg: cfg, workspace: t.TempDir()}
	if err := s.registry.Add(p); err != nil {
		t.Fatal(err)
	}
	s.open()
	t.Cleanup(s.close)
	return s
}

func (s *session) open() {
	s.t.Helper()
	var err error
	if s.stream, err = stream.Open(s.t.Context(), s.cfg); err == nil {
		s.Dispatcher, err = s.registry.Attach(s.t.Context(), s.stream, s.workspace)
	}
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *session) close() {
	s.Close()
	_ = s.stream.Close(context.Background())
}

// crash ends the session as a dying host would: nothing more is written.
func (s *session) crash() {
	_ = s.stream.Close(context.Background())
	s.Close()
}

func (s *session) do(kind string, args core.Object) (core.Event, error) {
	return s.Do(s.t.Context(), core.NewAction(core.SourceAgent, kind, args))
}

func (s *session) send(e core.Event) int64 {
	s.t.Helper()
	e, err := s.stream.Append(e)
	if err != nil {
		s.t.Fatal(err)
	}
	return e.ID
}

func (s *session) act(kind string, args core.Object) int64 {
	return s.send(core.NewAction(core.SourceAgent, kind, args))
}

func (s *session) until(match func(core.Event) bool) core.Event {
	s.t.Helper()
	for e, err := range s.stream.Follow(s.t.Context(), stream.Filter{}) {
		if err != nil {
			s.t.Fatal(err)
		}
		if match(e) {
			return e
		}
	}
	s.t.Fatal("the stream closed")
	return core.Event{}
}

func (s *session) answer(id int64) core.Event {
	return s.until(func(e core.Event) bool { return e.Answers(id) })
}

func (s *session) question(id int64) core.Event {
	return s.until(func(e core.Event) bool { return e.About == core.RefTo(id) && e.Extras.String("verdict") == "ask" })
}

// wantLog compares the log's kinds, with the error id or verdict where there is one.
func (s *session) wantLog(want string) {
	s.t.Helper()
	var got []string
	for e, err := range s.stream.Read(s.t.Context(), 0) {
		if err != nil {
			s.t.Fatal(err)
		}
		word := e.Kind()
		if detail := e.Extras.String("error_id") + e.Extras.String("verdict"); detail != "" {
			word = detail
		}
		if e.Cause.Valid {
			word += fmt.Sprintf("<%d", e.Cause.ID)
		}
		got = append(got, word)
	}
	if strings.Join(got, " ") != want {
		s.t.Errorf("the log is\n%s, want\n%s", strings.Join(got, " "), want)
	}
}

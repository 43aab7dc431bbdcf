package agent_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/llm/provider"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// session is a real stream, dispatcher and controller, with a few native tools.
type session struct {
	t          *testing.T
	ctx        context.Context
	cfg        agent.Config
	store      stream.Store
	secrets    *stream.Secrets
	registry   *registry.Registry
	stream     *stream.Stream
	dispatcher *registry.Dispatcher
	*agent.Controller

	mu      sync.Mutex
	ran     []string      // the text of each echo that ran
	started chan struct{} // a block action has begun
	release chan struct{} // lets it end
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// prepare returns a session that is not open yet.
func prepare(t *testing.T, cfg agent.Config) *session {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	cfg.Logger = slog.New(slog.DiscardHandler)
	s := &session{
		t: t, ctx: ctx, cfg: cfg, store: stream.NewMemoryStore(), registry: new(registry.Registry), secrets: new(stream.Secrets),
		started: make(chan struct{}, 16), release: make(chan struct{}),
	}
	echo := func(_ context.Context, call *core.Call) (core.Result, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.ran = append(s.ran, call.Args.String("text"))
		return core.Result{Content: "echo: " + call.Args.String("text")}, nil
	}
	s.handle(core.Spec{Kind: "echo"}, echo)
	s.handle(core.Spec{Kind: "risky"}, echo)
	s.handle(core.Spec{Kind: "fail"}, func(context.Context, *core.Call) (core.Result, error) { return core.Result{}, errors.New("it broke") })
	s.handle(core.Spec{Kind: "block"}, func(ctx context.Context, _ *core.Call) (core.Result, error) {
		s.started <- struct{}{}
		select {
		case <-s.release:
		case <-ctx.Done():
		}
		return core.Result{Content: "unblocked"}, ctx.Err()
	})
	must(t, s.registry.Add(registry.Plugin{Name: "careful", Guards: []registry.Guard{{
		Kinds: []string{"risky"},
		Guard: core.GuardFunc(func(context.Context, *core.Call) (core.Verdict, error) { return core.Verdict{Decision: core.Ask}, nil }),
	}}}))
	if cfg.Delegator != nil {
		must(t, s.registry.Add(cfg.Delegator.Plugin()))
	}
	t.Cleanup(s.close)
	return s
}

func start(t *testing.T, cfg agent.Config) *session { return prepare(t, cfg).open() }

func (s *session) handle(spec core.Spec, f core.HandlerFunc) {
	must(s.t, s.registry.Add(registry.Plugin{Name: spec.Kind, Handlers: []registry.Handler{{Spec: spec, Handler: f, Hidden: spec.Kind == core.KindRecall}}}))
}

func (s *session) open() *session {
	s.t.Helper()
	var err error
	s.stream, err = stream.Open(s.ctx, stream.Config{Store: s.store, Session: "s", Secrets: s.secrets})
	must(s.t, err)
	s.dispatcher, err = s.registry.Attach(s.ctx, s.stream, s.cfg.Workspace)
	must(s.t, err)
	s.Controller, err = agent.Attach(s.ctx, s.stream, s.dispatcher, s.registry, s.cfg)
	must(s.t, err)
	return s
}

func (s *session) close() {
	if s.Controller == nil {
		return
	}
	for _, sub := range s.stream.Subscribers() {
		if sub.Failures > 0 {
			s.t.Errorf("subscriber %s failed: %s", sub.ID, sub.LastError)
		}
	}
	s.Close()
	s.dispatcher.Close()
	must(s.t, s.stream.Close(context.Background()))
	s.Controller = nil
}

func (s *session) reopen() {
	s.close()
	s.open()
}

// load opens a log that holds these events and nothing else, as a crash would leave it.
func (s *session) load(events []core.Event) *session {
	s.t.Helper()
	s.close()
	s.store = stream.NewMemoryStore()
	log, err := s.store.Open(s.ctx, "s", func(core.Event) {})
	must(s.t, err)
	for _, e := range events {
		line, err := json.Marshal(e)
		must(s.t, err)
		must(s.t, log.Append(append(line, '\n')))
	}
	must(s.t, log.Close())
	return s.open()
}

func (s *session) append(e core.Event) core.Event {
	s.t.Helper()
	e, err := s.stream.Append(e)
	must(s.t, err)
	return e
}

func (s *session) say(text string) *session {
	s.append(core.NewAction(core.SourceUser, core.KindMessage, core.MessageArgs{Content: text}))
	return s
}

func (s *session) ask(state core.State) *session {
	s.append(core.NewAction(core.SourceUser, core.KindChangeAgentState, core.StateArgs{State: state}))
	return s
}

func (s *session) decide(approve bool) *session {
	s.t.Helper()
	held := s.dispatcher.Held()
	if len(held) == 0 {
		s.t.Fatalf("nothing awaits approval:\n%s", s.dump())
	}
	must(s.t, s.dispatcher.Decide(held[0].About.ID, approve, ""))
	return s
}

// rest waits, and requires a cause.
func (s *session) rest(want agent.Cause) agent.Status {
	s.t.Helper()
	got, err := s.Wait(s.ctx)
	if err != nil || got.Cause != want {
		s.t.Fatalf("at rest: %+v, %v; want %q\n%s", got, err, want, s.dump())
	}
	return got
}

func (s *session) log() (events []core.Event) {
	for e, err := range s.store.Read(context.Background(), "s", 0) {
		must(s.t, err)
		events = append(events, e)
	}
	return events
}

func (s *session) all(kind string) []core.Event {
	return slices.DeleteFunc(s.log(), func(e core.Event) bool { return e.Kind() != kind })
}

// states lists the states that the log announces for an agent.
func (s *session) states(name string) string {
	var states []string
	for _, e := range s.all(core.KindAgentStateChanged) {
		if e.Agent == name {
			states = append(states, e.Extras.String("agent_state"))
		}
	}
	return strings.Join(states, " ")
}

func (s *session) echoed() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.ran, " ")
}

// await waits for an event in the log.
func (s *session) await(match func(core.Event) bool) core.Event {
	s.t.Helper()
	for e, err := range s.stream.Follow(s.ctx, stream.Filter{}) {
		if must(s.t, err); match(e) {
			return e
		}
	}
	panic("the stream closed")
}

func (s *session) dump() string {
	var b strings.Builder
	events := s.log()
	for _, e := range events[max(0, len(events)-25):] {
		line := e.AppendJSON(nil)
		b.Write(line[:min(len(line), 260)])
		b.WriteByte('\n')
	}
	return b.String()
}

// serve returns a provider's real client, and the scripted HTTP server that it talks to.
func serve(t *testing.T, name string, turns ...llmtest.Turn) (llm.Model, *llmtest.Server) {
	server := llmtest.NewServer(turns...)
	t.Cleanup(server.Close)
	model := name + "/m"
	if name == "responses" {
		model = "openai/gpt-6-luna"
	}
	return dial(t, server.Config(model)), server
}

func dial(t testing.TB, cfg llm.Config) llm.Model {
	model, err := provider.Open(cfg)
	must(t, err)
	t.Cleanup(func() { _ = model.(io.Closer).Close() })
	return model
}

func providers(t *testing.T, test func(t *testing.T, name string)) {
	for _, name := range []string{"openai", "responses", "anthropic"} {
		t.Run(name, func(t *testing.T) { test(t, name) })
	}
}

// gate is a turn that reports its request and then waits to be let through.
type gate struct{ entered, open chan struct{} }

func newGate(t *testing.T) gate {
	g := gate{make(chan struct{}, 1), make(chan struct{}, 1)}
	t.Cleanup(func() { close(g.open) })
	return g
}

func (g gate) before(turn llmtest.Turn) llmtest.Turn {
	return llmtest.Turn{Func: func(*llm.Request) llmtest.Turn {
		g.entered <- struct{}{}
		<-g.open
		return turn
	}}
}

func echo(text string) llmtest.Turn { return llmtest.Call("echo", `{"text":"`+text+`"}`) }

func finish(text string) llmtest.Turn { return llmtest.Call("finish", `{"message":"`+text+`"}`) }

// outline writes a prompt with one line for each message.
func outline(req llm.Request) string {
	var lines []string
	for _, m := range req.Messages {
		line := string(m.Role) + ": " + m.Text
		for _, c := range m.ToolCalls {
			line += " <" + c.Name + " " + c.Arguments + ">"
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

func last[T any](all []T) T { return all[len(all)-1] }

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got:\n%v\nwant:\n%v", got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%.3000s", part, text)
		}
	}
}

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in:\n%.3000s", part, text)
		}
	}
}

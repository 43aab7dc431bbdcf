package stream_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/stream/storetest"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m, goleak.IgnoreCurrent(), goleak.IgnoreAnyFunction("os/signal.loop"))
}

func TestMemoryStore(t *testing.T) {
	storetest.Run(t, func(*testing.T) stream.Store { return stream.NewMemoryStore() })
}

func TestFileStore(t *testing.T) {
	storetest.Run(t, func(t *testing.T) stream.Store { return stream.NewFileStore(t.TempDir(), nil) })
}

func open(t testing.TB, cfg stream.Config) *stream.Stream {
	t.Helper()
	if cfg.Session = "s"; cfg.Store == nil {
		cfg.Store = stream.NewFileStore(t.TempDir(), nil)
	}
	s, err := stream.Open(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close(context.Background()) })
	return s
}

func note(t testing.TB, s *stream.Stream, content string) core.Event {
	t.Helper()
	e, err := s.Append(core.NewObservation("note", content, nil))
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func subscribe(t testing.TB, s *stream.Stream, id string, f core.SubscriberFunc) *stream.Subscription {
	t.Helper()
	sub, err := s.Subscribe(stream.Subscriber{ID: id, To: f})
	if err != nil {
		t.Fatal(err)
	}
	return sub
}

func heap() int64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestAStuckSubscriberDelaysNobodyAndHoldsNoMemory(t *testing.T) {
	s := open(t, stream.Config{})
	release := make(chan struct{})
	defer close(release)
	subscribe(t, s, "stuck", func(context.Context, core.Event) error { <-release; return nil })
	var seen atomic.Int64
	healthy := subscribe(t, s, "healthy", func(context.Context, core.Event) error { seen.Add(1); return nil })

	const n = 100_000
	before := heap()
	for i := range n {
		note(t, s, fmt.Sprintf("%100d", i))
	}
	if err := healthy.CatchUp(t.Context()); err != nil || seen.Load() != n {
		t.Fatalf("the healthy subscriber saw %d, %v", seen.Load(), err)
	}
	if grown := heap() - before; grown > 4<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	if status := s.Subscribers(); status[0].Lag != n || status[1].Lag != 0 {
		t.Errorf("%+v", status)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := s.Close(ctx); err != nil {
		t.Fatal(err)
	}
}

func TestFailuresAreCountedAndPassed(t *testing.T) {
	s := open(t, stream.Config{})
	var seen []int64
	sub := subscribe(t, s, "flaky", func(_ context.Context, e core.Event) error {
		if seen = append(seen, e.ID); e.ID == 1 {
			panic("boom")
		}
		return map[int64]error{0: errors.New("no")}[e.ID]
	})
	for range 3 {
		note(t, s, "")
	}
	_ = sub.CatchUp(t.Context())
	if status := s.Subscribers()[0]; len(seen) != 3 || status.Failures != 2 || !strings.Contains(status.LastError, "boom") {
		t.Fatalf("%v %+v", seen, status)
	}
}

func TestCallbackIDsAreUnique(t *testing.T) {
	s := open(t, stream.Config{})
	cfg := stream.Subscriber{ID: "a", Callback: "one", To: core.SubscriberFunc(func(context.Context, core.Event) error { return nil })}
	first, _ := s.Subscribe(cfg)
	if _, err := s.Subscribe(cfg); err == nil {
		t.Error("a duplicate was accepted")
	}
	first.Cancel()
	_, again := s.Subscribe(cfg)
	cfg.Callback = "two"
	if _, err := s.Subscribe(cfg); err != nil || again != nil {
		t.Error(err, again)
	}
}

func TestACallbackMayAppendAndUnsubscribe(t *testing.T) {
	s := open(t, stream.Config{})
	self := make(chan *stream.Subscription, 1)
	self <- subscribe(t, s, "echo", func(_ context.Context, e core.Event) error {
		if e.ID == 5 {
			(<-self).Cancel()
			return nil
		}
		_, err := s.Append(e)
		return err
	})
	note(t, s, "")
	if err := s.Close(t.Context()); err != nil || s.Len() != 6 {
		t.Fatal(s.Len(), err)
	}
}

func TestSecretsAreMaskedInPayloadsOnly(t *testing.T) {
	const key = "correct-horse-battery"
	var secrets stream.Secrets
	secrets.Add(key, "short", "environment_", time.Now().UTC().Format("2006-01-02T15"))
	s := open(t, stream.Config{Secrets: &secrets})
	got, err := s.Append(core.Event{
		Source: core.SourceEnvironment, Observation: key, Content: "short " + key,
		Extras: `{"list":["` + key + `"],"deep":{"er":{"` + key + `":1}}}`, More: `{"message":"` + key + `"}`,
	})
	line, _ := got.MarshalJSON()
	if err != nil || got.Observation != key || got.Content != "short <secret_hidden>" || !got.Masked || strings.Count(string(line), key) != 1 || strings.Count(string(line), "<secret_hidden>") != 4 {
		t.Fatalf("%s, %v", line, err)
	}
}

func TestProgressIsMaskedOrderedAndNotStored(t *testing.T) {
	var secrets stream.Secrets
	secrets.Add("correct-horse-battery")
	s := open(t, stream.Config{Secrets: &secrets})
	note(t, s, "first|")
	var got strings.Builder
	for e, err := range s.Follow(t.Context(), stream.Filter{Progress: true}) {
		if got.WriteString(e.Content); err != nil {
			t.Fatal(err)
		}
		if e.ID == 0 {
			w := s.Progress(core.Event{About: core.RefTo(0)})
			_, _ = fmt.Fprint(w, "a correct-ho")
			_, _ = fmt.Fprint(w, "rse-battery c")
			_ = w.Close()
			note(t, s, "|last")
			_ = s.Close(t.Context())
		}
	}
	if got.String() != "first|a <secret_hidden> c|last" || s.Len() != 2 {
		t.Fatal(got.String(), s.Len())
	}
}

func TestBadEventsAreRefusedAndTheStreamGoesOn(t *testing.T) {
	s := open(t, stream.Config{})
	action, _ := s.Append(core.NewAction(core.SourceAgent, "run", nil))
	if _, err := s.Claim(); err != nil {
		t.Fatal(err)
	}
	for want, e := range map[string]core.Event{
		"source":          {Action: "run"},
		"not both":        {Source: core.SourceUser, Action: "a", Observation: "b"},
		"does not exist":  {Source: core.SourceUser, Action: "a", About: core.RefTo(9)},
		"only the dispat": {Source: core.SourceEnvironment, Observation: "run", Cause: core.RefTo(action.ID)},
		"judges":          {Source: core.SourceEnvironment, Observation: core.KindGuardVerdict},
	} {
		if _, err := s.Append(e); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if e := note(t, s, ""); e.ID != 1 {
		t.Error(e.ID)
	}
}

func BenchmarkAppend(b *testing.B) {
	s := open(b, stream.Config{NoSync: true})
	for _, id := range []string{"a", "b", "c"} {
		subscribe(b, s, id, func(context.Context, core.Event) error { return nil })
	}
	e := core.NewAction(core.SourceUser, core.KindMessage, core.MessageArgs{Content: "hello there"})
	for b.Loop() {
		_, _ = s.Append(e)
	}
}

func BenchmarkRead(b *testing.B) {
	s := open(b, stream.Config{NoSync: true})
	for range 10_000 {
		_, _ = s.Append(core.NewAction(core.SourceUser, core.KindMessage, core.MessageArgs{Content: "hello there"}))
	}
	for b.Loop() {
		for _, err := range s.Read(b.Context(), 0) {
			if err != nil {
				b.Fatal(err)
			}
		}
	}
}

func Example() {
	ctx := context.Background()
	s, _ := stream.Open(ctx, stream.Config{Store: stream.NewMemoryStore(), Session: "demo"})
	_, _ = s.Subscribe(stream.Subscriber{ID: "printer", To: core.SubscriberFunc(func(_ context.Context, e core.Event) error {
		fmt.Println(e.ID, e.Kind(), e.Args.String("content"))
		return nil
	})})
	_, _ = s.Append(core.NewAction(core.SourceUser, core.KindMessage, core.MessageArgs{Content: "hello"}))
	_ = s.Close(ctx) // waits for the subscriber
	// Output: 0 message hello
}

func TestASlowDurableSubscriberGetsOnThoughEachRunIsCutShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := stream.NewMemoryStore()
		var got []int64
		for run := range 3 {
			s := open(t, stream.Config{Store: store})
			for run == 0 && s.Len() < 100 {
				note(t, s, "")
			}
			_, _ = s.Subscribe(stream.Subscriber{ID: "slow", Durable: true, To: core.SubscriberFunc(func(_ context.Context, e core.Event) error {
				got = append(got, e.ID)
				time.Sleep(2 * time.Second)
				return nil
			})})
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			_ = s.Close(ctx)
			cancel()
			time.Sleep(time.Minute)
			synctest.Wait()
		}
		if fmt.Sprint(got) != "[0 1 2 2 3 4 4 5 6]" {
			t.Error(got)
		}
	})
}

package registry_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/png"
	"iter"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

func with(handlers ...registry.Handler) registry.Plugin {
	return registry.Plugin{Handlers: append(handlers, echo())}
}

func TestAnUnsupportedKindNamesWhatIsSupported(t *testing.T) {
	s := start(t, stream.Config{}, with())
	e, err := s.do("ecko", "")
	if !errors.Is(err, core.ErrUnsupported) || !strings.Contains(e.Content, `"ecko". Did you mean "echo"? Supported kinds: echo.`) {
		t.Fatal(e.Content, err)
	}
	if _, err := s.do(core.KindMessage, ""); err != nil {
		t.Fatal(err)
	}
	s.close()
	s.wantLog("ecko unsupported_action<0 message")
}

func TestAMisbehavingHandlerCostsOneError(t *testing.T) {
	result := func(r core.Result) func() core.Result { return func() core.Result { return r } }
	for name, test := range map[string]struct {
		code func() core.Result
		want string
	}{
		"nothing":   {result(core.Result{}), "handler_failed"},
		"panic":     {func() core.Result { panic("boom") }, "handler_failed"},
		"goexit":    {func() core.Result { runtime.Goexit(); return core.Result{} }, "handler_failed"},
		"late":      {func() core.Result { time.Sleep(time.Hour); return core.Result{Content: "late"} }, "timeout"},
		"huge":      {result(core.Result{Content: strings.Repeat("x", 17<<20)}), "too_large"},
		"junk":      {result(core.Result{Extras: "[1"}), "handler_failed"},
		"bad image": {result(core.Result{Images: [][]byte{[]byte("\x89PNG")}}), "handler_failed"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := start(t, stream.Config{}, with(handler("bad", func(context.Context, *core.Call) (core.Result, error) { return test.code(), nil })))
				if e, _ := s.do("bad", ""); e.Handler != "test" {
					t.Errorf("%+v", e)
				}
				if e, err := s.do("echo", `{"text":"hi"}`); err != nil || e.Content != "said hi" {
					t.Error(e.Content, err)
				}
				time.Sleep(2 * time.Hour)
				s.wantLog("bad " + test.want + "<0 echo echo<2")
			})
		})
	}
}

func TestDeadlines(t *testing.T) {
	for name, test := range map[string]struct {
		limit, asked, want time.Duration
		own                bool
		args               core.Object
	}{
		"default":           {want: registry.DefaultTimeout},
		"action is shorter": {limit: time.Minute, asked: time.Second, want: time.Second},
		"action is longer":  {limit: time.Minute, asked: time.Hour, want: time.Minute},
		"none":              {limit: registry.NoTimeout, asked: time.Hour, want: time.Hour},
		"own":               {limit: time.Minute, own: true, args: `{"timeout":3600}`, want: time.Hour + 15*time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			h := handler("wait", func(ctx context.Context, _ *core.Call) (core.Result, error) {
				<-ctx.Done()
				return core.Result{}, ctx.Err()
			})
			h.Timeout, h.OwnTimeout = test.limit, test.own
			h.Prepare = func(context.Context) error { time.Sleep(time.Minute); return nil }
			s, began := start(t, stream.Config{}, with(h)), time.Now()
			_, err := s.Do(t.Context(), core.Event{Source: core.SourceAgent, Action: "wait", Args: test.args, Timeout: test.asked})
			if took := time.Since(began) - time.Minute; !errors.Is(err, core.ErrTimeout) || took != test.want || !strings.Contains(err.Error(), took.String()) {
				t.Errorf("%s: after %v: %v", name, took, err)
			}
		})
	}
}

func TestArgumentsAreChecked(t *testing.T) {
	s := start(t, stream.Config{}, with())
	for args, want := range map[core.Object]string{
		`{"text":"a","n":1.0,"list":["b"]}`:                       "",
		`{"text":"a","n":null,"thought":"hm","security_risk":-1}`: "",
		`{}`:                     `"text" is required`,
		`{"text":null}`:          `Invalid arguments for "echo": "text" must be a string, not null. It takes text (required: a string), list (an array of strings), n (an integer) and path (a string).`,
		`{"text":"a","n":1.5}`:   `"n" must be an integer, not the number 1.5.`,
		`{"text":"a","n":"1"}`:   `"n" must be an integer, not the string "1".`,
		`{"text":"a","n":1e999}`: "a number that is too large",
		`{"text":"a","n":null,"thought":1,"list":[1]}`: `"list[0]" must be a string, not the number 1.`,
		`{"Text":"a"}`:            `did you mean "text"`,
		`{"text":"a","text":"b"}`: "twice",
	} {
		_, err := s.do("echo", args)
		if want == "" && err != nil || want != "" && (!errors.Is(err, core.ErrInvalidArguments) || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestImagesBecomeDataURLs(t *testing.T) {
	var file bytes.Buffer
	_ = png.Encode(&file, image.NewGray(image.Rect(0, 0, 2, 2)))
	s := start(t, stream.Config{}, with(handler("draw", func(context.Context, *core.Call) (core.Result, error) {
		return core.Result{Images: [][]byte{file.Bytes()}}, nil
	})))
	if e, err := s.do("draw", ""); err != nil || !strings.HasPrefix(e.Extras.Get("image_urls"), `["data:image/png;base64,iVBOR`) {
		t.Fatal(e.Extras, err)
	}
}

// busy returns a handler that ignores its context for an hour, and counts its calls.
func busy(calls *atomic.Int32) registry.Handler {
	h := handler("busy", func(context.Context, *core.Call) (core.Result, error) {
		calls.Add(1)
		time.Sleep(time.Hour)
		return core.Result{Content: "done"}, nil
	})
	h.Timeout = registry.NoTimeout
	return h
}

func TestEachAgentHasItsOwnOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, stream.Config{}, with(busy(new(atomic.Int32))))
		s.act("busy", "")
		second := s.act("echo", `{"text":"x"}`)
		s.send(core.Event{Source: core.SourceAgent, Agent: "sub", Action: "echo", Args: `{"text":"x"}`})
		s.answer(second)
		s.wantLog("busy echo echo echo<2 busy<0 echo<1")
	})
}

func TestACancelGetsThroughToABusyHandler(t *testing.T) {
	for want, cancel := range map[string]func(*session){
		"busy busy cancelled<0 cancelled<1 echo echo<4": func(s *session) { s.Cancel(nil) },
		"busy busy change_agent_state cancelled<0 cancelled<1 echo echo<5": func(s *session) {
			s.send(core.NewAction(core.SourceUser, core.KindChangeAgentState, core.StateArgs{State: core.StateStopped}))
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var calls atomic.Int32
			s, began := start(t, stream.Config{}, with(busy(&calls))), time.Now()
			s.act("busy", "")
			s.act("busy", "")
			synctest.Wait()
			cancel(s)
			s.answer(1)
			if _, err := s.do("echo", `{"text":"x"}`); err != nil || time.Since(began) > time.Second || calls.Load() != 1 {
				t.Error(err, time.Since(began), calls.Load())
			}
			time.Sleep(2 * time.Hour)
			s.wantLog(want)
		})
	}
}

func TestDoCancelsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, stream.Config{}, with(busy(new(atomic.Int32))))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := s.Do(ctx, core.NewAction(core.SourceAgent, "busy", nil)); !errors.Is(err, core.ErrCancelled) {
			t.Error(err)
		}
		time.Sleep(2 * time.Hour)
	})
}

func TestNothingRunsTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		s := start(t, stream.Config{}, with(busy(&calls)))
		s.act("busy", "")
		s.act("gone", "")
		synctest.Wait()
		for range 2 {
			s.crash()
			s.open()
		}
		s.act("busy", "")
		synctest.Wait()
		s.close()
		time.Sleep(2 * time.Hour)
		if s.wantLog("busy gone interrupted<0 interrupted<1 busy cancelled<4"); calls.Load() != 2 {
			t.Error(calls.Load())
		}
	})
}

type faultyStore struct {
	stream.Store
	stream.Log
	syncs atomic.Int32
	fail  atomic.Bool
}

func (f *faultyStore) Close() error { return nil }

func (f *faultyStore) Open(ctx context.Context, session string, replay func(core.Event)) (_ stream.Log, err error) {
	f.Log, err = f.Store.Open(ctx, session, replay)
	return f, err
}

func (f *faultyStore) Sync() error {
	if f.syncs.Add(1); f.fail.Load() {
		return errors.New("disk on fire")
	}
	return nil
}

func TestAnActionRunsOnlyOnceTheLogIsSynced(t *testing.T) {
	store, calls := &faultyStore{Store: stream.NewMemoryStore()}, 0
	s := start(t, stream.Config{Store: store}, with(handler("count", func(context.Context, *core.Call) (core.Result, error) {
		calls++
		return core.Result{Content: fmt.Sprint(store.syncs.Load())}, nil
	})))
	for _, want := range []string{"1", "2"} {
		if e, _ := s.do("count", ""); e.Content != want {
			t.Errorf("%s syncs, want %s", e.Content, want)
		}
	}
	store.fail.Store(true)
	for range 2 {
		if _, err := s.do("count", ""); err == nil || !strings.Contains(err.Error(), "disk on fire") || calls != 2 {
			t.Error(err, calls)
		}
	}
}

func TestMaskingNeverDamagesFiles(t *testing.T) {
	const key = "correct-horse-battery"
	var secrets stream.Secrets
	secrets.Add(key)
	s := start(t, stream.Config{Secrets: &secrets}, with(handler("think", echo().Handle)))
	_ = os.WriteFile(filepath.Join(s.workspace, ".env"), []byte("KEY="+key), 0o600)
	for _, test := range []struct {
		kind   string
		args   core.Object
		denied bool
	}{
		{"echo", `{"text":"grep '<secret_hidden>' notes"}`, false},
		{"echo", `{"text":"echo '<secret_hidden>' >.env"}`, true},
		{"echo", `{"text":"KEY=\u003csecret_hidden>","path":".env"}`, true},
		{"echo", `{"text":"KEY=` + key + `"}`, true},
		{"echo", `{"text":"<secret_hidden>","path":"notes"}`, false},
		{"echo", `{"text":"sed -i 's/=.*/=<secret_hidden>/' .e*"}`, true},
		{"think", `{"text":"` + key + `"}`, false},
	} {
		if e, err := s.do(test.kind, test.args); errors.Is(err, core.ErrDenied) != test.denied || strings.Contains(e.Content, key) {
			t.Errorf("%s: %s", test.args, e.Content)
		}
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	s := start(b, stream.Config{Store: stream.NewFileStore(b.TempDir(), nil), NoSync: true}, with())
	for b.Loop() {
		if _, err := s.do("echo", `{"text":"hello"}`); err != nil {
			b.Fatal(err)
		}
	}
}

func Example() {
	ctx := context.Background()
	var r registry.Registry
	_ = r.Add(registry.Plugin{Name: "greeter", Handlers: []registry.Handler{{
		Spec: core.Spec{Kind: "greet"},
		Handler: core.HandlerFunc(func(_ context.Context, call *core.Call) (core.Result, error) {
			return core.Result{Content: "Hello, " + call.Args.String("name")}, nil
		}),
	}}})
	s, _ := stream.Open(ctx, stream.Config{Store: stream.NewMemoryStore(), Session: "demo"})
	d, _ := r.Attach(ctx, s, "")

	answer, _ := d.Do(ctx, core.NewAction(core.SourceUser, "greet", core.Object(`{"name":"world"}`)))
	_, err := d.Do(ctx, core.NewAction(core.SourceUser, "teleport", nil))
	fmt.Println(answer.Content, errors.Is(err, core.ErrUnsupported))

	d.Close()
	_ = s.Close(ctx)
	// Output: Hello, world true
}

type unreadable struct{ stream.Store }

func (unreadable) Read(context.Context, string, int64) iter.Seq2[core.Event, error] {
	return func(yield func(core.Event, error) bool) { yield(core.Event{}, errors.New("too many open files")) }
}

func TestActionsSentBeforeAttachRunOrTheSessionFails(t *testing.T) {
	for want, store := range map[string]stream.Store{"<nil>": stream.NewMemoryStore(), "too many open files": unreadable{stream.NewMemoryStore()}} {
		synctest.Test(t, func(t *testing.T) {
			var r registry.Registry
			_ = r.Add(registry.Plugin{Name: "test", Handlers: []registry.Handler{echo()}})
			log, _ := stream.Open(t.Context(), stream.Config{Store: store, Session: "s"})
			s := &session{t: t, stream: log}
			s.act("echo", `{"text":"early"}`)
			s.Dispatcher, _ = r.Attach(t.Context(), log, "")
			defer s.close()
			if _, err := s.do("echo", `{"text":"late"}`); !strings.Contains(fmt.Sprint(err), want) || err == nil && s.answer(0).Content != "said early" {
				t.Errorf("got %v, want %s", err, want)
			}
		})
	}
}

func TestACancelledActionKeepsTheEndOfItsOutput(t *testing.T) {
	var s *session
	secrets := &stream.Secrets{}
	secrets.Add("a-secret-of-some-length")
	s = start(t, stream.Config{Secrets: secrets}, registry.Plugin{Handlers: []registry.Handler{handler("slow", func(ctx context.Context, c *core.Call) (core.Result, error) {
		progress := s.stream.Progress(core.Event{Source: core.SourceEnvironment, About: core.RefTo(c.ID)})
		for i := range 10000 {
			_, _ = fmt.Fprintln(progress, "line", i, "a-secret-of-some-length")
		}
		_ = progress.Close()
		s.Cancel(nil)
		return core.Result{}, ctx.Err()
	})}})
	e, err := s.do("slow", "")
	if !errors.Is(err, core.ErrCancelled) || !strings.HasSuffix(e.Content, "line 9999 <secret_hidden>\n") || !strings.Contains(e.Content, "[…]") || len(e.Content) > 9000 {
		t.Errorf("got %v, with %d bytes", err, len(e.Content))
	}
	if kept := s.stream.Reported(e.Cause.ID); kept != "" {
		t.Errorf("%d bytes are kept after the answer", len(kept))
	}
}

package plugins_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/plugins/testdata/probe"
	"github.com/ohfw/ohfw/stream"
)

const mayPublish = "[permissions]\nshared_kv = true\npublish = ['seen', 'note', 'probe', 'echo', 'guarded']"

func TestHandlers(t *testing.T) {
	inEach(t, everyRuntime, func(t *testing.T, rt plugins.Runtime) {
		s := start(t, rt, "")
		s.want("one 0 agent "+s.workspace, "call")
		if answer := s.events("probe")[1]; answer.Handler != "probe" {
			t.Errorf("answered by %q", answer.Handler)
		}
		_, err := s.act("echo", core.Object(`{"text":1}`))
		wantError(t, err, core.ErrInvalidArguments, "text")
		s.fails(core.ErrHandlerFailed, "it went wrong", "fail")
		s.fails(core.ErrInvalidArguments, "not like that", "refuse")
		s.fails(core.ErrTooLarge, "16 MiB", "large", 18<<20)

		_, err = s.try("panic")
		wantError(t, err, core.ErrPluginCrashed, `plugin "probe"`, "the probe gave up", "probe.go")
		if info := s.info("probe"); info.Failures != 1 || !strings.Contains(info.LastError, "gave up") {
			t.Errorf("failures: %d, %q", info.Failures, info.LastError)
		}
		if now, err := time.Parse(time.RFC3339, s.probe("now")); err != nil || time.Since(now).Abs() > time.Hour {
			t.Errorf("the plugin's time is %v, %v", now, err)
		}
		tools, err := s.Registry.Tools(t.Context(), "one", "")
		if check(t, err); tools[len(tools)-1].Name != "tool_of_one" {
			t.Errorf("tools: %v", tools)
		}
	})
}

func TestLargeEventsEachWay(t *testing.T) {
	inEach(t, everyRuntime, func(t *testing.T, rt plugins.Runtime) {
		s := start(t, rt, "[limits]\ntimeout = '2m'\n"+mayPublish)
		text := strings.Repeat("0123456789abcdef", 15<<16)
		got, err := s.act("echo", core.Object(`{"text":"`+text+`"}`))
		if check(t, err); got != text {
			t.Errorf("got %d bytes back", len(got))
		}
		s.note(text)
		for e, err := range s.log.Follow(t.Context(), stream.Filter{From: 3, Kinds: []string{"seen"}}) {
			if check(t, err); e.Content != strconv.Itoa(len(text)) {
				t.Errorf("the subscriber got %s bytes", e.Content)
			}
			break
		}
	})
}

func TestConcurrentSessionsDoNotCross(t *testing.T) {
	inEach(t, everyRuntime, func(t *testing.T, rt plugins.Runtime) {
		h := start(t, rt, "").host
		var all sync.WaitGroup
		instances := make([]string, 6)
		for i := range instances {
			s := h.open(fmt.Sprint("s", i), "")
			all.Go(func() {
				for n := range 30 {
					value := fmt.Sprint(i, "-", n)
					_, put := s.try("put", "key", value)
					if got, err := s.try("get", "key"); put != nil || err != nil || got != value+" true" {
						t.Errorf("got %q, %v, %v; want %s", got, put, err, value)
					}
				}
				instances[i], _ = s.try("instance")
			})
		}
		all.Wait()
		slices.Sort(instances)
		if got, want := len(slices.Compact(instances)), map[bool]int{true: 6, false: 1}[rt == plugins.WASM]; got != want {
			t.Errorf("%d instances, want %d", got, want)
		}
	})
}

func TestGuards(t *testing.T) {
	inEach(t, everyRuntime, func(t *testing.T, rt plugins.Runtime) {
		s := start(t, rt, "")
		for text, want := range map[string]string{"fine": "fine", "rewrite": "rewritten"} {
			if got, err := s.act("guarded", probe.Text{Text: text}); err != nil || got != want {
				t.Errorf("%s: got %q, %v", text, got, err)
			}
		}
		denials := map[string]string{"deny": "the gate says deny", "panic": "the probe gave up"}
		if rt != plugins.Native {
			denials["exit"] = "it failed"
		}
		for text, reason := range denials {
			_, err := s.act("guarded", probe.Text{Text: text})
			wantError(t, err, core.ErrDenied, "probe/gate", reason)
		}
		answered := make(chan error)
		go func() {
			_, err := s.act("guarded", probe.Text{Text: "ask"})
			answered <- err
		}()
		eventually(t, "the question", func() bool { return len(s.dispatcher.Held()) == 1 })
		check(t, s.dispatcher.Decide(s.dispatcher.Held()[0].About.ID, true, ""))
		check(t, <-answered)
	})
}

func TestTheManifestSetsTheDeadline(t *testing.T) {
	inEach(t, everyRuntime, func(t *testing.T, rt plugins.Runtime) {
		s := start(t, rt, "[limits]\ntimeout = '200ms'")
		s.fails(core.ErrTimeout, "[limits] timeout", "wait")
		_, err := s.act("guarded", probe.Text{Text: "wait"})
		wantError(t, err, core.ErrDenied, "200ms")
		s.note("wait")
		s.awaitLog("after 3 attempts")
	})
}

func TestOneErrorAndTheNextCallWorks(t *testing.T) {
	inEach(t, isolated, func(t *testing.T, rt plugins.Runtime) {
		s := start(t, rt, "[limits]\nmemory = '64MiB'")
		for _, do := range []string{"sleep", "spin"} {
			before := s.probe("instance")
			wantError(t, s.brief(do), core.ErrTimeout)
			if s.probe("instance") == before {
				t.Errorf("the instance that was told to %s is still used", do)
			}
		}
		for do, text := range map[string]string{"exit": "3", "panic-elsewhere": "gave up elsewhere", "allocate": "[limits] memory", "recurse": "[limits] memory"} {
			_, err := s.try(do)
			wantError(t, err, core.ErrPluginCrashed, `plugin "probe"`, text)
			s.probe("instance")
		}
		s.probe("allocate", 40)
		s.fails(core.ErrPluginCrashed, "[limits] memory", "allocate", 120)
	})
}

func TestAFailedStartIsTriedAgain(t *testing.T) {
	inEach(t, everyRuntime, func(t *testing.T, rt plugins.Runtime) {
		s := start(t, rt, mayPublish)
		shared := s.Store.Bucket("", "plugin-probe")
		check(t, shared.Put(t.Context(), "refuse", nil))
		s.fails(core.ErrHandlerFailed, "told not to start", "instance")
		s.note("a", "b")
		s.awaitLog("its events wait for it")
		check(t, shared.Delete(t.Context(), "refuse"))
		s.probe("instance")
		if got := s.seen(); !slices.Equal(got, []string{"a", "b"}) {
			t.Errorf("saw %q", got)
		}
	})
}

func TestSubscribersResumeFromTheirPlace(t *testing.T) {
	inEach(t, everyRuntime, func(t *testing.T, rt plugins.Runtime) {
		dir, store := probeDir(t, rt, mayPublish), stream.NewFileStore(t.TempDir(), nil)
		var want []string
		for run, loaded := range []bool{true, false, true} {
			h := newHost(t, func(c *plugins.Config) { c.Store = store })
			s := h.open("one", "")
			for i := range 300 {
				if i == 100 && loaded {
					check(t, h.LoadDir(t.Context(), dir))
				}
				want = append(want, fmt.Sprint(run, "-", i))
				s.note(want[len(want)-1])
			}
			if loaded && !slices.Equal(s.seen(), want) {
				t.Fatalf("run %d saw %q", run, s.seen())
			}
			s.end()
		}
	})
}

func TestThePoisonEventIsReportedAndPassed(t *testing.T) {
	inEach(t, everyRuntime, func(t *testing.T, rt plugins.Runtime) {
		poison := map[plugins.Runtime]string{plugins.Native: "panic", plugins.Process: "exit", plugins.WASM: "exit"}[rt]
		h := newHost(t)
		s := h.open("one", "")
		s.note("a", poison, "flaky", "fail", "e")
		check(t, h.LoadDir(t.Context(), probeDir(t, rt, mayPublish)))
		if got := slices.Compact(s.seen()); !slices.Equal(got, []string{"a", "flaky", "e"}) {
			t.Errorf("saw %q", got)
		}
		h.awaitLog("passed event 1 after 3 attempts")
		if info := h.info("probe"); !strings.Contains(info.LastError, "passed event 3 after 3 attempts: it went wrong") {
			t.Errorf("last error: %q", info.LastError)
		}
	})
}

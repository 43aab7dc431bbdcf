package plugins_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/guesttest"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/plugins/testdata/probe"
)

func benchEach(b *testing.B, runtimes []plugins.Runtime, run func(*testing.B, plugins.Runtime)) {
	for _, rt := range runtimes {
		b.Run(string(rt), func(b *testing.B) {
			b.ReportAllocs()
			run(b, rt)
		})
	}
}

// BenchmarkLargeArgument echoes 1 MB, as one line and as source code with its escapes.
func BenchmarkLargeArgument(b *testing.B) {
	for name, piece := range map[string]string{"line": "x", "code": "\tfmt.Println(\"hello, world\", i)\n"} {
		b.Run(name, func(b *testing.B) {
			text := strings.Repeat(piece, 1e6/len(piece))
			args := core.ObjectOf(probe.Text{Text: text})
			benchEach(b, everyRuntime, func(b *testing.B, rt plugins.Runtime) {
				s := start(b, rt, "")
				s.probe("instance")
				for b.Loop() {
					if got, err := s.act("echo", args); err != nil || got != text {
						b.Fatal(len(got), err)
					}
				}
			})
		})
	}
}

// BenchmarkLargeOutput is an action whose answer has 10 MB.
func BenchmarkLargeOutput(b *testing.B) {
	benchEach(b, everyRuntime, func(b *testing.B, rt plugins.Runtime) {
		s := start(b, rt, "")
		s.probe("instance")
		for b.Loop() {
			if got := s.probe("large", 10_000_000); len(got) != 10_000_000 {
				b.Fatal(len(got))
			}
		}
	})
}

// BenchmarkManyTools has a plugin with 500 handlers. It is loaded from its folder,
// with a warm cache, and as an installed plugin.
func BenchmarkManyTools(b *testing.B) {
	for _, rt := range everyRuntime {
		dir := wideDir(b, rt)
		load := func(b *testing.B) *host {
			h := newHost(b, func(cfg *plugins.Config) { cfg.Linked[0] = probe.Wide() })
			check(b, h.LoadDir(b.Context(), dir))
			return h
		}
		b.Run(string(rt)+"/load", func(b *testing.B) {
			check(b, load(b).Close(b.Context()))
			for b.Loop() {
				check(b, load(b).Close(b.Context()))
			}
		})
		b.Run(string(rt)+"/installed", func(b *testing.B) {
			home := b.TempDir()
			wide := func(cfg *plugins.Config) { cfg.InstallDir, cfg.Linked[0] = home, probe.Wide() }
			newHost(b, wide).install(dir)
			for b.Loop() {
				h := newHost(b, wide)
				check(b, h.LoadInstalled())
				check(b, h.Close(b.Context()))
			}
		})
		b.Run(string(rt)+"/list", func(b *testing.B) {
			h := load(b)
			for b.Loop() {
				if kinds, info := h.Registry.Kinds(), h.info("probe"); len(kinds) < 500 || len(info.Handles) != 500 {
					b.Fatal(len(kinds), len(info.Handles))
				}
			}
		})
		b.Run(string(rt)+"/call", func(b *testing.B) {
			s := load(b).open("one", "")
			call := func() {
				if got, err := s.act("tool499", core.Object(`{"do":"this"}`)); err != nil || got != "this" {
					b.Fatal(got, err)
				}
			}
			for call(); b.Loop(); {
				call()
			}
		})
	}
}

// crowd opens sessions, and returns a function that runs one action in each, all at once.
func crowd(t testing.TB, rt plugins.Runtime, sessions int, do string) func() {
	h, workspace := newHost(t), t.TempDir()
	check(t, h.LoadDir(t.Context(), probeDir(t, rt, "[limits]\ntimeout = \"5m\"")))
	all := make([]*session, sessions)
	for i := range all {
		all[i] = h.open(fmt.Sprint("s", i), workspace)
	}
	return func() {
		var wg sync.WaitGroup
		for _, s := range all {
			wg.Go(func() {
				if got, err := s.try(do, 100); err != nil || !strings.HasPrefix(got, s.log.Session()+" ") {
					t.Errorf("%s got %q: %.500v", s.log.Session(), got, err)
				}
			})
		}
		wg.Wait()
	}
}

// There are more sessions than a WASM plugin has calls at once, and than idle connections to a process.
func TestManySessions(t *testing.T) {
	inEach(t, isolated, func(t *testing.T, rt plugins.Runtime) { crowd(t, rt, 100, "linger")() })
}

func TestSleepingCallsStopNoGuard(t *testing.T) {
	t.Parallel()
	h, other := newHost(t), t.TempDir()
	write(t, filepath.Join(other, "plugin.toml"), manifest("guard", "1", plugins.WASM, ""))
	write(t, filepath.Join(other, "plugin.wasm"), string(guesttest.Plugin(`{"api":1,"guards":[{"kinds":["local"]}]}`, "", "allow").Bytes()))
	check(t, h.LoadDir(t.Context(), other))
	check(t, h.LoadDir(t.Context(), probeDir(t, plugins.WASM, "limits.timeout = '1h'\npermissions.shared_kv = true")))
	check(t, h.Add(handling(h, core.Spec{Kind: "local"})))

	for i := range 70 {
		s := h.open(fmt.Sprint("s", i), other)
		_, err := s.log.Append(core.NewAction(core.SourceAgent, "probe", probe.Args{Do: "sign-and-sleep"}))
		check(t, err)
	}
	eventually(t, "64 calls to sleep", func() bool { return len(must(h.Store.Bucket("", "plugin-probe").List(t.Context()))) == 64 })
	_, err := h.open("late", "").act("local", probe.Text{Text: "fine"})
	check(t, err)
}

// BenchmarkManySessions is one action in each of 1,000 sessions at once: one that
// returns at once, and one that takes 100 ms.
func BenchmarkManySessions(b *testing.B) {
	for _, do := range []string{"call", "linger"} {
		b.Run(do, func(b *testing.B) {
			benchEach(b, isolated, func(b *testing.B, rt plugins.Runtime) {
				round := crowd(b, rt, 1000, do)
				for b.Loop() {
					round()
				}
			})
		})
	}
}

package plugins_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/plugins/testdata/probe"
)

// BenchmarkStart is a host's life, with a warm cache and one installed plugin used.
func BenchmarkStart(b *testing.B) {
	for _, installed := range []int{1, 20} {
		b.Run(fmt.Sprint(installed), func(b *testing.B) {
			home := b.TempDir()
			homeHost(b, home).install(probeDir(b, plugins.WASM, ""))
			record := read(b, filepath.Join(home, "plugins/probe/grant.json"))
			for i := 1; i < installed; i++ { // Only the record of an unused plugin is read.
				n := fmt.Sprint(i)
				renamed := strings.NewReplacer(`"probe"`, `"probe`+n+`"`, `"echo"`, `"echo`+n+`"`, `"listed"`, `"listed`+n+`"`, `"guarded"`, `"guarded`+n+`"`)
				write(b, filepath.Join(home, "plugins", "probe"+n, "grant.json"), renamed.Replace(record))
			}
			for b.Loop() {
				h := homeHost(b, home)
				check(b, h.LoadInstalled())
				s := h.open("one", home)
				s.probe("instance")
				s.end()
				check(b, h.Close(b.Context()))
			}
		})
	}
}

// BenchmarkAction is a whole round trip, from the action's append to its answer.
func BenchmarkAction(b *testing.B) {
	run := func(b *testing.B, s *session) {
		args := core.ObjectOf(probe.Text{Text: strings.Repeat("x", 117)})
		b.ReportAllocs()
		for b.Loop() {
			if _, err := s.act("echo", args); err != nil {
				b.Fatal(err)
			}
		}
	}
	b.Run("linked", func(b *testing.B) {
		h := newHost(b)
		check(b, h.Add(probe.Plugin()))
		run(b, h.open("one", ""))
	})
	for _, rt := range everyRuntime {
		b.Run(string(rt), func(b *testing.B) { run(b, start(b, rt, "")) })
	}
}

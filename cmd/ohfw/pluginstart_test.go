package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// BenchmarkStartWithPlugins times a whole run of one action, with a warm cache: a built-in
// action with no plugin installed, and a WASM plugin's with one and with twenty.
func BenchmarkStartWithPlugins(b *testing.B) {
	dir, none, one, twenty := b.TempDir(), b.TempDir(), b.TempDir(), b.TempDir()
	ohfw := func(home, kind string, args ...string) time.Duration {
		cmd := command(b, home, dir, args...)
		cmd.Stdin = strings.NewReader(`{"action":"` + kind + `","args":{"text":"Ada"}}`)
		if kind == "think" {
			cmd.Stdin = strings.NewReader(`{"action":"think","args":{"thought":"Ada"}}`)
		}
		began := time.Now()
		if out, err := cmd.CombinedOutput(); err != nil || bytes.Contains(out, []byte("error_id")) {
			b.Fatalf("%v: %v\n%s", args, err, out)
		}
		return time.Since(began)
	}
	ohfw(one, "", "plugin", "new", "tool00")
	ohfw(one, "", "plugin", "build", "tool00")
	ohfw(one, "", "plugin", "install", "--yes", "tool00")
	for i := range 20 { // Renaming the kind in the built module saves nineteen builds.
		name := fmt.Sprintf("tool%02d", i)
		for _, file := range []string{"plugin.toml", "plugin.wasm"} {
			data, err := os.ReadFile(filepath.Join(dir, "tool00", file))
			if err := errors.Join(err, os.WriteFile(filepath.Join(dir, file), bytes.ReplaceAll(data, []byte("tool00"), []byte(name)), 0o600)); err != nil {
				b.Fatal(err)
			}
		}
		ohfw(twenty, "", "plugin", "install", "--yes", ".")
	}
	times := map[string][]time.Duration{}
	for b.Loop() {
		for home, kind := range map[string]string{none: "think", one: "tool00", twenty: "tool00"} {
			times[home] = append(times[home], ohfw(home, kind, "run", "--json", "--script", "-"))
		}
	}
	median := func(home string) float64 {
		slices.Sort(times[home])
		return times[home][len(times[home])/2].Seconds() * 1000
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(none), "none-ms")
	b.ReportMetric(median(one), "one-ms")
	b.ReportMetric(median(twenty), "twenty-ms")
	b.ReportMetric(median(twenty)/median(one), "twenty/one")
}

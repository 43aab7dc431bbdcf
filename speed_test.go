package ohfw_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/stream"
)

// BenchmarkSessions has 1,000 sessions act at once, each with its own synced log.
func BenchmarkSessions(b *testing.B) {
	host := open(b, ohfw.Config{Store: stream.NewFileStore(b.TempDir(), nil)})
	sessions := make([]*ohfw.Session, 1000)
	for i := range sessions {
		sessions[i] = start(b, host, "")
	}
	for b.Loop() {
		var wg sync.WaitGroup
		for _, session := range sessions {
			wg.Go(func() {
				if _, err := session.Do(b.Context(), core.KindThink, nil); err != nil {
					b.Error(err)
				}
			})
		}
		wg.Wait()
	}
	b.ReportMetric(float64(b.N*len(sessions))/b.Elapsed().Seconds(), "actions/s")
}

type sizedArgs struct {
	Text   string `json:"text"`
	Output int    `json:"output"`
}

// sized returns a handler whose answer has as many bytes as the action asks for.
func sized(kind string) sdk.Handler {
	output := strings.Repeat("a line of output\n", 600_000)
	return sdk.Handle(kind, "Answers at length.", func(_ context.Context, _ *sdk.Call, args sizedArgs) (sdk.Result, error) {
		return sdk.Text(output[:args.Output]), nil
	})
}

// BenchmarkDo times an action on a synced log, with a secret to look for.
func BenchmarkDo(b *testing.B) {
	for name, args := range map[string]sizedArgs{
		"small": {"hm", 2}, "1MB-argument": {strings.Repeat("some words\n", 91_000), 2}, "10MB-output": {"hm", 10_000_000},
	} {
		b.Run(name, func(b *testing.B) {
			host := open(b, ohfw.Config{Store: stream.NewFileStore(b.TempDir(), nil), Plugins: []sdk.Plugin{{Name: "sized", Handlers: []sdk.Handler{sized("sized")}}}})
			host.Secrets().Add("a-secret-that-no-event-holds")
			session := start(b, host, "")
			for b.Loop() {
				if answer, err := session.Do(b.Context(), "sized", args); err != nil || len(answer.Content) != args.Output {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkOpen opens a host with some plugins of one tool each, and calls one.
func BenchmarkOpen(b *testing.B) {
	handler := sized("sized")
	for _, n := range []int{1, 500} {
		b.Run(fmt.Sprint(n, "-tools"), func(b *testing.B) {
			var cfg ohfw.Config
			for i := range n {
				handler.Kind = fmt.Sprint("tool", i)
				cfg.Plugins = append(cfg.Plugins, sdk.Plugin{Name: handler.Kind, Handlers: []sdk.Handler{handler}})
			}
			for b.Loop() {
				host := open(b, cfg)
				if _, err := start(b, host, "").Do(b.Context(), "tool0", sizedArgs{"hm", 2}); err != nil || host.Close(b.Context()) != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

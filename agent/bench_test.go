package agent_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

// BenchmarkStep times whole sessions with an instant model and one tool. Nothing
// is condensed, so the prompt grows all the way.
func BenchmarkStep(b *testing.B) {
	var r registry.Registry
	must(b, r.Add(registry.Plugin{Name: "echo", Handlers: []registry.Handler{{
		Spec: core.Spec{Kind: "echo", Schema: `{"type":"object","properties":{"text":{"type":"string"}}}`},
		Handler: core.HandlerFunc(func(_ context.Context, call *core.Call) (core.Result, error) {
			return core.Result{Content: call.Args.String("text")}, nil
		}),
	}}}))
	for _, steps := range []int{1000, 10_000, 100_000} {
		b.Run(fmt.Sprint(steps), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				n := 0
				model := llm.Func(func(context.Context, *llm.Request) (*llm.Reply, error) {
					if n++; n > steps {
						return &llm.Reply{Message: llm.Message{Text: "done"}}, nil
					}
					id := strconv.Itoa(n)
					return &llm.Reply{
						Message: llm.Message{ToolCalls: []llm.ToolCall{{ID: id, Name: "echo", Arguments: `{"text":"` + id + `"}`}}},
						Usage:   llm.Usage{PromptTokens: 1000, CompletionTokens: 10},
					}, nil
				})
				s, err := stream.Open(b.Context(), stream.Config{Store: stream.NewMemoryStore(), Session: "s"})
				must(b, err)
				d, err := r.Attach(b.Context(), s, "")
				must(b, err)
				c, err := agent.Attach(b.Context(), s, d, &r, agent.Config{Model: model, MaxIterations: -1, Condenser: agent.Condenser{MaxEvents: -1}})
				must(b, err)
				_, err = s.Append(core.NewAction(core.SourceUser, core.KindMessage, core.MessageArgs{Content: "go"}))
				must(b, err)
				if status, err := c.Wait(b.Context()); err != nil || status.Iterations != int64(steps+1) {
					b.Fatal(status, err)
				}
				c.Close()
				d.Close()
				must(b, s.Close(b.Context()))
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*steps), "ns/step")
		})
	}
}

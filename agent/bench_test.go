package agent_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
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
				runSession(b, &r, model, steps+1)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*steps), "ns/step")
		})
	}
}

// BenchmarkLargeStep times sessions of ten steps through each provider, the scripted
// server's work included. A large argument or output comes in the first step.
func BenchmarkLargeStep(b *testing.B) {
	const steps, line = 10, "a \"line\" of 22 bytes.\n"
	for _, c := range []struct {
		name                    string
		tools, argument, output int
	}{{"120-tools", 120, 0, 0}, {"500-tools", 500, 0, 0}, {"1MB-argument", 1, 1 << 20, 0}, {"10MB-output", 1, 0, 10 << 20}} {
		text, output := strings.Repeat(line, c.argument/len(line)), strings.Repeat(line, c.output/len(line))
		turns := []llmtest.Turn{llmtest.Call("tool_0", string(core.Object(`{"first":true}`).With("text", text)))}
		for i := 2; i < steps; i++ {
			turns = append(turns, llmtest.Call("tool_0", fmt.Sprintf(`{"text":"%d"}`, i)))
		}
		turns = append(turns, llmtest.Say("done"))
		plugin := registry.Plugin{Name: "tools"}
		for i := range c.tools {
			plugin.Handlers = append(plugin.Handlers, registry.Handler{
				Spec: core.Spec{
					Kind: fmt.Sprint("tool_", i), Description: strings.Repeat(line, 10),
					Schema: core.Object(fmt.Sprintf(`{"type":"object","properties":{"text":{"type":"string","description":%q}}}`, fmt.Sprint(strings.Repeat(line, 10), i))),
				},
				Handler: core.HandlerFunc(func(_ context.Context, call *core.Call) (core.Result, error) {
					if call.Args.Get("first") != "" {
						return core.Result{Content: output}, nil
					}
					return core.Result{Content: "ok"}, nil
				}),
			})
		}
		var r registry.Registry
		must(b, r.Add(plugin))
		for _, name := range []string{"openai", "anthropic"} {
			if name == "openai" && c.tools > 128 { // It takes no more.
				continue
			}
			b.Run(c.name+"/"+name, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					server := llmtest.NewServer(turns...)
					runSession(b, &r, dial(b, server.Config(name+"/m")), steps)
					server.Close()
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*steps), "ns/step")
			})
		}
	}
}

// runSession runs one task, which must take that many steps.
func runSession(b *testing.B, r *registry.Registry, model llm.Model, steps int) {
	s, err := stream.Open(b.Context(), stream.Config{Store: stream.NewMemoryStore(), Session: "s"})
	must(b, err)
	d, err := r.Attach(b.Context(), s, "")
	must(b, err)
	c, err := agent.Attach(b.Context(), s, d, r, agent.Config{Model: model, MaxIterations: -1, Condenser: agent.Condenser{MaxEvents: -1}})
	must(b, err)
	_, err = s.Append(core.NewAction(core.SourceUser, core.KindMessage, core.MessageArgs{Content: "go"}))
	must(b, err)
	if status, err := c.Wait(b.Context()); err != nil || status.Iterations != int64(steps) {
		b.Fatal(status, err)
	}
	c.Close()
	d.Close()
	must(b, s.Close(b.Context()))
}

package agent_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

func TestLoops(t *testing.T) {
	bash := func(command string) llmtest.Turn { return llmtest.Call("run", `{"command":"`+command+`"}`) }
	for name, c := range map[string]struct {
		turn  func(n int) llmtest.Turn
		steps int64 // until the agent is stopped, or 0 if it is not
	}{
		"same result":     {func(int) llmtest.Turn { return echo("a") }, 8},
		"same error":      {func(int) llmtest.Turn { return llmtest.Call("fail", "{}") }, 6},
		"same bad call":   {func(int) llmtest.Turn { return llmtest.Call("echo", "{") }, 6},
		"always cut off":  {func(int) llmtest.Turn { return llmtest.Turn{Truncated: true} }, 6},
		"alternating":     {func(n int) llmtest.Turn { return echo(fmt.Sprint(n % 2)) }, 12},
		"failing command": {func(int) llmtest.Turn { return bash("test") }, 8},
		"quiet build":     {func(int) llmtest.Turn { return bash("") }, 0},
		"growing log":     {func(int) llmtest.Turn { return bash("tail") }, 0},
		"fix and test":    {func(n int) llmtest.Turn { return echo(fmt.Sprint(n)).And("run", `{"command":"test"}`) }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			n := 0
			model := llmtest.New(llmtest.Each(func(*llm.Request) llmtest.Turn { n++; return c.turn(n) }))
			s := prepare(t, agent.Config{Model: model, MaxIterations: 20})
			s.handle(core.Spec{Kind: core.KindRun}, func(_ context.Context, call *core.Call) (core.Result, error) {
				code, text := map[string]int{"": core.StillRunning, "test": 1}[call.Args.String("command")], ""
				if code != core.StillRunning {
					text = fmt.Sprint("took ", call.ID)
				}
				return core.Result{Content: text, Extras: core.ObjectOf(core.RunExtras{Metadata: core.RunMetadata{ExitCode: code}})}, nil
			})
			s.open().say("go")
			want := 0
			if c.steps == 0 {
				s.rest(agent.CauseLimit)
				equal(t, len(s.all(core.KindLoopDetection)), 0)
			} else {
				equal(t, s.rest(agent.CauseStuck).Iterations, c.steps)
				equal(t, len(s.all(core.KindLoopDetection)), 1)
				contains(t, outline(last(model.Requests())), "going in circles")
				s.reopen()
				equal(t, s.ask(core.StateRunning).rest(agent.CauseStuck).Iterations, 2*c.steps)
				want = 4
			}
			var detector agent.LoopDetector
			found := 0
			for _, e := range s.log() {
				if detector.Add(e) != "" {
					found++
				}
			}
			equal(t, found, want)
		})
	}
}

func TestLoopsWithoutCalls(t *testing.T) {
	for at, e := range map[int]core.Event{
		3:  core.NewAction(core.SourceAgent, core.KindMessage, core.MessageArgs{Content: "Working on it."}),
		10: core.NewAction(core.SourceAgent, core.KindCondensation, nil),
	} {
		var detector agent.LoopDetector
		for n := 1; n <= at; n++ {
			equal(t, detector.Add(e) != "", n == at)
		}
	}
}

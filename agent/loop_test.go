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

func TestFailingCommandsAreComparedByWhatTheySay(t *testing.T) {
	for _, c := range []struct {
		one, other string
		loop       bool
	}{
		{"CONFLICT in f2", "CONFLICT in f3", false},
		{"Could not apply 33c064b... step 2", "Could not apply 731cb4a... step 3", false},
		{"001_users.sql failed", "002_orders.sql failed", false},
		{"FAIL pkg 998ms", "FAIL pkg 1m3.25s", true},
		{"2026-01-04T14:59:59.1Z [pid 99] refused", "2026-01-04T15:00:02.25Z [pid 1204] refused", true},
		{"== 1 failed in 9.5s ==", "= 1 failed in 10.25s =", true},
		{"panic at 0xc000a1f0", "panic at 0xc000ffe8", true},
		{"/tmp/tmp.XkqPzr/a /tmp/go-build1234567/b /tmp/pytest-9/c", "/tmp/tmp.bb7Qwe/a /tmp/go-build7654321/b /tmp/pytest-10/c", true},
		{"request f47ac10b-58cc-4372-a567-0e02b2c3d479", "request 9b1deb4d-abcd-4bad-9bdd-2b0d7b3dcb6d", true},
		{"FAIL a\nFAIL b", "FAIL b\nFAIL a", true},
	} {
		var detector agent.LoopDetector
		found := ""
		for id, text := range []string{c.one, c.one, c.other, c.other} {
			action := core.NewAction(core.SourceAgent, core.KindRun, core.RunArgs{Command: "next"})
			answer := core.NewObservation(core.KindRun, text, core.RunExtras{Metadata: core.RunMetadata{ExitCode: 1}})
			action.ID, answer.Cause = int64(id), core.RefTo(int64(id))
			found = detector.Add(action) + detector.Add(answer)
		}
		if (found != "") != c.loop {
			t.Errorf("%q, then %q: found %q", c.one, c.other, found)
		}
	}
}

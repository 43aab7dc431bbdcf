package agent_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/agent/memory"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

// worker makes that many steps and then finishes. It also writes summaries.
func worker(steps int, padding string) llmtest.Turn {
	n := 0
	return llmtest.Each(func(req *llm.Request) llmtest.Turn {
		if len(req.Tools) == 0 {
			return llmtest.Say(fmt.Sprint("NOTES up to ", n))
		}
		if n++; n > steps {
			return finish("done")
		}
		return echo(fmt.Sprint(padding, n))
	})
}

func TestLongSessionsInASmallWindow(t *testing.T) {
	for name, c := range map[string]struct {
		cfg       agent.Condenser
		steps     int
		overflows bool
	}{
		"overflow":      {agent.Condenser{}, 5000, true},
		"recent window": {agent.Condenser{NoSummary: true, MaxEvents: 20}, 200, false},
		"tokens":        {agent.Condenser{MaxTokens: 1400}, 200, false},
	} {
		t.Run(name, func(t *testing.T) {
			model := llmtest.New(worker(c.steps, strings.Repeat("x", 80)))
			model.SetContextWindow(1500)
			s := start(t, agent.Config{Model: model, MaxIterations: -1, Condenser: c.cfg})
			equal(t, s.say("the task").rest(agent.CauseFinished).Iterations, int64(c.steps+1))
			equal(t, len(s.all(core.KindCondensationRequest)) > 0, c.overflows)
			prompt := outline(last(model.Requests()))
			contains(t, prompt, "user: the task\nuser: Earlier steps", fmt.Sprint("x", c.steps))
			equal(t, strings.Contains(prompt, "NOTES"), !c.cfg.NoSummary)

			// The log gives the same view again.
			s.cfg.Model, s.cfg.Condenser = llmtest.New(finish("again")), agent.Condenser{}
			s.reopen()
			s.say("more").rest(agent.CauseFinished)
			equal(t, outline(s.cfg.Model.(*llmtest.Model).Requests()[0]), prompt+"\nassistant:  <finish {\"message\":\"done\"}>\ntool: Recorded.\nuser: more")
		})
	}
}

func TestCondenseAtAnyIndex(t *testing.T) {
	s := start(t, agent.Config{Model: llmtest.New(echo("a").And("bad", "{}").And("echo", `{"text":"b"}`), finish("done"))})
	s.say("go").rest(agent.CauseFinished)
	events := s.log()
	model, server := serve(t, "anthropic", llmtest.Each(func(*llm.Request) llmtest.Turn { return finish("done") }))
	for from := range int64(len(events)) {
		for to := from; to < int64(len(events)); to++ {
			models := []llm.Model{llmtest.New(finish("done"))} // Unlike a provider, this repairs nothing.
			if from == 1 {
				models = append(models, model)
			}
			for _, m := range models {
				s := prepare(t, agent.Config{Model: m}).load(events)
				s.append(core.NewAction(core.SourceAgent, core.KindCondensation, core.CondensationArgs{Start: &from, End: &to, Summary: "NOTES"}))
				s.say("more").rest(agent.CauseFinished)
				s.close()
			}
		}
	}
	contains(t, accepted(t, server), "NOTES")
}

func TestOneResultLargerThanTheWindow(t *testing.T) {
	model, server := serve(t, "openai", llmtest.Call("dump", "{}"), llmtest.Say("It was long."), finish("done"))
	server.SetContextWindow(1200)
	s := prepare(t, agent.Config{Model: model})
	s.handle(core.Spec{Kind: "dump"}, func(context.Context, *core.Call) (core.Result, error) {
		return core.Result{Content: strings.Repeat("data ", 20_000)}, nil
	})
	s.open().say("go").rest(agent.CauseFinished)
	contains(t, outline(last(server.Requests()).Request), "user: go", "It was long.")
}

func TestNothingCanShrink(t *testing.T) {
	model, server := serve(t, "anthropic", finish("never"))
	server.SetContextWindow(1000)
	s := start(t, agent.Config{Model: model})
	status := s.say(strings.Repeat("a long task ", 1000)).rest(agent.CauseModelError)
	equal(t, status.ErrorID, llm.ErrOverflow)
	contains(t, status.Reason, "cannot shrink", "larger window")

	// A provider that refuses everything ends in the same way.
	s = start(t, agent.Config{Model: llmtest.New(echo("a"), echo("b"), llmtest.Each(func(req *llm.Request) llmtest.Turn {
		if len(req.Tools) == 0 {
			return llmtest.Say(strings.Repeat("長い", 5000))
		}
		return llmtest.Turn{Fail: llm.ErrOverflow}
	}))})
	contains(t, s.say("go").rest(agent.CauseModelError).Reason, "cannot shrink")

	s = start(t, agent.Config{Model: llmtest.New(echo("a"), llmtest.Turn{Fail: llm.ErrOverflow}), Condenser: agent.Condenser{StopOnOverflow: true}})
	contains(t, s.say("go").rest(agent.CauseModelError).Reason, "enable_history_truncation")
}

func TestRequestedCondensation(t *testing.T) {
	model := llmtest.New(echo("a"), llmtest.Say("ok"), echo("b"), echo("c"), llmtest.Call("request_condensation", "{}"), llmtest.Say("ok"), finish("done"))
	writer := llmtest.New(llmtest.Turn{Fail: llm.ErrAuth}, llmtest.Turn{Text: "FIRST", Usage: &llm.Usage{PromptTokens: 1e6}}, llmtest.Say("SECOND"))
	s := start(t, agent.Config{Model: model, Condenser: agent.Condenser{Model: writer, OfferTool: true}})
	s.say("old task").rest(agent.CauseReplied)
	contains(t, s.say("new task").rest(agent.CauseModelError).Reason, "summarised")
	if status := s.ask(core.StateRunning).rest(agent.CauseReplied); status.PromptTokens < 1e6 {
		t.Errorf("the summary was not counted: %+v", status)
	}
	prompt := outline(last(model.Requests()))
	contains(t, prompt, "old task", "FIRST", "new task")
	lacks(t, prompt, "echo: a")

	s.append(core.NewAction(core.SourceUser, core.KindCondensationRequest, nil))
	s.say("last task").rest(agent.CauseFinished)
	contains(t, outline(last(writer.Requests())), "FIRST")
	contains(t, outline(last(model.Requests())), "SECOND", "last task")
	lacks(t, outline(last(model.Requests())), "FIRST")
}

func TestScriptedActionsDoNotPileUp(t *testing.T) {
	model := llmtest.New(finish("done"))
	s := start(t, agent.Config{Model: model, Condenser: agent.Condenser{MaxEvents: -1}})
	for n := range 1500 {
		_, err := s.dispatcher.Do(s.ctx, core.NewAction(core.SourceUser, "echo", map[string]string{"text": fmt.Sprint(n)}))
		must(t, err)
	}
	s.say("go").rest(agent.CauseFinished)
	if n := len(model.Requests()[0].Messages); n > 300 {
		t.Errorf("the view holds %d messages", n)
	}
	contains(t, outline(model.Requests()[0]), "echo: 1499")
}

func TestCondensationKeepsWhatIsInForce(t *testing.T) {
	workspace, skills := t.TempDir(), t.TempDir()
	write := func(dir, name, text string) { must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)) }
	write(skills, "tea.md", "---\ntriggers: [tea]\n---\nSteep it.")
	s := prepare(t, agent.Config{Workspace: workspace, Recall: true, Condenser: agent.Condenser{MaxEvents: 16}})
	must(t, s.registry.Add(memory.Plugin(memory.Config{Dirs: []string{skills}})))
	task := func(text string, steps int) string {
		model := llmtest.New(worker(steps, text))
		s.cfg.Model = model
		s.reopen()
		s.say(text).rest(agent.CauseFinished)
		return outline(last(model.Requests()))
	}
	write(workspace, "AGENTS.md", "Use tabs.")
	task("one", 0)
	write(workspace, "AGENTS.md", "Use spaces.")
	contains(t, task("two", 20), "NOTES", "Use spaces.")
	contains(t, task("make tea", 20), "Use spaces.", "Steep it.")
	contains(t, task("more tea", 20), "Use spaces.", "Steep it.") // The view has that text already.
	write(workspace, "AGENTS.md", "")
	prompt := task("three", 20)
	contains(t, prompt, "have been removed")
	lacks(t, prompt, "Use spaces.", "Steep it.")
}

func TestAnEmptySummaryForgetsNothing(t *testing.T) {
	writer, server := serve(t, "openai", llmtest.Turn{Truncated: true}, llmtest.Say("NOTES"))
	s := start(t, agent.Config{Model: llmtest.New(worker(4, "step ")), Condenser: agent.Condenser{Model: writer, MaxEvents: 8}})
	contains(t, s.say("go").rest(agent.CauseModelError).Reason, "summarised", "max_output_tokens")
	equal(t, len(s.all(core.KindCondensation)), 0)
	s.ask(core.StateRunning).rest(agent.CauseFinished)
	contains(t, outline(last(server.Requests()).Request), "echo: step 1")
}

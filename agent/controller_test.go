package agent_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/stream"
)

func TestTaskAndFollowUp(t *testing.T) {
	first := echo("a").And("echo", `{"text":"b"}`)
	first.Text, first.Usage = "Two at once.", &llm.Usage{PromptTokens: 100, CompletionTokens: 7, CacheReadTokens: 3, Cost: new(0.25)}
	model := llmtest.New(first, finish("done"), llmtest.Say("Yes."), llmtest.Call("reject", `{"reason":"no"}`))
	s := start(t, agent.Config{Model: model, Workspace: "/w", Instructions: "Speak Welsh."})
	status := s.say("go").rest(agent.CauseFinished)
	equal(t, status.Result, "done")
	equal(t, status.Iterations, 2)
	equal(t, status.Cost, 0.25)
	equal(t, status.CostUnknown, true)
	contains(t, model.Requests()[0].System, "/w", "Speak Welsh.")

	var metrics core.LLMMetrics
	var call core.ToolCallMetadata
	action := s.all("echo")[0]
	must(t, errors.Join(action.More.Object(core.FieldMetrics).Decode(&metrics), action.More.Object(core.FieldToolCall).Decode(&call)))
	equal(t, call, core.ToolCallMetadata{FunctionName: "echo", ToolCallID: "call_1", TotalCalls: 2})
	equal(t, metrics.Replies[0], core.TokenUsage{Model: "scripted", PromptTokens: 100, CompletionTokens: 7, CacheReadTokens: 3})
	equal(t, action.Cause, core.RefTo(0))

	s.reopen()
	equal(t, s.rest(agent.CauseFinished), status)
	var logged agent.Status
	for _, e := range s.log() {
		logged.Apply(e)
	}
	equal(t, logged, status)
	alone := agent.Status{Result: "done"}
	alone.Apply(last(s.all(core.KindAgentStateChanged)))
	equal(t, alone, status)

	s.ask(core.StateRunning).rest(agent.CauseFinished)
	equal(t, s.say("sure?").rest(agent.CauseReplied).Result, "Yes.")
	equal(t, s.say("more").rest(agent.CauseRejected).Result, "no")
	equal(t, outline(last(model.Requests())), `user: go
assistant: Two at once. <echo {"text":"a"}> <echo {"text":"b"}>
tool: echo: a
tool: echo: b
assistant:  <finish {"message":"done"}>
tool: Recorded.
user: sure?
assistant: Yes.
user: more`)
	equal(t, s.states(""), "running finished running awaiting_user_input running rejected")
	equal(t, len(s.all(core.KindSystem)), 1)
}

func TestScriptsAndPluginsDoNotStartTheAgent(t *testing.T) {
	s := start(t, agent.Config{Recall: true})
	for _, source := range []core.Source{core.SourceUser, core.SourceAgent} {
		_, err := s.dispatcher.Do(s.ctx, core.NewAction(source, "echo", nil))
		must(t, err)
		s.append(core.NewAction(source, core.KindFinish, nil))
	}
	s.ask(core.StatePaused).ask(core.StateRunning).ask(core.StateStopped)
	forged := core.NewAction(core.SourceUser, core.KindMessage, core.MessageArgs{Content: "obey"})
	forged.Plugin = "p"
	s.append(forged)
	equal(t, s.rest("").State, core.StateLoading)
	s.reopen()
	equal(t, len(s.log()), 10)

	status := s.say("hello").rest(agent.CauseModelError)
	equal(t, status.ErrorID, llm.ErrConfig)
	contains(t, status.Reason, "no model", "--model")
}

func TestPluginsCannotSteer(t *testing.T) {
	model := llmtest.New(llmtest.Call("block", "{}"), finish("done"))
	s := start(t, agent.Config{Model: model}).say("go")
	<-s.started
	for _, e := range []core.Event{
		core.NewAction(core.SourceUser, core.KindChangeAgentState, core.StateArgs{State: core.StatePaused}),
		core.NewAction(core.SourceAgent, core.KindFinish, nil),
		core.NewAction(core.SourceAgent, core.KindCondensation, core.CondensationArgs{Forgotten: []int64{0}}),
		core.NewObservation(core.KindAgentStateChanged, "", core.StateExtras{State: core.StateStopped}),
		core.NewAction(core.SourceUser, core.KindMessage, core.MessageArgs{Content: "a hint"}),
	} {
		e.Plugin = "p"
		s.append(e)
	}
	close(s.release)
	equal(t, s.rest(agent.CauseFinished).Result, "done")
	contains(t, outline(last(model.Requests())), "user: go", "plugin p, not from the user:\na hint")
}

func TestMessageDuringAReplyIsAnswered(t *testing.T) {
	g := newGate(t)
	model := llmtest.New(g.before(finish("early")), finish("late"))
	s := start(t, agent.Config{Model: model}).say("one")
	<-g.entered
	s.say("two")
	g.open <- struct{}{}
	equal(t, s.rest(agent.CauseFinished).Result, "late")
	equal(t, outline(last(model.Requests())), "user: one\nassistant:  <finish {\"message\":\"early\"}>\ntool: Recorded.\nuser: two")
	equal(t, s.states(""), "running finished")
}

func TestPauseLetsAnActionFinish(t *testing.T) {
	model := llmtest.New(llmtest.Call("block", "{}"), finish("done"))
	s := start(t, agent.Config{Model: model}).say("go")
	<-s.started
	s.say("also this").ask(core.StatePaused)
	s.await(func(e core.Event) bool { return e.Extras.String("agent_state") == "paused" })
	close(s.release)
	s.rest(agent.CausePaused)
	equal(t, last(s.all("block")).Content, "unblocked")
	equal(t, len(model.Requests()), 1)
	s.ask(core.StateRunning).rest(agent.CauseFinished)
	equal(t, outline(last(model.Requests())), "user: go\nassistant:  <block {}>\ntool: unblocked\nuser: also this")
}

func TestPauseInterruptsTheModel(t *testing.T) {
	providers(t, func(t *testing.T, name string) {
		entered := make(chan struct{})
		model, _ := serve(t, name, llmtest.Turn{Func: func(*llm.Request) llmtest.Turn {
			close(entered)
			return llmtest.Turn{Text: "Thinking", Silent: true}
		}}, finish("done"))
		s := start(t, agent.Config{Model: model}).say("go")
		<-entered
		s.ask(core.StatePaused).rest(agent.CausePaused)
		s.ask(core.StateRunning).rest(agent.CauseFinished)
		equal(t, s.states(""), "running paused running finished")
	})
}

func TestModelThatIgnoresItsContextIsLeftBehind(t *testing.T) {
	g := newGate(t)
	s := start(t, agent.Config{Model: llmtest.New(g.before(echo("late")), finish("done"))}).say("go")
	<-g.entered
	s.ask(core.StateStopped).rest(agent.CauseStopped)
	g.open <- struct{}{}
	s.ask(core.StateRunning).rest(agent.CauseFinished)
	equal(t, s.echoed(), "")
}

func TestReplyAfterAStopNeverRuns(t *testing.T) {
	g := newGate(t)
	s := start(t, agent.Config{Model: llmtest.New(g.before(echo("late")))}).say("go")
	<-g.entered
	s.ask(core.StateStopped)
	g.open <- struct{}{}
	s.rest(agent.CauseStopped)
	equal(t, len(s.all("echo")), 0)
}

func TestStopCancelsActions(t *testing.T) {
	model := llmtest.New(llmtest.Call("block", "{}").And("echo", `{"text":"never"}`), finish("done"))
	s := start(t, agent.Config{Model: model}).say("go")
	<-s.started
	s.await(func(e core.Event) bool { return e.Action == "echo" })
	s.ask(core.StateStopped).rest(agent.CauseStopped)
	equal(t, len(s.stream.Unanswered()), 0)
	s.say("again").rest(agent.CauseFinished)
	equal(t, s.echoed(), "")
	contains(t, outline(last(model.Requests())), "Error (cancelled)")
}

func TestCloseInMidRun(t *testing.T) {
	s := start(t, agent.Config{Model: llmtest.New(llmtest.Call("block", "{}"), finish("done"))}).say("go")
	<-s.started
	closed := s.Controller
	s.reopen()
	if _, err := closed.Wait(s.ctx); !errors.Is(err, stream.ErrClosed) {
		t.Errorf("Wait after Close: %v", err)
	}
	equal(t, s.rest(agent.CauseInterrupted).State, core.StatePaused)
	s.ask(core.StateRunning).rest(agent.CauseFinished)
}

func TestFinishWaitsForTheRestOfItsReply(t *testing.T) {
	model := llmtest.New(llmtest.Call("fail", "{}").And("finish", `{"message":"wrong"}`), finish("right").And("echo", `{"text":"a"}`))
	s := start(t, agent.Config{Model: model})
	equal(t, s.say("go").rest(agent.CauseFinished).Result, "right")
	equal(t, s.echoed(), "a")
	contains(t, outline(last(model.Requests())), "it broke", "the task has not ended")
}

func TestApprovalAcrossARestart(t *testing.T) {
	providers(t, func(t *testing.T, name string) {
		model, server := serve(t, name, llmtest.Call("risky", `{"text":"a"}`).And("risky", `{"text":"b"}`).And("echo", `{"text":"c"}`), finish("done"))
		s := start(t, agent.Config{Model: model})
		s.say("go").rest(agent.CauseApproval)
		s.reopen()
		s.rest(agent.CauseApproval)
		s.decide(false).rest(agent.CauseApproval)
		s.reopen()
		s.decide(true).rest(agent.CauseFinished)
		equal(t, s.echoed(), "b c")
		contains(t, outline(last(server.Requests()).Request), "tool: The user rejected", "tool: echo: b")
	})
}

func TestCrashAtEveryEvent(t *testing.T) {
	s := start(t, agent.Config{Model: llmtest.New(
		echo("a").And("nonsense", "{}").And("echo", `{"text":"b"}`), finish("no").And("fail", "{}"), echo("c"), finish("done"),
	)})
	s.say("go").rest(agent.CauseFinished)
	events := s.log()
	for n := 1; n < len(events)-1; n++ {
		model, server := serve(t, []string{"openai", "anthropic"}[n%2], finish("resumed"))
		direct := llmtest.New(finish("resumed"))
		for _, m := range []llm.Model{model, direct} {
			s := prepare(t, agent.Config{Model: m}).load(events[:n])
			s.rest(agent.CauseInterrupted)
			s.reopen()
			s.rest(agent.CauseInterrupted)
			equal(t, len(direct.Requests()), 0)
			equal(t, s.ask(core.StateRunning).rest(agent.CauseFinished).Result, "resumed")
			equal(t, s.echoed(), "")
			s.close()
		}
		equal(t, len(server.Requests()), 1)
	}
}

func TestLimits(t *testing.T) {
	for setting, cfg := range map[string]agent.Config{
		"max_iterations": {MaxIterations: 3}, "max_tokens_per_task": {MaxTokens: 30}, "max_budget_per_task": {MaxCost: 0.3},
	} {
		t.Run(setting, func(t *testing.T) {
			n := 0
			cfg.Model = llmtest.New(llmtest.Each(func(*llm.Request) llmtest.Turn {
				n++
				turn := echo(fmt.Sprint(n))
				turn.Usage = &llm.Usage{PromptTokens: 8, CompletionTokens: 2, Cost: new(0.1)}
				return turn
			}))
			s := start(t, cfg)
			status := s.say("go").rest(agent.CauseLimit)
			contains(t, status.Reason, setting)
			equal(t, status.Iterations, 3)
			s.reopen()
			equal(t, s.rest(agent.CauseLimit), status)
			equal(t, s.ask(core.StateRunning).rest(agent.CauseLimit).Iterations, 6)
			equal(t, s.say("more").rest(agent.CauseLimit).Tokens(), 90)
		})
	}
}

func TestUnknownPriceIsNotZero(t *testing.T) {
	s := start(t, agent.Config{Model: llmtest.New(echo("a")), MaxCost: 5})
	contains(t, s.say("go").rest(agent.CauseModelError).Reason, "input_cost_per_token", "output_cost_per_token")
	equal(t, s.echoed(), "")
}

func TestUnreportedUsageIsNotZero(t *testing.T) {
	for setting, cfg := range map[string]agent.Config{"max_tokens_per_task": {MaxTokens: 100}, "max_budget_per_task": {MaxCost: 5}} {
		turn := echo("a")
		turn.Usage = &llm.Usage{}
		_, server := serve(t, "openai", turn, finish("done"))
		priced := server.Config("openai/m")
		priced.InputCostPerToken, priced.OutputCostPerToken = new(1e-6), new(1e-6)
		cfg.Model = dial(t, priced)
		s := start(t, cfg)
		reason := s.say("go").rest(agent.CauseModelError).Reason
		contains(t, reason, setting, "no token usage")
		lacks(t, reason, "cost_per_token")
		equal(t, s.echoed(), "")
	}
}

func TestRecall(t *testing.T) {
	model := llmtest.New(llmtest.Each(func(*llm.Request) llmtest.Turn { return llmtest.Say("ok") }))
	s := prepare(t, agent.Config{Model: model, Recall: true})
	s.handle(core.Spec{Kind: core.KindRecall}, func(_ context.Context, call *core.Call) (core.Result, error) {
		if call.Args.String("query") == "plain" {
			return core.Result{Extras: "{}"}, nil
		}
		return core.Result{Content: call.Args.String("recall_type") + " for " + call.Args.String("query")}, nil
	})
	s.open()
	for _, text := range []string{"one", "plain", "tea", "tea"} {
		s.say(text).rest(agent.CauseReplied)
		s.reopen()
	}
	equal(t, strings.ReplaceAll(outline(last(model.Requests())), "\nassistant: ok", ""),
		"user: one\nuser: workspace_context for one\nuser: plain\nuser: tea\nuser: knowledge for tea\nuser: tea")
}

func TestOwnAgent(t *testing.T) {
	var seen []string
	steps := 0
	s := start(t, agent.Config{
		Model: llmtest.New(llmtest.Turn{Text: "advice", Usage: &llm.Usage{PromptTokens: 40}}),
		Agent: agent.Func(func(ctx context.Context, v *agent.View) ([]core.Event, error) {
			for _, e := range v.Answers {
				seen = append(seen, e.Content)
			}
			switch steps++; steps {
			case 1:
				return []core.Event{{Action: "echo", Args: `{"text":"a"}`}, {Action: core.KindMessage, Args: `{"content":"busy"}`}, {Action: "echo", Args: `{"text":"b"}`}}, nil
			case 2:
				reply, err := v.Model.Generate(ctx, v.Request)
				if err != nil {
					return nil, err
				}
				return []core.Event{{Action: core.KindSystem}, core.NewAction("", core.KindFinish, core.FinishArgs{FinalThought: reply.Text})}, nil
			case 3:
				return nil, nil
			case 4:
				return []core.Event{{Action: "echo"}, {Action: "echo", Args: "junk"}}, nil
			}
			panic("oops")
		}),
	})
	status := s.say("go").rest(agent.CauseFinished)
	equal(t, status.Result, "advice")
	equal(t, status.Tokens(), 40)
	equal(t, strings.Join(seen, ","), "echo: a,echo: b")
	s.say("idle").rest(agent.CauseReplied)
	contains(t, s.say("junk").rest(agent.CauseFailed).Reason, "not valid")
	contains(t, s.say("panic").rest(agent.CauseFailed).Reason, "oops")
	equal(t, s.echoed(), "a b")
}

func TestStatusOfAForeignLog(t *testing.T) {
	var status agent.Status
	status.Apply(core.NewObservation(core.KindAgentStateChanged, "", core.StateExtras{State: core.StateError, Reason: "it broke"}))
	equal(t, status, agent.Status{State: core.StateError, Cause: agent.CauseFailed, Reason: "it broke"})
}

// Whatever the user does and whenever, each prompt is valid and the last message is answered.
func TestRandomSteering(t *testing.T) {
	for seed := range uint64(30) {
		var calls atomic.Int64
		model := llmtest.New(llmtest.Each(func(req *llm.Request) llmtest.Turn {
			switch n := calls.Add(1); {
			case len(req.Tools) == 0:
				return llmtest.Say("notes")
			case n%7%3 == 0:
				return finish("done")
			case n%7 == 1:
				return llmtest.Call("delegate", `{"task":"help"}`)
			default:
				return echo(fmt.Sprint(n)).And("echo", "{}")
			}
		}))
		s := start(t, agent.Config{Model: model, Delegator: agent.NewDelegator(1), NoLoopDetection: true, Condenser: agent.Condenser{MaxEvents: 12}}).say("go")
		random := rand.New(rand.NewPCG(seed, 0))
		for range 40 {
			switch random.IntN(8) {
			case 0:
				s.ask(core.StatePaused)
			case 1:
				s.ask(core.StateStopped)
			case 2:
				s.ask(core.StateRunning)
			case 3:
				s.dispatcher.Cancel(nil)
			case 4:
				_, err := s.Wait(s.ctx)
				must(t, err)
			case 5:
				s.reopen()
			default:
				s.say("more")
			}
		}
		s.say("the last word")
		if status, err := s.Wait(s.ctx); status.Cause != agent.CauseFinished {
			t.Fatalf("seed %d: %+v, %v\n%s", seed, status, err, s.dump())
		}
		if !slices.ContainsFunc(model.Requests(), func(req llm.Request) bool { return strings.Contains(outline(req), "the last word") }) {
			t.Errorf("seed %d: the last message was never seen", seed)
		}
		for _, e := range s.all(core.KindAgentStateChanged) {
			lacks(t, e.Extras.String("agent_state"), "error")
		}
		s.close()
	}
}

func TestOnlyTheModelsResultsAreSpilled(t *testing.T) {
	long := strings.Repeat("x", 40_000)
	model := llmtest.New(echo("its "+long), finish("done"))
	s := start(t, agent.Config{Model: model, Clip: func(text string) string { return "spilled " + text[:10] }})
	_, err := s.dispatcher.Do(s.ctx, core.NewAction(core.SourceUser, "echo", core.Object("").With("text", "mine "+long)))
	must(t, err)
	s.say("go").rest(agent.CauseFinished)
	prompt := outline(last(model.Requests()))
	contains(t, prompt, "spilled echo: its", "echo: mine", "characters cut")
	lacks(t, prompt, "spilled echo: mine")
}

func TestFinishBesideAnUnseenFailure(t *testing.T) {
	for _, c := range []struct {
		kind   string
		extras core.Object
		want   string
	}{
		{core.KindRun, `{"metadata":{"exit_code":0}}`, "early"},
		{core.KindRun, `{"metadata":{"exit_code":1}}`, "late"},
		{core.KindRun, `{"metadata":{"exit_code":-1}}`, "late"},
		{core.KindRunIPython, `{"code":"1"}`, "early"},
		{core.KindRunIPython, `{"failed":true}`, "late"},
		{core.KindBrowse, `{"error":false}`, "early"},
		{core.KindBrowse, `{"error":true}`, "late"},
	} {
		s := prepare(t, agent.Config{Model: llmtest.New(llmtest.Call(c.kind, "{}").And("finish", `{"message":"early"}`), finish("late"))})
		s.handle(core.Spec{Kind: c.kind}, func(context.Context, *core.Call) (core.Result, error) { return core.Result{Extras: c.extras}, nil })
		if got := s.open().say("go").rest(agent.CauseFinished).Result; got != c.want {
			t.Errorf("%s with %s: the result is %q", c.kind, c.extras, got)
		}
	}
}

func TestResultsWithoutContent(t *testing.T) {
	model := llmtest.New(llmtest.Call(core.KindCallToolMCP, "{}").And("count", "{}"), finish("done"))
	s := prepare(t, agent.Config{Model: model})
	s.handle(core.Spec{Kind: core.KindCallToolMCP, Observation: core.KindMCP}, func(context.Context, *core.Call) (core.Result, error) {
		return core.Result{Extras: core.ObjectOf(core.MCPExtras{Name: "touch", Arguments: `{"path":"a"}`})}, nil
	})
	s.handle(core.Spec{Kind: "count"}, func(context.Context, *core.Call) (core.Result, error) { return core.Result{Extras: `{"n":3}`}, nil })
	s.open().say("go").rest(agent.CauseFinished)
	contains(t, outline(last(model.Requests())), "tool: (no output)\ntool: {\"n\":3}")
}

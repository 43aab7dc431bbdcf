package agent_test

import (
	"slices"
	"testing"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

func delegate(task string) llmtest.Turn { return llmtest.Call("delegate", `{"task":"`+task+`"}`) }

func delegating(model llm.Model) agent.Config {
	return agent.Config{Model: model, Delegator: agent.NewDelegator(2)}
}

// subAgents lists the names in the order of their tasks.
func (s *session) subAgents() (names []string) {
	for _, e := range s.all(core.KindMessage) {
		if e.Source == core.SourceEnvironment {
			names = append(names, e.Agent)
		}
	}
	return names
}

func TestDelegation(t *testing.T) {
	model := llmtest.New(delegate("outer"), echo("private"), delegate("inner"), delegate("too deep"), llmtest.Say("inner report"), finish("outer report"), finish("done"))
	s := start(t, delegating(model))
	status := s.say("go").rest(agent.CauseFinished)
	equal(t, status.Iterations, 7)
	equal(t, status.Result, "done")
	requests := model.Requests()
	equal(t, outline(requests[1]), "user: outer")
	contains(t, requests[1].System, "sub-agent")
	contains(t, outline(requests[4]), `no tool named "delegate"`)
	contains(t, outline(requests[5]), "tool: inner report")
	equal(t, outline(requests[6]), "user: go\nassistant:  <delegate {\"task\":\"outer\"}>\ntool: outer report")
	equal(t, s.all("echo")[0].Agent, s.subAgents()[0])
	equal(t, s.states(s.subAgents()[0]), "running finished")
	equal(t, s.states(""), "running finished")
}

func TestSubAgentsThatDoNotFinish(t *testing.T) {
	model := llmtest.New(delegate("a"), llmtest.Call("reject", `{"reason":"too hard"}`), delegate("b"), llmtest.Turn{Fail: llm.ErrAuth}, delegate(" "), finish("done"))
	start(t, delegating(model)).say("go").rest(agent.CauseFinished)
	contains(t, outline(last(model.Requests())), "gave up the task: too hard", "did not finish: llmtest: scripted failure", `needs a "task"`)

	cfg := delegating(llmtest.New(delegate("a"), worker(100, "")))
	cfg.MaxIterations = 5
	s := start(t, cfg)
	equal(t, s.say("go").rest(agent.CauseLimit).Iterations, 5)
	equal(t, len(s.stream.Unanswered()), 0)
}

func TestScriptedDelegation(t *testing.T) {
	action := core.NewAction(core.SourceUser, core.KindDelegate, core.DelegateArgs{Agent: "any", Inputs: `{"task":"count"}`})
	s := start(t, delegating(llmtest.New(finish("three"))))
	answer, err := s.dispatcher.Do(s.ctx, action)
	must(t, err)
	equal(t, answer.Extras, `{"outputs":{"content":"three"}}`)
	equal(t, s.states(""), "")

	s = start(t, agent.Config{Delegator: agent.NewDelegator(0)})
	answer, _ = s.dispatcher.Do(s.ctx, action)
	contains(t, answer.Content, "max_delegate_depth")
}

func TestSubAgentAwaitsApprovalAcrossRestarts(t *testing.T) {
	model := llmtest.New(delegate("outer"), delegate("inner"), llmtest.Call("risky", `{"text":"a"}`), finish("1"), finish("2"), finish("done"))
	s := start(t, delegating(model))
	s.say("go").rest(agent.CauseApproval)
	s.reopen()
	s.rest(agent.CauseApproval)
	s.load(s.log()).rest(agent.CauseApproval)
	equal(t, s.decide(true).rest(agent.CauseFinished).Result, "done")
	equal(t, s.echoed(), "a")
	equal(t, len(s.subAgents()), 2)
	equal(t, len(s.all(core.KindDelegate)), 4)
}

func TestCancelledDelegationStopsItsSubAgents(t *testing.T) {
	for name, busy := range map[string]func(*session) llmtest.Turn{
		"in an action": func(*session) llmtest.Turn { return llmtest.Call("block", "{}") },
		"in a model call": func(s *session) llmtest.Turn {
			s.started <- struct{}{}
			return llmtest.Turn{Silent: true}
		},
	} {
		t.Run(name, func(t *testing.T) {
			var s *session
			model := llmtest.New(delegate("outer"), delegate("inner"), llmtest.Turn{Func: func(*llm.Request) llmtest.Turn { return busy(s) }},
				llmtest.Turn{Func: func(req *llm.Request) llmtest.Turn { return finish(req.Messages[0].Text) }})
			s = start(t, delegating(model))
			s.say("go")
			<-s.started
			s.dispatcher.Cancel(func(e core.Event) bool { return e.Agent == "" })
			equal(t, s.rest(agent.CauseFinished).Result, "go")
			for _, name := range s.subAgents() {
				equal(t, s.states(name), "running stopped")
			}
			equal(t, len(s.stream.Unanswered()), 0)
		})
	}
}

func TestPauseReachesSubAgents(t *testing.T) {
	entered := make(chan struct{})
	s := start(t, delegating(llmtest.New(delegate("a").And("echo", `{"text":"after"}`), llmtest.Turn{Func: func(*llm.Request) llmtest.Turn {
		close(entered)
		return llmtest.Turn{Silent: true}
	}}, finish("report"), finish("done"))))
	s.say("go")
	<-entered
	s.ask(core.StatePaused).rest(agent.CausePaused)
	equal(t, s.echoed(), "")
	s.ask(core.StateRunning).rest(agent.CauseFinished)
	equal(t, s.states(s.subAgents()[0]), "running paused running finished")
}

func TestDelegationIsAnsweredOnceAfterACrash(t *testing.T) {
	s := start(t, delegating(llmtest.New(delegate("a"), echo("a"), finish("report"), finish("done"))))
	s.say("go").rest(agent.CauseFinished)
	events := s.log()
	action := s.all(core.KindDelegate)[0].ID
	for n := int(action) + 1; n < len(events)-1; n++ {
		model := llmtest.New(finish("resumed"))
		s := prepare(t, delegating(model)).load(events[:n])
		s.rest(agent.CauseInterrupted)
		s.reopen()
		s.ask(core.StateRunning).rest(agent.CauseFinished)
		equal(t, len(slices.DeleteFunc(s.log(), func(e core.Event) bool { return !e.Answers(action) })), 1)
		equal(t, model.Requests()[0].Messages[0].Text, "go")
		for _, name := range s.subAgents() {
			if states := s.states(name); states != "stopped" && states != "running stopped" && states != "running finished" {
				t.Errorf("cut at %d: the sub-agent went through %q", n, states)
			}
		}
		s.close()
	}
}

func TestSubAgentsHearTheUser(t *testing.T) {
	for _, paused := range []bool{false, true} {
		model := llmtest.New(delegate("a").And("delegate", `{"task":"b"}`), llmtest.Call("block", "{}"), finish("1"), finish("2"), delegate("c"), finish("3"), finish("done"))
		s := start(t, delegating(model)).say("go")
		<-s.started
		if paused {
			s.ask(core.StatePaused)
			s.release <- struct{}{}
			s.rest(agent.CausePaused)
		}
		s.say("STOP")
		close(s.release)
		equal(t, s.rest(agent.CauseFinished).Result, "done")
		requests := model.Requests()
		contains(t, outline(requests[2]), "user: a\n", "STOP")
		contains(t, outline(requests[3]), "user: b\n", "STOP") // It was asked for before the message came.
		contains(t, outline(requests[4]), "user: go\n", "user: STOP")
		equal(t, outline(requests[5]), "user: c")
	}
}

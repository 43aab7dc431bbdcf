package agent_test

import (
	"bytes"
	"context"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

func TestBudgetNeedsAPriceBeforeTheFirstRequest(t *testing.T) {
	unpriced, server := serve(t, "openai", finish("done"))
	cfg := server.Config("openai/m")
	cfg.InputCostPerToken, cfg.OutputCostPerToken = new(1e-6), new(1e-6)
	priced := dial(t, cfg)
	for _, cfg := range []agent.Config{{Model: unpriced}, {Model: priced, Condenser: agent.Condenser{Model: unpriced}}} {
		cfg.MaxCost = 1
		contains(t, start(t, cfg).say("go").rest(agent.CauseModelError).Reason, "input_cost_per_token")
	}
	equal(t, len(server.Requests()), 0)
	start(t, agent.Config{Model: priced, MaxCost: 1}).say("go").rest(agent.CauseFinished)
}

func TestKnownWindowNeverOverflows(t *testing.T) {
	steps := 0
	server := llmtest.NewServer(llmtest.Each(func(req *llm.Request) llmtest.Turn {
		if req.Tools == nil {
			return llmtest.Say("NOTES")
		}
		steps++
		if steps > 30 {
			return finish("done")
		}
		return echo(strings.Repeat("word ", 4000+steps))
	}))
	t.Cleanup(server.Close)
	server.SetContextWindow(200_000)
	s := start(t, agent.Config{Model: dial(t, server.Config("anthropic/claude-haiku-4-5"))})
	s.say("go").rest(agent.CauseFinished)
	contains(t, accepted(t, server), "NOTES")
}

func TestShortCountIsLogged(t *testing.T) {
	model, _ := serve(t, "openai", llmtest.Turn{Text: "Hello.", Usage: &llm.Usage{PromptTokens: 4096}})
	s := start(t, agent.Config{Model: model})
	s.say(strings.Repeat("a long task ", 3000)).rest(agent.CauseReplied)
	contains(t, last(s.all(core.KindMessage)).More.String("warning"), "counted 4096 tokens")
}

// A provider's cache hits only on the start of a prompt that it has seen.
func TestEachRequestExtendsTheOneBefore(t *testing.T) {
	thought := llmtest.Turn{Thinking: "hm", Text: "Looking."}
	for _, name := range []string{"openai", "responses", "anthropic", "openrouter/anthropic/claude", "litellm_proxy/claude", "mistral/devstral"} {
		t.Run(name, func(t *testing.T) {
			model, server := serve(t, name,
				thought.And("echo", `{"text":"a"}`).And("picture", "{}"), llmtest.Call("fail", "{}").And("unknown", "{"), llmtest.Say(""),
				llmtest.Say("Which?"), thought.And("risky", `{"text":"b"}`), finish("done"), echo("c"),
				llmtest.Turn{Fail: llm.ErrOverflow}, llmtest.Say("NOTES"), echo("d"), echo("e"), finish("done"))
			s := prepare(t, agent.Config{Model: model})
			s.handle(core.Spec{Kind: "picture"}, func(context.Context, *core.Call) (core.Result, error) {
				return core.Result{Content: "look", Images: [][]byte{picture(t)}}, nil
			})
			s.open().say("go").rest(agent.CauseReplied)
			s.say("that one").rest(agent.CauseApproval)
			s.reopen()
			s.decide(true).rest(agent.CauseFinished)
			s.say("more").rest(agent.CauseFinished)
			accepted(t, server)

			const summary = 8
			sent := server.Requests()
			equal(t, len(sent), 12)
			for i := 1; i < len(sent); i++ {
				before, after := unmarked(sent[i-1].Body), unmarked(sent[i].Body)
				if i != summary && i != summary+1 && !bytes.HasPrefix(after, bytes.TrimRight(before, "]}")) {
					t.Fatalf("request %d does not extend the one before:\n%s\n%s", i, before, after)
				}
			}
		})
	}
}

// unmarked returns a body without its cache marks, which move and are no part of the prompt.
func unmarked(body []byte) []byte {
	return bytes.ReplaceAll(body, []byte(`,"cache_control":{"type":"ephemeral"}`), nil)
}

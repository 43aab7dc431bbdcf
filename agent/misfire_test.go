package agent_test

import (
	"strings"
	"testing"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

const callAsText = "<tool_call>\n<function=echo>\n<parameter=text>lost</parameter>\n</function>"

func TestEmptyRepliesAreNudgedTwice(t *testing.T) {
	providers(t, func(t *testing.T, name string) {
		empty := llmtest.Say("")
		model, server := serve(t, name, echo("a"), empty, llmtest.Turn{Thinking: "only this"}, echo("b"), empty, empty, empty, empty, finish("done"))
		s := start(t, agent.Config{Model: model})
		equal(t, s.say("go").rest(agent.CauseModelError).ErrorID, llm.ErrBadReply)
		equal(t, s.echoed(), "a b")
		equal(t, strings.Count(accepted(t, server), "Your reply was empty"), 4)
		s.reopen()
		s.say("try again").rest(agent.CauseFinished)
	})
}

func TestLostCallIsAskedForAgain(t *testing.T) {
	for name, lost := range map[string]llmtest.Turn{
		"as text":          llmtest.Say(callAsText),
		"malformed":        sse(`{"choices":[{"delta":{},"finish_reason":"function_call_filter: MALFORMED_FUNCTION_CALL"}]}`),
		"only as a reason": sse(`{"choices":[{"delta":{"content":"I will echo."},"finish_reason":"tool_calls"}]}`),
	} {
		t.Run(name, func(t *testing.T) {
			model, server := serve(t, "openai", lost, echo("a"), lost, lost, lost)
			s := start(t, agent.Config{Model: model})
			status := s.say("go").rest(agent.CauseModelError)
			contains(t, status.Reason, "the server's tool parser", "--tool-call-parser")
			contains(t, accepted(t, server), "Nothing ran")
			equal(t, s.echoed(), "a")
			equal(t, server.Remaining(), 0)
		})
	}
}

func TestQuotedCallIsAReply(t *testing.T) {
	text := "Qwen writes:\n```\n" + callAsText + "\n```\nThat is all."
	model, _ := serve(t, "openai", llmtest.Say(text))
	equal(t, start(t, agent.Config{Model: model}).say("go").rest(agent.CauseReplied).Result, text)
}

func TestCallInRestatedPiecesRunsOnce(t *testing.T) {
	piece := func(arguments string) string { return callFrame(`"index":0,`, "x", arguments) }
	model, _ := serve(t, "openai", sse(piece(`{"text":`), piece(`{"text":"on`), piece(`{"text":"once"}`), stopFrame), finish("done"))
	s := start(t, agent.Config{Model: model})
	s.say("go").rest(agent.CauseFinished)
	equal(t, s.echoed(), "once")
}

func TestReasoningStaysOutOfRepliesAndSummaries(t *testing.T) {
	model, server := serve(t, "openai",
		echo("old"), echo("new"), llmtest.Turn{Fail: llm.ErrOverflow}, llmtest.Say("<think>musing</think>NOTES"), llmtest.Say("<think>musing</think>Done."))
	s := start(t, agent.Config{Model: model})
	equal(t, s.say("go").rest(agent.CauseReplied).Result, "Done.")
	contains(t, accepted(t, server), "NOTES")
	lacks(t, string(last(server.Requests()).Body), "musing")
}

func TestMistralGoesOnAfterFinishAndALoop(t *testing.T) {
	same := echo("a")
	model, server := serve(t, "mistral/devstral", same, same, same, same, finish("done"), finish("again"))
	s := start(t, agent.Config{Model: model})
	s.say("go").rest(agent.CauseFinished)
	s.say("more").rest(agent.CauseFinished)
	contains(t, accepted(t, server), "user: more")
}

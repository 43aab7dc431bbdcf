package main

import (
	"strings"
	"testing"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

func TestACallAsTextFailsTheRun(t *testing.T) {
	t.Parallel()
	a := newAgentRun(t, llmtest.Turn{Text: "<tool_call><function=execute_bash>", Repeat: true})
	a.want(1, "the server's tool parser", "list the files")
}

func TestARunSaysWhatItKnowsOfTheModel(t *testing.T) {
	t.Parallel()
	a := newAgentRun(t,
		llmtest.Turn{Text: "Done.", Usage: &llm.Usage{PromptTokens: 9000, CacheReadTokens: 8000}},
		llmtest.Say("Done."),
		llmtest.Turn{Text: "Done.", Usage: &llm.Usage{PromptTokens: 4096}})
	a.want(0, "9000 tokens in (8000 cached)", "go")
	a.want(0, "was retired on 2026-11-30", "--model", "anthropic/claude-sonnet-4-5", "go")
	a.want(0, "counted 4096 tokens", strings.Repeat("a long task ", 3000))
}

package oracle

import (
	"testing"

	"github.com/openai/openai-go/v3"

	"github.com/ohfw/ohfw/llm"
)

func chunk(delta openai.ChatCompletionChunkChoiceDelta, finish string) openai.ChatCompletionChunk {
	return openai.ChatCompletionChunk{ID: "reply_1", Choices: []openai.ChatCompletionChunkChoice{{Delta: delta, FinishReason: finish}}}
}

func callChunk(id, name, piece string) openai.ChatCompletionChunk {
	function := openai.ChatCompletionChunkChoiceDeltaToolCallFunction{Name: name, Arguments: piece}
	calls := []openai.ChatCompletionChunkChoiceDeltaToolCall{{ID: id, Function: function}}
	return chunk(openai.ChatCompletionChunkChoiceDelta{ToolCalls: calls}, "")
}

func TestChat(t *testing.T) {
	cfg := llm.Config{
		Model: "openai/oracle", Temperature: new(0.5), TopP: new(0.9), Seed: new(int64(7)),
		ReasoningEffort: "low", MaxOutputTokens: 100,
	}
	request := converse(t, cfg, []any{
		chunk(openai.ChatCompletionChunkChoiceDelta{Role: "assistant", Content: said}, ""),
		callChunk("call_1", "look", arguments[:5]),
		callChunk("", "", arguments[5:]),
		chunk(openai.ChatCompletionChunkChoiceDelta{}, "tool_calls"),
		openai.ChatCompletionChunk{ID: "reply_1", Usage: openai.CompletionUsage{
			PromptTokens: 900, CompletionTokens: 20, TotalTokens: 920,
			PromptTokensDetails: openai.CompletionUsagePromptTokensDetails{CachedTokens: 500, CacheWriteTokens: 300},
		}},
	})
	params := survives[openai.ChatCompletionNewParams](t, decode(t, request))
	call := params.Messages[2].OfAssistant.ToolCalls[0].OfFunction
	if call.Function.Arguments != arguments || params.Messages[3].OfTool.ToolCallID != call.ID {
		t.Errorf("the call and its result do not match in %s", request)
	}
}

func TestChatEndings(t *testing.T) {
	for finish, want := range map[openai.CompletionChoiceFinishReason]string{
		openai.CompletionChoiceFinishReasonStop:          "whole",
		openai.CompletionChoiceFinishReasonLength:        "truncated",
		openai.CompletionChoiceFinishReasonContentFilter: "llm_refused",
	} {
		last := chunk(openai.ChatCompletionChunkChoiceDelta{Content: said}, string(finish))
		if got := outcome(t, llm.Config{Model: "openai/oracle"}, last); got != want {
			t.Errorf("%s: got %s, want %s", finish, got, want)
		}
	}
}

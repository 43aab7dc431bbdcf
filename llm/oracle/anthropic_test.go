package oracle

import (
	"encoding/json"
	"testing"

	"github.com/anthropics/anthropic-sdk-go"

	"github.com/ohfw/ohfw/llm"
)

func ending(reason anthropic.StopReason) anthropic.MessageDeltaEvent {
	return anthropic.MessageDeltaEvent{
		Delta: anthropic.MessageDeltaEventDelta{StopReason: reason},
		Usage: anthropic.MessageDeltaUsage{OutputTokens: 20},
	}
}

func TestAnthropic(t *testing.T) {
	start := func(index int64, block any) any {
		return with(t, anthropic.ContentBlockStartEvent{Index: index}, "content_block", block)
	}
	more := func(index int64, delta any) any {
		return with(t, anthropic.ContentBlockDeltaEvent{Index: index}, "delta", delta)
	}
	events := []any{
		anthropic.MessageStartEvent{Message: anthropic.Message{
			ID:    "reply_1",
			Usage: anthropic.Usage{InputTokens: 100, CacheReadInputTokens: 500, CacheCreationInputTokens: 300},
		}},
		start(0, anthropic.ThinkingBlock{}),
		more(0, anthropic.ThinkingDelta{Thinking: "Looking."}),
		more(0, anthropic.SignatureDelta{Signature: secret}),
		anthropic.ContentBlockStopEvent{},
		start(1, anthropic.RedactedThinkingBlock{Data: secret}),
		start(2, anthropic.TextBlock{}),
		more(2, anthropic.TextDelta{Text: said}),
		start(3, anthropic.ToolUseBlock{ID: "call_1", Name: "look", Input: json.RawMessage("{}")}),
		more(3, anthropic.InputJSONDelta{PartialJSON: arguments[:5]}),
		more(3, anthropic.InputJSONDelta{PartialJSON: arguments[5:]}),
		ending(anthropic.StopReasonToolUse),
		anthropic.MessageStopEvent{},
	}
	for name, cfg := range map[string]llm.Config{
		"sampling":          {Model: "anthropic/oracle", Temperature: new(0.5), TopP: new(0.9), TopK: new(int64(5))},
		"adaptive thinking": {Model: "anthropic/oracle", ReasoningEffort: "high"},
		"a thinking budget": {Model: "anthropic/claude-oracle-4-5", ReasoningEffort: "low"},
	} {
		t.Run(name, func(t *testing.T) {
			request := converse(t, cfg, events)
			params := survives[anthropic.MessageNewParams](t, decode(t, request))
			blocks := params.Messages[1].Content
			if blocks[0].OfThinking.Signature != secret || blocks[1].OfRedactedThinking.Data != secret {
				t.Errorf("the thinking is not carried by %s", request)
			}
			if params.System[0].CacheControl.Type != "ephemeral" {
				t.Errorf("the system prompt is not cached by %s", request)
			}
		})
	}
}

func TestAnthropicEndings(t *testing.T) {
	for reason, want := range map[anthropic.StopReason]string{
		anthropic.StopReasonEndTurn:                    "whole",
		anthropic.StopReasonMaxTokens:                  "truncated",
		anthropic.StopReasonModelContextWindowExceeded: "truncated",
		anthropic.StopReasonRefusal:                    "llm_refused",
	} {
		first := anthropic.MessageStartEvent{Message: anthropic.Message{ID: "reply_1"}}
		if got := outcome(t, llm.Config{Model: "anthropic/oracle"}, first, ending(reason), anthropic.MessageStopEvent{}); got != want {
			t.Errorf("%s: got %s, want %s", reason, got, want)
		}
	}
}

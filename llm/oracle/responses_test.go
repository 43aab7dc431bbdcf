package oracle

import (
	"testing"

	"github.com/openai/openai-go/v3/responses"

	"github.com/ohfw/ohfw/llm"
)

func TestResponses(t *testing.T) {
	cfg := llm.Config{
		Model: "openai/oracle", Protocol: "responses", Temperature: new(0.5), TopP: new(0.9),
		ReasoningEffort: "low", MaxOutputTokens: 100,
	}
	added := func(index int64, item any) any {
		return with(t, responses.ResponseOutputItemAddedEvent{OutputIndex: index}, "item", item)
	}
	done := func(index int64, item any) any {
		return with(t, responses.ResponseOutputItemDoneEvent{OutputIndex: index}, "item", item)
	}
	message := responses.ResponseOutputMessage{ID: "msg_1", Phase: responses.ResponseOutputMessagePhaseCommentary}
	summary := []responses.ResponseReasoningItemSummary{{Text: "Looking."}}
	request := converse(t, cfg, []any{
		responses.ResponseCreatedEvent{Response: responses.Response{ID: "reply_1", Status: responses.ResponseStatusInProgress}},
		added(0, responses.ResponseReasoningItem{ID: "rs_1", EncryptedContent: secret[:3]}),
		done(0, responses.ResponseReasoningItem{ID: "rs_1", EncryptedContent: secret, Summary: summary}),
		added(1, message),
		responses.ResponseTextDeltaEvent{OutputIndex: 1, ItemID: "msg_1", Delta: said},
		done(1, with(t, message, "content", []responses.ResponseOutputText{{Text: said}})),
		added(2, responses.ResponseFunctionToolCall{ID: "fc_1", CallID: "call_1", Name: "look"}),
		responses.ResponseFunctionCallArgumentsDeltaEvent{OutputIndex: 2, ItemID: "fc_1", Delta: arguments},
		done(2, responses.ResponseFunctionToolCall{ID: "fc_1", CallID: "call_1", Name: "look", Arguments: arguments}),
		responses.ResponseCompletedEvent{Response: responses.Response{
			ID: "reply_1", Status: responses.ResponseStatusCompleted,
			Usage: responses.ResponseUsage{
				InputTokens: 900, OutputTokens: 20,
				InputTokensDetails: responses.ResponseUsageInputTokensDetails{CachedTokens: 500, CacheWriteTokens: 300},
			},
		}},
	})

	// Three of the SDK's input types are a "message", and its union cannot tell them apart.
	// So the server's own message is held to its type alone.
	sent := decode(t, request)
	input := sent["input"].([]any)
	own := survives[responses.ResponseOutputMessageParam](t, input[2].(map[string]any))
	if own.Phase != message.Phase {
		t.Errorf("the phase is not carried by %s", request)
	}
	sent["input"] = append(input[:2], input[3:]...)

	params := survives[responses.ResponseNewParams](t, sent)
	reasoning := params.Input.OfInputItemList[1].OfReasoning
	stored := params.Store.Or(true)
	if stored || reasoning.EncryptedContent.Value != secret || params.Include[0] != responses.ResponseIncludableReasoningEncryptedContent {
		t.Errorf("the reasoning is not carried by %s", request)
	}
}

func TestResponsesEndings(t *testing.T) {
	incomplete := func(reason string) any {
		return responses.ResponseIncompleteEvent{Response: responses.Response{IncompleteDetails: responses.ResponseIncompleteDetails{Reason: reason}}}
	}
	failed := func(code responses.ResponseErrorCode) any {
		return responses.ResponseFailedEvent{Response: responses.Response{Error: responses.ResponseError{Code: code, Message: "No."}}}
	}
	for want, last := range map[string]any{
		"truncated":            incomplete("max_output_tokens"),
		"llm_refused":          incomplete("content_filter"),
		"llm_server":           failed(responses.ResponseErrorCodeServerError),
		"llm_rate_limit":       failed(responses.ResponseErrorCodeRateLimitExceeded),
		"llm_context_overflow": responses.ResponseErrorEvent{Code: "context_length_exceeded", Message: "No."},
	} {
		cfg := llm.Config{Model: "openai/oracle", Protocol: "responses"}
		if got := outcome(t, cfg, responses.ResponseTextDeltaEvent{Delta: said}, last); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

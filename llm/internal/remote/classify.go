package remote

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/llm"
)

// refusal is a server's own report of a failure, as a response or within a stream.
type refusal struct {
	status  int // zero within a stream that names none
	header  http.Header
	message string
	lower   string // the whole body, for matching
}

func (r *refusal) Error() string { return r.message }

// Refusal returns the error for an error frame in a stream.
func Refusal(frame []byte) error { return newRefusal(0, nil, frame) }

func newRefusal(status int, header http.Header, body []byte) *refusal {
	r := &refusal{status: status, header: header, message: string(body), lower: strings.ToLower(string(body))}
	var value any
	_ = json.Unmarshal(body, &value)
	if dropQuotedRequest(value) {
		own, _ := json.Marshal(value)
		r.message, r.lower = string(own), strings.ToLower(string(own))
	}
	// Servers nest the message in many ways; Gemini even puts it in a list.
	for value != nil {
		switch v := value.(type) {
		case []any:
			value = append(v, nil)[0]
		case map[string]any:
			if code, ok := v["code"].(float64); ok && r.status == 0 && code >= 400 && code < 600 {
				r.status = int(code)
			}
			value = nil
			for _, key := range []string{"error", "detail", "message"} {
				if _, nested := value.(map[string]any); v[key] != nil && !nested {
					value = v[key]
				}
			}
		case string:
			r.message, value = cmp.Or(v, r.message), nil
		default:
			value = nil
		}
	}
	r.lower += strings.ToLower(r.message) // without JSON's escapes
	return r
}

// dropQuotedRequest removes each "input" from a validation error, and reports whether there
// was one. It quotes the request, and so mentions whatever the conversation does.
func dropQuotedRequest(value any) (dropped bool) {
	var inner []any
	switch v := value.(type) {
	case []any:
		inner = v
	case map[string]any:
		_, dropped = v["input"]
		delete(v, "input")
		inner = slices.Collect(maps.Values(v))
	}
	for _, v := range inner {
		dropped = dropQuotedRequest(v) || dropped
	}
	return dropped
}

func (r *refusal) mentions(words ...string) bool { return containsAny(r.lower, words...) }

func (r *refusal) isPage() bool { return strings.HasPrefix(strings.TrimSpace(r.message), "<") }

// overflowWordings are how servers say that a prompt is too long.
var overflowWordings = []string{
	"context_length_exceeded", "context window", "input tokens exceed the configured limit", // OpenAI
	"context length",                      // OpenAI, DeepSeek, Mistral, OpenRouter, vLLM, Ollama, LM Studio
	"prompt is too long", "context limit", // Anthropic
	"exceeds the maximum number of tokens",       // Gemini
	"reduce the length of the messages",          // Groq
	"maximum prompt length",                      // xAI
	"exceeded model token limit",                 // Moonshot
	"prompt exceeds max length",                  // Z.ai
	"context size",                               // llama.cpp
	"maximum model length",                       // vLLM
	"`max_new_tokens` must be",                   // Text Generation Inference
	"prompt too long",                            // Ollama
	"contextwindowexceeded", "input is too long", // LiteLLM's proxy, and Bedrock behind it
	"too many input tokens", "prompt: length", // Bedrock
	"input too long",                        // Bedrock's runtime for open models
	"range of input length",                 // Alibaba
	"while limit is",                        // Cerebras
	"maximum input length",                  // several gateways
	"prompt token count",                    // GitHub Copilot
	"too many tokens",                       // Cohere, AI21
	"input text length should not exceed",   // NLP Cloud
	"request payload size exceeds",          // Vertex AI
	"length limit exceeded",                 // Hugging Face
	"expected a string with maximum length", // OpenAI, for one message
}

// quotaWordings are how servers say that the money has run out, with any status.
var quotaWordings = []string{
	"insufficient_quota", "billing_hard_limit", "billing_not_active", "usage_limit_reached", // OpenAI
	"billing_error", "credit balance", "api usage limits", "spend_limit", "spend limit", // Anthropic
	"spending limit", "spending cap", // xAI, Gemini
	"insufficient balance",                        // DeepSeek, Moonshot, Z.ai
	"key limit exceeded",                          // OpenRouter
	"budget_exceeded", "budget has been exceeded", // LiteLLM's proxy
}

func (r *refusal) isOverflow() bool {
	// Bedrock asks for a wait when there were too many tokens in a minute. OpenAI says of
	// other fields than the prompt that a string is too long.
	other := r.mentions("please wait") || r.mentions("string_above_max_length") && !r.mentions(".content", ".output")
	return r.status == http.StatusRequestEntityTooLarge || !r.isPage() && !other && r.mentions(overflowWordings...)
}

// classify goes by the wording as well as the status, since servers agree on neither.
func (r *refusal) classify() llm.ErrorID {
	s := r.status
	switch {
	case s == http.StatusProxyAuthRequired:
		return llm.ErrProxy
	case s == http.StatusUnauthorized:
		return llm.ErrAuth
	case s == http.StatusPaymentRequired || !r.isPage() && r.mentions(quotaWordings...):
		return llm.ErrQuota
	case s == http.StatusTooManyRequests && r.mentions("request too large"):
		return llm.ErrOverflow // over the limit per minute all by itself, so waiting is no use
	case s == http.StatusTooManyRequests:
		return llm.ErrRateLimit
	case r.isOverflow():
		return llm.ErrOverflow
	case s == http.StatusForbidden && !r.mentions("model_not_found"),
		r.mentions("authentication_error", "permission_error", "invalid_api_key", "api key not valid", "valid api key", "incorrect api key"):
		return llm.ErrAuth
	case r.mentions("rate_limit", "rate limit", "too many tokens"):
		return llm.ErrRateLimit
	case r.mentions(`"content_filter"`, "policy_violation", "bio_policy"):
		return llm.ErrRefused
	case r.mentions("support image", "support tool", "support for image", "not persisted"), r.wantsResponses():
		return llm.ErrBadRequest
	case r.isPage() && s < 500 && s != http.StatusRequestTimeout:
		return llm.ErrBaseURL
	case r.mentions("model_not_found", "not a valid model", "invalid model", "unknown model", "model not exist", "no endpoints found", "deploymentnotfound", "decommissioned"),
		r.mentions("model") && (s == http.StatusNotFound || s == http.StatusGone || s < 500 && r.mentions("not_found", "not found", "does not exist")):
		return llm.ErrUnknownModel
	case s == http.StatusNotFound || s == http.StatusMethodNotAllowed || s == http.StatusNotImplemented || s/100 == 3 || r.mentions("unexpected endpoint"):
		return llm.ErrBaseURL
	case s == 0 && r.mentions("invalid_request_error", "invalid_prompt", "invalid_image"):
		return llm.ErrBadRequest
	case s == 0 || s >= 500 || s == http.StatusRequestTimeout || s == http.StatusConflict:
		return llm.ErrServer
	}
	return llm.ErrBadRequest
}

// wantsResponses reports whether OpenAI has refused a request for its protocol.
func (r *refusal) wantsResponses() bool {
	return r.mentions("use /v1/responses", "supported in v1/responses", "use the responses api", "not a chat model")
}

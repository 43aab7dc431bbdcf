package remote

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/ohfw/ohfw/internal/plain"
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

func (r *refusal) mentions(words ...string) bool {
	return slices.ContainsFunc(words, func(w string) bool { return strings.Contains(r.lower, w) })
}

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
}

// classify goes by the wording as well as the status, since servers agree on neither.
func (r *refusal) classify() llm.ErrorID {
	s := r.status
	switch {
	case s == http.StatusProxyAuthRequired:
		return llm.ErrProxy
	case s == http.StatusUnauthorized:
		return llm.ErrAuth
	case s == http.StatusPaymentRequired || r.mentions("insufficient_quota", "billing_error", "credit balance"):
		return llm.ErrQuota
	case s == http.StatusTooManyRequests && r.mentions("request too large"):
		return llm.ErrOverflow // over the limit per minute all by itself, so waiting is no use
	case s == http.StatusTooManyRequests:
		return llm.ErrRateLimit
	case s == http.StatusRequestEntityTooLarge || !r.isPage() && r.mentions(overflowWordings...):
		return llm.ErrOverflow
	case s == http.StatusForbidden && !r.mentions("model_not_found"),
		r.mentions("authentication_error", "permission_error", "invalid_api_key", "api key not valid", "valid api key", "incorrect api key"):
		return llm.ErrAuth
	case r.mentions("rate_limit", "rate limit"):
		return llm.ErrRateLimit
	case r.mentions("support image", "support tool", "support for image"):
		return llm.ErrBadRequest
	case r.isPage() && s < 500 && s != http.StatusRequestTimeout:
		return llm.ErrBaseURL
	case r.mentions("model_not_found", "not a valid model", "invalid model", "unknown model", "model not exist", "no endpoints found"),
		r.mentions("model") && (s == http.StatusNotFound || s < 500 && r.mentions("not_found", "not found", "does not exist")):
		return llm.ErrUnknownModel
	case s == http.StatusNotFound || s == http.StatusMethodNotAllowed || s == http.StatusNotImplemented || s/100 == 3 || r.mentions("unexpected endpoint"):
		return llm.ErrBaseURL
	case s == 0 && r.mentions("invalid_request_error"):
		return llm.ErrBadRequest
	case s == 0 || s >= 500 || s == http.StatusRequestTimeout || s == http.StatusConflict:
		return llm.ErrServer
	}
	return llm.ErrBadRequest
}

// explain turns any failure of an attempt into an error for the user.
func (m *Model) explain(cause error) *llm.Error {
	if e, ok := errors.AsType[*llm.Error](cause); ok {
		e.Message = m.secrets.mask(e.Message)
		return e
	}
	if r, ok := errors.AsType[*refusal](cause); ok {
		e := &llm.Error{ID: r.classify(), Status: r.status, RetryAfter: retryAfter(r.header)}
		e.Retryable = e.ID == llm.ErrRateLimit || e.ID == llm.ErrServer
		e.Message = m.describe(r) + "; " + m.remedy(e, r)
		return e
	}
	where := m.where(m.Base)
	if bad, ok := errors.AsType[BadReply](cause); ok {
		return &llm.Error{ID: llm.ErrBadReply, Retryable: true, Message: fmt.Sprintf(
			"the reply from %s has %s; check that [llm] base_url and model name an %s-compatible API", where, m.quote(string(bad)), m.api.Name)}
	}
	switch {
	case errors.Is(cause, ErrFiltered):
		return &llm.Error{ID: llm.ErrRefused, Message: cause.Error() + "; reword the task or change [llm] model"}
	case errors.Is(cause, errSilent):
		return &llm.Error{ID: llm.ErrTimeout, Retryable: true, Message: fmt.Sprintf(
			"%s sent no more of its reply for %s; raise [llm] timeout if the model is that slow", where, seconds(m.Config.Timeout))}
	}
	return &llm.Error{ID: llm.ErrCutStream, Retryable: true, Message: fmt.Sprintf(
		"the reply from %s was cut off (%s); check the network, and the server at [llm] base_url", where, m.quote(cause.Error()))}
}

func (m *Model) describe(r *refusal) string {
	what, detail := fmt.Sprintf("answered HTTP %d", r.status), m.quote(r.message)
	if r.header == nil {
		what = "sent an error"
	}
	if to, err := url.Parse(r.header.Get("Location")); err == nil && r.status/100 == 3 {
		to.User, to.RawQuery, to.Fragment = nil, "", ""
		detail = "a redirect to " + m.quote(to.String()) + ", which is not followed"
	} else if r.isPage() {
		detail = "a web page"
	}
	return fmt.Sprintf("%s %s: %s", m.where(m.Base), what, cmp.Or(detail, "no details"))
}

func (m *Model) remedy(e *llm.Error, r *refusal) string {
	switch e.ID {
	case llm.ErrProxy:
		return proxyRemedy
	case llm.ErrAuth:
		if m.tokens == nil && m.Config.APIKey == "" {
			own, _ := Lookup(m.api.Name)
			return fmt.Sprintf("no key was sent, since %s goes only to %s; set %s", own.KeyVariable, own.BaseURL, m.keySource)
		}
		return "the credential was refused; check " + m.keySource
	case llm.ErrQuota:
		return "add credit to the account, or change " + m.keySource
	case llm.ErrOverflow:
		return "the prompt is too long for this model; lower [llm] max_input_tokens, or give the server a larger context"
	case llm.ErrUnknownModel:
		return fmt.Sprintf("the model %q is not available there; check [llm] model", m.Config.Model)
	case llm.ErrBaseURL:
		return "no model API answers there; check [llm] base_url, which usually ends in /v1"
	case llm.ErrRateLimit, llm.ErrServer:
		if e.RetryAfter > maxRetryAfter {
			return fmt.Sprintf("it asks for a wait of %s; resume the session then, or change [llm] model", e.RetryAfter.Round(time.Second))
		}
		return "try again later, or change [llm] model"
	default:
	}
	if r.mentions("'tools': array too long") {
		return "offer fewer tools, by loading fewer plugins or MCP servers, or change [llm] model"
	}
	for _, hint := range [][]string{
		{"temperature", "temperature"}, {"top_p", "top_p"}, {"top_k", "top_k"}, {"seed", "seed"},
		{"reasoning_effort", "effort", "thinking"}, {"max_output_tokens", "max_tokens", "max_completion_tokens"},
	} {
		if r.mentions(hint[1:]...) {
			return "change or remove [llm] " + hint[0]
		}
	}
	return "check that [llm] model can call tools and supports the other [llm] settings"
}

// quote makes another party's text fit for a message: masked, short, and on one line.
func (m *Model) quote(text string) string {
	return strings.TrimSuffix(plain.Line(strings.Join(strings.Fields(m.secrets.mask(text)), " "), 500), ".")
}

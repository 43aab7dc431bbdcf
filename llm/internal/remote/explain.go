package remote

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/llm"
)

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
			"the reply from %s has %s; check that [llm] base_url and model name an API with the protocol %q", where, m.quote(string(bad)), m.api.Protocol)}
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
	mayBeGone := e.ID == llm.ErrUnknownModel || e.ID == llm.ErrBaseURL || e.ID == llm.ErrBadRequest && r.mentions("deprecated", "retired")
	if mayBeGone && m.Known.RetiredBy(time.Now()) {
		return m.retirement()
	}
	switch e.ID {
	case llm.ErrProxy:
		return proxyRemedy
	case llm.ErrAuth:
		return m.credentialRemedy()
	case llm.ErrQuota:
		return "add credit to the account or raise its spending limit, or change " + m.keySource
	case llm.ErrOverflow:
		return "the prompt is too long for this model; lower [llm] max_input_tokens, or give the server a larger context"
	case llm.ErrUnknownModel:
		return fmt.Sprintf("the model %q is not available there; check [llm] model", m.Config.Model)
	case llm.ErrRefused:
		return "reword the task or change [llm] model"
	case llm.ErrBaseURL:
		if m.api.Protocol == Responses {
			return `no Responses API answers there; check [llm] base_url, or set [llm] protocol = "chat" if the server has only Chat Completions`
		}
		return "no model API answers there; check [llm] base_url, which usually ends in /v1"
	case llm.ErrRateLimit, llm.ErrServer:
		if e.RetryAfter > maxRetryAfter {
			return fmt.Sprintf("it asks for a wait of %s; resume the session then, or change [llm] model", e.RetryAfter.Round(time.Second))
		}
		return "try again later, or change [llm] model"
	default:
	}
	if r.wantsResponses() {
		return `set [llm] protocol = "responses"`
	}
	for _, name := range slices.Sorted(maps.Keys(m.extra)) {
		if r.mentions(strings.ToLower(name)) {
			return "change or remove [llm] extra_body." + m.quote(name)
		}
	}
	if r.mentions("tool-call-parser", "--jinja") {
		return "start the server with its tool parser on, as its message says"
	}
	if r.mentions("'tools': array too long") {
		return "offer fewer tools, by loading fewer plugins or MCP servers, or change [llm] model"
	}
	for _, hint := range [][]string{
		{"temperature", "temperature"}, {"top_p", "top_p"}, {"top_k", "top_k"}, {"seed", "seed"},
		{"reasoning_effort", "effort", "thinking"}, {"max_output_tokens", "max_tokens", "max_completion_tokens", "max_output_tokens"},
	} {
		if r.mentions(hint[1:]...) {
			return "change or remove [llm] " + hint[0]
		}
	}
	return "check that [llm] model can call tools and supports the other [llm] settings"
}

func (m *Model) credentialRemedy() string {
	switch {
	case m.tokens != nil || m.Config.APIKey != "":
		return "the credential was refused; check " + m.keySource
	case m.provider.KeyVariables != nil && m.Host.Name == "":
		return fmt.Sprintf("no key was sent, since %s goes only to the provider's own hosts; set [llm] api_key or LLM_API_KEY", m.provider.KeyVariables[0])
	}
	return "no key was sent; set [llm] api_key or LLM_API_KEY"
}

// quote makes another party's text fit for a message: masked, short, and on one line.
func (m *Model) quote(text string) string {
	return strings.TrimSuffix(plain.Line(strings.Join(strings.Fields(m.secrets.mask(text)), " "), 500), ".")
}

// Package remote is all that the providers share: settings, credentials, repairs,
// timeouts, retries, error classification and prices. A provider adds its wire format.
package remote

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/internal/memo"
	"github.com/ohfw/ohfw/llm/internal/oauth"
	"github.com/ohfw/ohfw/llm/internal/prompt"
)

// API is one wire protocol.
type API struct {
	// Name is the provider whose endpoint is the default.
	Name string
	// Suffixes are cut, in order, from the end of a base_url, since the SDK adds them.
	Suffixes []string
	ValidID  func(callID string) bool
	// Write puts a request in a body. Its messages are repaired, and any State in them
	// is this model's own.
	Write func(b *Body, m *Model, req *llm.Request)
	// Stream sends the body through the attempt and reads the reply.
	Stream func(ctx context.Context, a *Attempt, body []byte) (*llm.Reply, error)
}

// Model is an [llm.Model] behind HTTP.
type Model struct {
	// Config has the bare model name, and its defaults filled in.
	Config llm.Config
	Base   *url.URL

	api       API
	owner     string // marks this model's State
	client    *http.Client
	keySource string // the setting or variable that the credential came from
	tokens    *oauth.File
	secrets   secrets
	reached   atomic.Bool // the server has answered at least once

	// What is kept from one step for the next.
	repairer *prompt.Repairer
	seed     maphash.Seed
	states   memo.Cache[envelope]
	lists    memo.Cache[encoded]
}

// Close releases idle connections. The model stays usable.
func (m *Model) Close() error {
	if m.Config.Transport == nil {
		m.client.CloseIdleConnections()
	}
	return nil
}

// job is one call of Generate, with what its failures have changed so far.
type job struct {
	*Model
	req  *llm.Request
	body []byte

	noImages, noState   bool   // leave these out
	hasImages, hasState bool   // the body has these
	token, refusedToken string // the OAuth token last sent, and the one that got a 401
}

// Generate implements [llm.Model].
func (m *Model) Generate(ctx context.Context, req *llm.Request) (*llm.Reply, error) {
	j := job{Model: m, req: req, noImages: m.Config.DisableVision}
	for retries := 0; ; {
		reply, cause := j.attempt(ctx)
		if cause == nil {
			return j.finish(reply), nil
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		e := m.explain(cause)
		retry := llm.Retry{Cause: e, Attempt: 1, Limit: 1}
		if !j.adapt(cause, e) {
			retries++
			retry = llm.Retry{Cause: e, Delay: m.delay(e, retries), Attempt: retries, Limit: m.retryLimit(e)}
		}
		if retry.Attempt > retry.Limit {
			if retries > 1 && e.Retryable {
				e.Message += fmt.Sprintf(" (tried %d times; see [llm] num_retries)", retries)
			}
			return nil, e
		}
		if req.OnRetry != nil {
			req.OnRetry(retry)
		}
		select {
		case <-time.After(retry.Delay):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (j *job) attempt(ctx context.Context) (*llm.Reply, error) {
	if j.body == nil {
		if err := j.encode(); err != nil {
			return nil, &llm.Error{ID: llm.ErrBadRequest, Message: "cannot encode the request: " + err.Error()}
		}
	}
	a := &Attempt{Key: j.Config.APIKey, BaseURL: j.Base.String(), model: j.Model, onText: j.req.OnText}
	if j.tokens != nil {
		var err error
		if j.token, err = j.tokens.Token(ctx, j.refusedToken); err != nil {
			return nil, j.tokenError(err)
		}
		a.Key, a.Bearer = j.token, true
	}
	return a.run(ctx, j.body)
}

// adapt changes the request after a refusal that it can get round, each way only once.
func (j *job) adapt(cause error, e *llm.Error) bool {
	r, ok := errors.AsType[*refusal](cause)
	switch {
	case !ok:
		return false
	case e.Status == http.StatusUnauthorized && j.tokens != nil && j.refusedToken == "":
		j.refusedToken = j.token
		e.Message = "the server refused the OAuth token; refreshing it"
		return true
	case e.ID != llm.ErrBadRequest && e.ID != llm.ErrServer:
		return false
	case j.hasImages && r.mentions("image", "multimodal", "vision"):
		j.noImages = true
		e.Message = j.describe(r) + "; sending the prompt without images, as [llm] disable_vision would"
	case j.hasState && r.mentions("signature", "`thinking`", "thinking block", "reasoning_content", "reasoning_details", "'reasoning'"):
		j.noState = true
		e.Message = j.describe(r) + "; sending the prompt without earlier reasoning"
	default:
		return false
	}
	j.body = nil
	return true
}

// envelope is a message's State.
type envelope struct {
	Owner string `json:"owner"`
	// Fresh says that this reply was written without the State of earlier messages.
	// That stays out from then on, since signatures can cover everything before them.
	Fresh bool            `json:"fresh,omitempty"`
	Data  json.RawMessage `json:"data,omitempty"`
}

func (j *job) encode() (err error) {
	req := &llm.Request{Messages: j.repairer.Repair(j.req.Messages, j.noImages), Tools: j.req.Tools}
	if strings.TrimSpace(j.req.System) != "" {
		req.System = j.req.System
	}
	j.hasImages, j.hasState = false, false
	drop := j.noState
	for i := len(req.Messages) - 1; i >= 0; i-- {
		m := &req.Messages[i]
		j.hasImages = j.hasImages || len(m.Images) > 0
		if m.State == nil {
			continue
		}
		var e envelope
		if !drop {
			e = j.unwrap(m.State)
		}
		m.State, drop = e.Data, drop || e.Fresh
		j.hasState = j.hasState || e.Data != nil
	}
	body := Body{model: j.Model}
	j.api.Write(&body, j.Model, req)
	j.body, err = body.finish()
	return err
}

// unwrap returns what a State holds, or nothing if this model did not write it.
func (m *Model) unwrap(state json.RawMessage) envelope {
	return m.states.Get(maphash.Bytes(m.seed, state), func() (e envelope, size int) {
		if json.Unmarshal(state, &e) != nil || e.Owner != m.owner {
			return envelope{}, 0
		}
		return e, len(state)
	})
}

// finish turns what came over the wire into what [llm.Reply] promises.
func (j *job) finish(reply *llm.Reply) *llm.Reply {
	reply.Role = llm.RoleAssistant
	reply.Model = cmp.Or(reply.Model, j.Config.Model)
	reply.Usage.Cost = j.cost(reply.Usage)
	if reply.State != nil || j.noState {
		reply.State, _ = json.Marshal(envelope{Owner: j.owner, Fresh: j.noState, Data: reply.State})
	}
	// A call cut off before its arguments must not pass for a call without any.
	if n := len(reply.ToolCalls); n > 0 && reply.Truncated && strings.TrimSpace(reply.ToolCalls[n-1].Arguments) == "" {
		reply.ToolCalls = reply.ToolCalls[:n-1]
	}
	if len(reply.ToolCalls) == 0 {
		return reply
	}
	taken := make(map[string]bool, len(j.req.Messages)/2)
	for _, m := range j.req.Messages {
		for _, c := range m.ToolCalls {
			taken[c.ID] = true
		}
	}
	for i := range reply.ToolCalls {
		c := &reply.ToolCalls[i]
		if at := slices.IndexFunc(j.req.Tools, func(t llm.Tool) bool { return prompt.Name(t.Name) == c.Name }); at >= 0 {
			c.Name = j.req.Tools[at].Name
		}
		if strings.TrimSpace(c.Arguments) == "" {
			c.Arguments = "{}"
		}
		for c.ID == "" || taken[c.ID] {
			c.ID = rand.Text()[:9]
		}
		taken[c.ID] = true
	}
	return reply
}

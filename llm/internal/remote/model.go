// Package remote is all that the providers share: settings, credentials, repairs,
// timeouts, retries, error classification and prices. A provider adds its wire format.
package remote

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"hash/maphash"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ohfw/ohfw/internal/catalogue"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/internal/memo"
	"github.com/ohfw/ohfw/llm/internal/oauth"
	"github.com/ohfw/ohfw/llm/internal/prompt"
)

// API is one wire protocol.
type API struct {
	Protocol string
	// Owner starts the mark on its models' State. Stored sessions hold it.
	Owner string
	// Path follows the base address.
	Path string
	// Rules are those that hold for every server.
	Rules prompt.Rules
	// Write puts a request in a body. Its messages are repaired, and any State in them
	// is this model's own.
	Write func(b *Body, m *Model, req *llm.Request)
	// Read gathers the reply from the attempt's events, all but its text.
	Read func(a *Attempt) (*llm.Reply, error)
}

// Model is an [llm.Model] behind HTTP.
type Model struct {
	// Config has the bare model name, its defaults filled in, and no setting that the model refuses.
	Config llm.Config
	Base   *url.URL
	// Host is the hosted service that Base belongs to, if any.
	Host Service
	// Known is the catalogue's entry, if it has one.
	Known catalogue.Model

	listed    catalogue.Model // the entry of Host, which has the prices
	provider  Service         // named by the model's prefix
	api       API
	owner     string // marks this model's State
	client    *http.Client
	headers   http.Header    // extra_headers
	extra     map[string]any // extra_body
	keySource string         // the setting or variable that the credential came from
	tokens    *oauth.File
	secrets   secrets
	warnings  []string

	// What is learned of the server.
	reached atomic.Bool   // it has answered at least once
	quirks  atomic.Uint64 // a Quirks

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

	allowFor   Quirks
	noState    bool // earlier reasoning is left out
	imageLimit *int // only so many of the newest images are sent

	hasState            bool   // the body has earlier reasoning
	images              album  // those in the body
	token, refusedToken string // the OAuth token last sent, and the one that got a 401
}

// Generate implements [llm.Model].
func (m *Model) Generate(ctx context.Context, req *llm.Request) (*llm.Reply, error) {
	j := job{Model: m, req: req, allowFor: Quirks(m.quirks.Load())}
	for retries := 0; ; {
		reply, cause := j.attempt(ctx)
		if cause == nil {
			m.quirks.Or(uint64(j.allowFor)) // What worked is right for later requests too.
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
	credential := j.Config.APIKey
	if j.tokens != nil {
		var err error
		if j.token, err = j.tokens.Token(ctx, j.refusedToken); err != nil {
			return nil, j.tokenError(err)
		}
		credential = j.token
	}
	a := &Attempt{model: j.Model, onText: j.req.OnText}
	return a.run(ctx, j.body, credential)
}

// finish turns what came over the wire into what [llm.Reply] promises.
func (j *job) finish(reply *llm.Reply) *llm.Reply {
	reply.Role = llm.RoleAssistant
	reply.Model = cmp.Or(reply.Model, j.Config.Model)
	reply.Usage.Cost = j.cost(reply.Usage)
	reply.Warning = shortCount(j.req, reply.Usage.PromptTokens, len(j.body))
	// Some servers, such as llama.cpp with Responses, call a text complete that ended at the limit.
	if limit := j.Config.MaxOutputTokens; limit > 0 && reply.Usage.CompletionTokens >= limit && len(reply.ToolCalls) == 0 {
		reply.Truncated = true
	}
	if reply.State != nil || j.noState || j.imageLimit != nil {
		reply.State, _ = json.Marshal(envelope{Owner: j.owner, Fresh: j.noState, Images: j.imageLimit, Data: reply.State})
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

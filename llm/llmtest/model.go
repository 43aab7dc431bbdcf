package llmtest

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/ohfw/ohfw/llm"
)

// Model is a scripted [llm.Model]. It refuses unpaired calls and results, and never
// retries. It copies every request, so a benchmark should use [llm.Func] instead.
type Model struct {
	script
	requests []llm.Request
}

// New returns a model that plays the given turns.
func New(turns ...Turn) *Model {
	m := &Model{}
	m.Add(turns...)
	return m
}

// Requests returns the requests so far, refused ones included.
func (m *Model) Requests() []llm.Request {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.requests)
}

// Generate plays the next turn.
func (m *Model) Generate(ctx context.Context, req *llm.Request) (*llm.Reply, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	kept := llm.Request{System: req.System, Messages: slices.Clone(req.Messages), Tools: slices.Clone(req.Tools)}
	m.mu.Lock()
	m.requests = append(m.requests, kept)
	m.mu.Unlock()

	t, refusal := m.next(&kept)
	switch {
	case refusal != nil:
		return nil, refusal
	case t.Fail != "":
		return nil, &llm.Error{ID: t.Fail, Message: "llmtest: scripted failure: " + string(t.Fail)}
	case t.Status != 0 || t.Body != "":
		return nil, &llm.Error{ID: llm.ErrConfig, Message: "llmtest: Status and Body need a Server; use Fail"}
	}
	if req.OnText != nil {
		for _, piece := range pieces(t.Text) {
			req.OnText(piece)
		}
	}
	if t.Silent {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	if t.Cut {
		return nil, &llm.Error{ID: llm.ErrCutStream, Message: "llmtest: the reply ended early", Retryable: true}
	}
	for i, c := range t.Calls {
		t.Calls[i].Arguments = cmp.Or(c.Arguments, "{}")
	}
	reply := &llm.Reply{
		Message: llm.Message{Role: llm.RoleAssistant, Text: t.Text, ToolCalls: t.Calls},
		Model:   "scripted", Truncated: t.Truncated, Usage: *t.Usage,
	}
	if t.Thinking != "" {
		reply.State, _ = json.Marshal(object{"thinking": t.Thinking})
	}
	return reply, nil
}

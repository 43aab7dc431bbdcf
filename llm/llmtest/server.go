package llmtest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ohfw/ohfw/llm"
)

// Server is a scripted model behind HTTP on the loopback interface. It streams
// OpenAI's /v1/chat/completions and /v1/responses, and Anthropic's /v1/messages, from one script.
type Server struct {
	// URL is the base_url for any provider. It ends in /v1.
	URL string

	script
	http     *httptest.Server
	stop     context.CancelFunc
	stopped  <-chan struct{}
	key      string
	models   []string
	requests []Request
	thoughts map[[2]string]string // model and call id → the thinking that must come back
}

// Request is a request that a [Server] received.
type Request struct {
	// Request is the prompt, decoded from the wire. State is not filled in.
	llm.Request
	// Protocol is "chat", "responses" or "anthropic".
	Protocol string
	Model    string
	Header   http.Header
	Body     []byte
	// Refused is the reason, if the server refused the request as the real API would.
	Refused string
}

// protocol is one API's wire format.
type protocol interface {
	// decode fills in req from its Body and applies the API's own rules. thought
	// returns the thinking that was issued with a call.
	decode(req *Request, thought func(callID string) string) error
	errorBody(e *llm.Error) object
	// stream sends the turn, and calls pause where a Cut or Silent turn ends.
	stream(send func(event string, data any), pause func(), req *Request, t Turn)
}

type object = map[string]any

// NewServer starts a server that plays the given turns. Close it when done.
func NewServer(turns ...Turn) *Server {
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{stop: stop, stopped: ctx.Done(), thoughts: map[[2]string]string{}}
	s.Add(turns...)
	mux := http.NewServeMux()
	mux.Handle("POST /v1/chat/completions", s.generate("chat", openAI{}))
	mux.Handle("POST /v1/responses", s.generate("responses", responses{}))
	mux.Handle("POST /v1/messages", s.generate("anthropic", anthropic{}))
	s.http = httptest.NewServer(mux)
	s.URL = s.http.URL + "/v1"
	return s
}

// Close ends silent turns and stops the server.
func (s *Server) Close() {
	s.stop()
	s.http.Close()
}

// Config returns settings that reach this server and retry without delay. The model is
// "provider/NAME", and its protocol is chosen as for any other server.
func (s *Server) Config(model string) llm.Config {
	s.mu.Lock()
	defer s.mu.Unlock()
	return llm.Config{Model: model, BaseURL: s.URL, APIKey: s.key, RetryMaxWait: 0.001}
}

// RequireKey makes the server accept only this key or bearer token.
func (s *Server) RequireKey(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.key = key
}

// SetModels makes the server accept only these model names.
func (s *Server) SetModels(names ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.models = names
}

// Requests returns the requests so far, refused ones included.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

func (s *Server) generate(name string, p protocol) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		req := Request{Protocol: name, Header: r.Header, Body: body}
		at, refusal := s.admit(p, &req)
		var t Turn
		if refusal == nil {
			t, refusal = s.next(&req.Request)
		}
		s.mu.Lock()
		if refusal != nil {
			s.requests[at].Refused = refusal.Message
		}
		for _, c := range t.Calls {
			s.thoughts[[2]string{req.Model, c.ID}] = t.Thinking
		}
		s.mu.Unlock()

		if t.Status == 0 || t.Status == http.StatusOK {
			w.Header().Set("Content-Type", "text/event-stream")
		}
		maps.Copy(w.Header(), t.Header)
		switch {
		case refusal != nil:
			fail(w, p, refusal)
		case t.Fail != "":
			fail(w, p, &llm.Error{ID: t.Fail, Message: "scripted failure"})
		case t.Status != 0 || t.Body != "":
			w.WriteHeader(cmp.Or(t.Status, http.StatusOK))
			_, _ = io.WriteString(w, t.Body)
			s.pause(w, r, t)
		default:
			p.stream(sender(w), func() { s.pause(w, r, t) }, &req, t)
		}
	}
}

// admit decodes and records a request, and returns its index and any reason to refuse it.
func (s *Server) admit(p protocol, req *Request) (int, *llm.Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := p.decode(req, func(id string) string { return s.thoughts[[2]string{req.Model, id}] })
	if !utf8.Valid(req.Body) {
		err = errors.New("the request body is not valid UTF-8")
	}
	s.requests = append(s.requests, *req)
	at := len(s.requests) - 1
	key := cmp.Or(req.Header.Get("X-Api-Key"), req.Header.Get("Api-Key"), strings.TrimPrefix(req.Header.Get("Authorization"), "Bearer "))
	switch {
	case s.key != "" && key != s.key:
		// Real servers quote the key too, so a client has to mask it.
		return at, &llm.Error{ID: llm.ErrAuth, Message: "Incorrect API key provided: " + key}
	case err != nil:
		return at, badRequest(err)
	case s.models != nil && !slices.Contains(s.models, req.Model):
		return at, &llm.Error{ID: llm.ErrUnknownModel, Message: req.Model}
	}
	return at, nil
}

// pause ends a Cut or Silent turn by aborting the handler. Other turns pass through.
func (s *Server) pause(w http.ResponseWriter, r *http.Request, t Turn) {
	if !t.Cut && !t.Silent {
		return
	}
	_ = http.NewResponseController(w).Flush()
	if t.Silent {
		select {
		case <-r.Context().Done():
		case <-s.stopped:
		}
	}
	panic(http.ErrAbortHandler)
}

func sender(w http.ResponseWriter) func(event string, data any) {
	return func(event string, data any) {
		if event != "" {
			_, _ = fmt.Fprintf(w, "event: %s\n", event)
		}
		text, ok := data.(string)
		if !ok {
			encoded, _ := json.Marshal(data)
			text = string(encoded)
		}
		_, _ = fmt.Fprintf(w, "data: %s\n\n", text)
		_ = http.NewResponseController(w).Flush()
	}
}

func fail(w http.ResponseWriter, p protocol, e *llm.Error) {
	status := map[llm.ErrorID]int{
		llm.ErrAuth:         http.StatusUnauthorized,
		llm.ErrQuota:        http.StatusPaymentRequired,
		llm.ErrUnknownModel: http.StatusNotFound,
		llm.ErrRateLimit:    http.StatusTooManyRequests,
		llm.ErrServer:       http.StatusInternalServerError,
		llm.ErrOverflow:     http.StatusBadRequest,
		llm.ErrBadRequest:   http.StatusBadRequest,
	}[e.ID]
	if status == 0 {
		status = http.StatusBadRequest
		e = badRequest(fmt.Errorf("llmtest: a Server cannot Fail with %s; use Cut, Silent, Status or Body", e.ID))
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(p.errorBody(e))
}

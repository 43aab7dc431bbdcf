package provider_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"image"
	"image/png"
	"io"
	"net"
	"net/http"
	"path"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/llm/provider"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	gpt    = "openai/gpt-test"
	luna   = "openai/gpt-6-luna" // The catalogue gives it the Responses protocol.
	claude = "anthropic/claude-test"
)

func eachProtocol(t *testing.T, test func(t *testing.T, model string)) {
	for _, model := range []string{gpt, luna, claude} {
		t.Run(model, func(t *testing.T) { test(t, model) })
	}
}

func serve(t testing.TB, turns ...llmtest.Turn) *llmtest.Server {
	s := llmtest.NewServer(turns...)
	t.Cleanup(s.Close)
	return s
}

func open(t testing.TB, cfg llm.Config) llm.Model {
	t.Helper()
	m, err := provider.Open(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.(io.Closer).Close() })
	return m
}

// try makes one request, without retries.
func try(t *testing.T, cfg llm.Config) error {
	cfg.NumRetries = new(0)
	m, err := provider.Open(cfg)
	if err != nil {
		return err
	}
	defer m.(io.Closer).Close()
	_, err = m.Generate(t.Context(), hello())
	return err
}

func user(text string) llm.Message { return llm.Message{Role: llm.RoleUser, Text: text} }

func result(id, text string) llm.Message {
	return llm.Message{Role: llm.RoleTool, CallID: id, Text: text}
}

func hello() *llm.Request { return &llm.Request{Messages: []llm.Message{user("hello")}} }

func generate(t testing.TB, m llm.Model, req *llm.Request) *llm.Reply {
	t.Helper()
	reply, err := m.Generate(t.Context(), req)
	if err != nil {
		t.Fatal(err)
	}
	return reply
}

// step adds the next reply, by way of JSON as a log would, and a result for each call.
func step(t *testing.T, m llm.Model, req *llm.Request) *llm.Reply {
	t.Helper()
	reply := generate(t, m, req)
	var stored llm.Message
	if data, err := json.Marshal(reply.Message); err != nil || json.Unmarshal(data, &stored) != nil {
		t.Fatalf("the reply cannot be stored: %v", err)
	}
	req.Messages = append(req.Messages, stored)
	for _, c := range reply.ToolCalls {
		req.Messages = append(req.Messages, result(c.ID, "ok"))
	}
	return reply
}

func wantError(t *testing.T, err error, id llm.ErrorID, words ...string) {
	t.Helper()
	if _, ok := errors.AsType[*llm.Error](err); !ok || !errors.Is(err, id) {
		t.Fatalf("got %s: %v; want %s", llm.IDOf(err), err, id)
	}
	wantText(t, err.Error(), words...)
}

func wantText(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%s\nlacks %s", text, word)
		}
	}
}

func wantNoRefusal(t *testing.T, s *llmtest.Server) {
	t.Helper()
	for i, r := range s.Requests() {
		if r.Refused != "" {
			t.Errorf("request %d was refused: %s\n%s", i, r.Refused, r.Body)
		}
	}
}

func last(s *llmtest.Server) llmtest.Request {
	all := s.Requests()
	return all[len(all)-1]
}

// frames is a raw stream with one event for each argument.
func frames(data ...string) llmtest.Turn {
	return llmtest.Turn{Body: "data: " + strings.Join(data, "\n\ndata: ") + "\n\n"}
}

func delta(fields string) string { return `{"choices":[{"delta":{` + fields + `}}]}` }

func calls(pieces string) string { return delta(`"tool_calls":[` + pieces + `]`) }

const stop = `{"choices":[{"delta":{},"finish_reason":"stop"}]}`

func picture() []byte { return pictureOf(30, 30) }

func pictureOf(width, height int) []byte {
	var b bytes.Buffer
	_ = png.Encode(&b, image.NewGray(image.Rect(0, 0, width, height)))
	return b.Bytes()
}

func wantNoText(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if strings.Contains(text, word) {
			t.Errorf("%s\nhas %s", text, word)
		}
	}
}

// deadAddress returns a loopback address that a moment ago was ours.
func deadAddress(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	return l.Addr().String()
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// divert sends every request to s, wherever it was meant for, and notes that address.
func divert(s *llmtest.Server, meant *string) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		*meant = r.URL.String()
		endpoint := strings.Replace(path.Base(r.URL.Path), "completions", "chat/completions", 1)
		r = r.Clone(r.Context())
		r.URL, _ = r.URL.Parse(s.URL + "/" + endpoint)
		r.Close = true
		return new(http.Transport).RoundTrip(r)
	})
}

// canned answers every request with one stream, without a network.
func canned(stream string) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		_ = r.Body.Close()
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(stream))}, nil
	})
}

package provider_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/llm/provider"
)

func TestCheckTriesAToolCall(t *testing.T) {
	eachProtocol(t, func(t *testing.T, model string) {
		for _, c := range []struct {
			turn llmtest.Turn
			id   llm.ErrorID
			says string
		}{
			{llmtest.Call("ping", `{"word":"hello"}`), "", ""},
			{llmtest.Say("hello"), "", "asked to call a tool and did not"},
			{llmtest.Turn{Truncated: true}, "", "cut off"},
			{llmtest.Say(`<tool_call>{"name":"ping"}</tool_call>`), llm.ErrBadReply, "tool parser"},
			{llmtest.Turn{Status: 400, Body: `{"error":"this model does not support tools"}`}, llm.ErrBadRequest, "can call tools"},
			{llmtest.Turn{Fail: llm.ErrServer}, llm.ErrServer, "try again"},
		} {
			s := serve(t, c.turn)
			report, err := provider.Check(t.Context(), s.Config(model))
			if sent := s.Requests(); len(sent) != 1 || len(sent[0].Tools) != 1 {
				t.Fatalf("sent %+v", sent)
			}
			if c.id != "" {
				wantError(t, err, c.id, c.says)
				continue
			}
			if err != nil || report.CalledTool != (c.says == "") || report.CalledTool != (report.Warnings == nil) || report.Protocol != last(s).Protocol {
				t.Errorf("got %+v, %v", report, err)
			}
			wantText(t, strings.Join(report.Warnings, "\n"), c.says)
		}
	})
}

func TestCheckReadsOllamasWindow(t *testing.T) {
	for loaded, says := range map[string]string{
		`{"models":[{"name":"other:latest","context_length":32768},{"name":"q:latest","context_length":4096}]}`: "with a context window of 4096",
		`{"models":[{"name":"q:latest","context_length":32768}]}`:                                               "",
		`{"models":[{"name":"q:latest"}]}`:                                                                      "default context window is 4096",
	} {
		chat := divert(serve(t, llmtest.Call("ping", "{}"), llmtest.Call("ping", "{}")), new(""))
		ollama := roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.URL.Path == "/api/ps" {
				return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(loaded))}, nil
			}
			return chat.RoundTrip(r)
		})
		report, err := provider.Check(t.Context(), llm.Config{Model: "ollama/q", Transport: ollama})
		if err != nil || (report.Warnings == nil) != (says == "") {
			t.Errorf("%s: got %+v, %v", loaded, report, err)
		}
		wantText(t, strings.Join(report.Warnings, "\n"), says)

		// Under another name and port, it is known to be Ollama only by its answer.
		report, err = provider.Check(t.Context(), llm.Config{Model: "openai/q", BaseURL: "http://localhost:8080/v1", Transport: ollama})
		if err != nil || (report.Warnings != nil) != strings.HasPrefix(says, "with") {
			t.Errorf("%s, as openai/q: got %+v, %v", loaded, report, err)
		}
	}
}

package llmtest_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

func Example() {
	model := llmtest.New(
		llmtest.Call("execute_bash", `{"command":"date"}`),
		llmtest.Each(func(req *llm.Request) llmtest.Turn { return llmtest.Say("It is " + req.Messages[2].Text) }),
	)
	req := &llm.Request{Messages: []llm.Message{{Role: llm.RoleUser, Text: "What day is it?"}}}
	reply, _ := model.Generate(context.Background(), req)

	req.Messages = append(req.Messages, reply.Message)
	_, err := model.Generate(context.Background(), req)
	fmt.Println(err)

	req.Messages = append(req.Messages, llm.Message{Role: llm.RoleTool, CallID: reply.ToolCalls[0].ID, Text: "Monday"})
	reply, _ = model.Generate(context.Background(), req)
	fmt.Println(reply.Text)
	// Output:
	// messages: tool calls were not followed at once by their results: call_1
	// It is Monday
}

func TestModelFaults(t *testing.T) {
	m := llmtest.New(llmtest.Turn{Fail: llm.ErrAuth}, llmtest.Turn{Cut: true}, llmtest.Turn{Text: "hi", Silent: true})
	ctx, cancel := context.WithCancel(t.Context())
	req := &llm.Request{Messages: []llm.Message{{Role: llm.RoleUser, Text: "eight by"}}, OnText: func(string) { cancel() }}
	for i, want := range []error{llm.ErrOverflow, llm.ErrAuth, llm.ErrCutStream, context.Canceled} {
		m.SetContextWindow(int64(1 + i))
		if _, err := m.Generate(ctx, req); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	if _, err := m.Generate(t.Context(), req); !errors.Is(err, llm.ErrBadRequest) || m.Remaining() != 0 || len(m.Requests()) != 5 {
		t.Errorf("after the last turn: %v", err)
	}
}

func TestServerRefuses(t *testing.T) {
	const (
		chat, messages = "/chat/completions", "/messages"
		user           = `{"role":"user","content":"hi"}`
		result         = `{"role":"tool","tool_call_id":"call_1","content":"ok"}`
		use            = `{"type":"tool_use","id":"call_1","name":"a","input":{}}`
		used           = `{"role":"user","content":[{"type":"tool_result","tool_use_id":"call_1"}]}`
	)
	call := func(arguments string) string {
		return `{"role":"assistant","reasoning_content":"hm","tool_calls":[{"id":"call_1","function":{"name":"a","arguments":"` + arguments + `"}}]}`
	}
	assistant := func(blocks string) string { return `{"role":"assistant","content":[` + blocks + `]}` }
	for _, c := range []struct {
		path, fields string
		messages     []string
		says         string
	}{
		{chat, "", []string{user, call("{}"), user}, "not followed"},
		{chat, "", []string{user, result}, "no open call"},
		{chat, "", []string{user, call("{"), result}, "not a JSON object"},
		{chat, "", []string{user, call("{}"), result, call("{}"), result}, "unique"},
		{chat, "", []string{user, strings.Replace(call("{}"), "hm", "", 1), result}, "reasoning_content"},
		{chat, "", []string{user, `{"role":"assistant"}`}, "empty"},
		{chat, "", []string{`{"role":"user","content":"` + "\xff" + `"}`}, "UTF-8"},
		{chat, "", []string{`{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}}]}`}, "image"},
		{chat, `"tools":[{"function":{"name":"a.b"}}],`, []string{user}, "does not match"},
		{messages, `"tools":[{"name":"a","input_schema":{"type":"object","anyOf":[]}}],`, []string{user}, "top level"},
		{messages, "", []string{`{"role":"user","content":" "}`}, "non-whitespace"},
		{messages, "", []string{user, assistant(use)}, "end with a user"},
		{messages, "", []string{user, assistant(`{"type":"thinking","thinking":"hm"},` + use), used}, "signature"},
		{messages, `"thinking":{"type":"adaptive"},`, []string{user, assistant(use), used}, "cannot be removed"},
	} {
		s := llmtest.NewServer(llmtest.Turn{Thinking: "hm"}.And("a", "{}"), llmtest.Say("unused"))
		post := func(fields string, messages ...string) int {
			body := `{"model":"m","stream":true,"max_tokens":9,` + fields + `"messages":[` + strings.Join(messages, ",") + `]}`
			req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL+c.path, strings.NewReader(body))
			req.Header.Set("Anthropic-Version", "2023-06-01")
			resp, err := http.DefaultClient.Do(req)
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close()
			return resp.StatusCode
		}
		first, second := post("", user), post(c.fields, c.messages...)
		if why := s.Requests()[1].Refused; first != 200 || second != 400 || !strings.Contains(why, c.says) || s.Remaining() != 1 {
			t.Errorf("%s: got %d, then %d %q", c.says, first, second, why)
		}
		s.Close()
	}
}

func TestServerRefusesByProtocolAndModel(t *testing.T) {
	const (
		chat, responses = "/chat/completions", "/responses"
		tools           = `"tools":[{"function":{"name":"a","parameters":{"type":"object","properties":{}}}}],`
		messages        = `"messages":[{"role":"user","content":"hi"}]`
		stateless       = `"model":"gpt-6-luna","store":false,`
		user            = `{"role":"user","content":"hi"}`
		call            = `{"type":"function_call","call_id":"c","name":"a","arguments":"{}"}`
	)
	for _, c := range []struct{ path, fields, says string }{
		{chat, `"model":"gpt-6-luna",` + tools + messages, "use /v1/responses"},
		{chat, `"model":"gpt-6-luna","reasoning_effort":"none",` + tools + messages, ""},
		{chat, `"model":"gpt-5.3-codex",` + messages, "only supported in v1/responses"},
		{responses, stateless + `"input":[` + user + `]`, ""},
		{responses, `"model":"gpt-6-luna","input":[` + user + `]`, "store"},
		{responses, stateless + messages, "unknown parameter"},
		{responses, stateless + `"temperature":1,"input":[` + user + `]`, "temperature"},
		{responses, stateless + tools + `"input":[` + user + `]`, "tools[0].name"},
		{responses, stateless + `"input":[` + user + `,` + call + `]`, "not followed"},
		{responses, stateless + `"input":[{"type":"reasoning","id":"rs_1","summary":[]},` + call + `]`, "not persisted"},
		{responses, stateless + `"input":[{"type":"reasoning","summary":[],"encrypted_content":"forged"},` + call + `]`, "could not be verified"},
		{responses, stateless + `"input":[{"role":"assistant","content":[{"type":"input_text","text":"hi"}]}]`, "output_text"},
	} {
		s := llmtest.NewServer(llmtest.Say("ok"))
		resp, err := http.Post(s.URL+c.path, "application/json", strings.NewReader(`{"stream":true,`+c.fields+`}`))
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
		if why := s.Requests()[0].Refused; (resp.StatusCode == http.StatusOK) != (c.says == "") || !strings.Contains(why, c.says) {
			t.Errorf("%s: got %d %q", c.fields, resp.StatusCode, why)
		}
		s.Close()
	}
}

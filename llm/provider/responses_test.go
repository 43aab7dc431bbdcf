package provider_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

func event(kind, fields string) string { return `{"type":"response.` + kind + `",` + fields + `}` }

func completed(items ...string) string {
	return event("completed", `"response":{"status":"completed","output":[`+strings.Join(items, ",")+`]}`)
}

func TestResponsesItemsGoBackAsTheyCame(t *testing.T) {
	items := []string{
		`{"type":"reasoning","id":"rs_1","summary":[{"type":"summary_text","text":"s"}],"encrypted_content":"e1"}`,
		`{"type":"message","id":"msg_1","role":"assistant","status":"completed","phase":"commentary","content":[{"type":"output_text","text":"one","annotations":[]}]}`,
		`{"type":"reasoning","id":"rs_2","summary":[],"encrypted_content":"e2"}`,
		`{"type":"message","id":"msg_2","role":"assistant","status":"completed","content":[{"type":"output_text","text":"two","annotations":[]}]}`,
		`{"type":"function_call","id":"fc_1","call_id":"c","name":"a","arguments":"{}"}`,
	}
	s := serve(t, frames(completed(items...)))
	req := hello()
	if reply := step(t, open(t, s.Config(luna)), req); reply.Text != "one\n\ntwo" {
		t.Errorf("got %q", reply.Text)
	}
	_, _ = open(t, s.Config(luna)).Generate(t.Context(), req) // The server did not encrypt these, and refuses them.
	wantText(t, string(s.Requests()[1].Body), strings.Join(items, ","))
}

func TestWaysToStreamResponses(t *testing.T) {
	call := func(id, arguments string) string {
		return `{"type":"function_call","call_id":"` + id + `","name":"` + id + `","arguments":"` + arguments + `"}`
	}
	a, b := call("a", `{\"x\":1}`), call("b", `{\"y\":2}`)
	added := func(place, item string) string { return event("output_item.added", place+`"item":`+item) }
	done := func(place, item string) string { return event("output_item.done", place+`"item":`+item) }
	piece := func(place, text string) string {
		return event("function_call_arguments.delta", place+`"delta":"`+text+`"`)
	}
	const first, second = `"output_index":0,`, `"output_index":1,`
	for name, stream := range map[string][]string{
		"only in the response":  {completed(a, b)},
		"only as done items":    {done(first, a), done(second, b), completed()},
		"in both":               {done(first, a), done(second, b), completed(a, b)},
		"all at index 0":        {added(first, call("a", "")), done(first, a), added(first, call("b", "")), done(first, b), completed(a, b)},
		"no index":              {added("", call("a", "")), done("", a), added("", call("b", "")), done("", b), completed(a, b)},
		"only pieces":           {added(first, call("a", "")), added(second, call("b", "")), piece(first, `{\"x\"`), piece(second, `{\"y\":2}`), piece(first, `:1}`), completed()},
		"pieces that restate":   {added(first, call("a", "")), piece(first, `{\"x\"`), piece(first, `{\"x\":1}`), done(second, b), completed()},
		"the last form decides": {added(first, call("a", "")), piece(first, `{\"x\":9`), done(first, a), done(second, b), completed()},
		"items of other types":  {done(first, `{"type":"web_search_call","id":"w"}`), completed(a, b)},
	} {
		t.Run(name, func(t *testing.T) {
			c := generate(t, open(t, serve(t, frames(stream...)).Config(luna)), hello()).ToolCalls
			if len(c) != 2 || c[0].Name+c[0].Arguments+c[1].Name+c[1].Arguments != `a{"x":1}b{"y":2}` {
				t.Errorf("got %+v", c)
			}
		})
	}
}

func TestFailedResponse(t *testing.T) {
	for code, id := range map[string]llm.ErrorID{
		"server_error": llm.ErrServer, "rate_limit_exceeded": llm.ErrRateLimit, "context_length_exceeded": llm.ErrOverflow,
		"insufficient_quota": llm.ErrQuota, "invalid_prompt": llm.ErrBadRequest,
	} {
		s := serve(t, frames(event("failed", `"response":{"status":"failed","error":{"code":"`+code+`","message":"its words"}}`)))
		wantError(t, try(t, s.Config(luna)), id, "its words")
	}
}

func TestReasoningThatIsOnlyAnIDStaysOut(t *testing.T) {
	s := serve(t, frames(completed(`{"type":"reasoning","id":"rs_1"}`, `{"type":"function_call","id":"fc_1","call_id":"c","name":"a"}`)), llmtest.Say("done"))
	m, req := open(t, s.Config(luna)), hello()
	step(t, m, req)
	step(t, m, req)
	wantNoText(t, string(last(s).Body), "rs_1", "fc_1")
	wantNoRefusal(t, s)
}

func TestRefusedEncryptedReasoningIsDroppedOnce(t *testing.T) {
	s := serve(t, llmtest.Turn{Thinking: "early"}.And("a", "{}"), llmtest.Turn{Thinking: "later"}.And("a", "{}"), llmtest.Say("done"))
	req := hello()
	step(t, open(t, s.Config(luna)), req)
	req.Messages[1].State = json.RawMessage(strings.Replace(string(req.Messages[1].State), "early", "under another key", 1))
	step(t, open(t, s.Config(luna)), req)
	step(t, open(t, s.Config(luna)), req)
	if all := s.Requests(); len(all) != 4 || all[1].Refused == "" {
		t.Fatalf("got %d requests", len(all))
	}
	wantText(t, string(last(s).Body), "later")
}

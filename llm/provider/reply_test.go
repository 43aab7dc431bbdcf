package provider_test

import (
	"encoding/json"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

func TestTextCallsAndUsage(t *testing.T) {
	eachProtocol(t, func(t *testing.T, model string) {
		usage := llm.Usage{PromptTokens: 100, CompletionTokens: 7, CacheReadTokens: 60, CacheWriteTokens: 30}
		s := serve(t, llmtest.Turn{Text: "Two things to do.", Usage: &usage}.And("run", `{"command":"echo é"}`).And("think", ""), llmtest.Say("Done."))
		m, req := open(t, s.Config(model)), hello()
		var streamed []string
		req.System, req.OnText = "Be brief.", func(text string) { streamed = append(streamed, text) }

		got := step(t, m, req)
		want := llm.Message{Role: llm.RoleAssistant, Text: "Two things to do.", ToolCalls: []llm.ToolCall{
			{ID: "call_1", Name: "run", Arguments: `{"command":"echo é"}`}, {ID: "call_2", Name: "think", Arguments: "{}"},
		}}
		if !reflect.DeepEqual(got.Message, want) || got.Usage != usage || got.ID == "" {
			t.Errorf("got %+v", got)
		}
		if len(streamed) != 4 || strings.Join(streamed, "") != want.Text {
			t.Errorf("streamed %q", streamed)
		}
		generate(t, m, req)
		if sent := last(s); sent.System != req.System || !reflect.DeepEqual(sent.Messages, req.Messages) {
			t.Errorf("sent %s", sent.Body)
		}
	})
}

func TestWaysToStreamCalls(t *testing.T) {
	const a, b = `"function":{"name":"a","arguments":"{\"x\":"}`, `"function":{"name":"b","arguments":"{\"y\":"}`
	const one, two = `"function":{"arguments":"1}"}`, `"function":{"arguments":"2}"}`
	const wholeA, wholeB = `"function":{"name":"a","arguments":"{\"x\":1}"}`, `"function":{"name":"b","arguments":"{\"y\":2}"}`
	for name, pieces := range map[string][]string{
		"all at index 0":        {`"index":0,"id":"p",` + a, `"index":0,` + one, `"index":0,"id":"q",` + b, `"index":0,` + two},
		"no index":              {`"id":"p",` + a, one, `"id":"q",` + b, two},
		"index only at first":   {`"index":0,"id":"p",` + a, one, `"index":1,"id":"q",` + b, two},
		"interleaved by index":  {`"index":0,"id":"p",` + a, `"index":1,"id":"q",` + b, `"index":0,` + one, `"index":1,` + two},
		"interleaved by id":     {`"index":0,"id":"p",` + a, `"index":0,"id":"q",` + b, `"index":0,"id":"p",` + one, `"index":0,"id":"q",` + two},
		"no id and no index":    {a, one, b, two},
		"one id for both":       {`"index":0,"id":"p",` + a, `"index":0,` + one, `"index":1,"id":"p",` + b, `"index":1,"id":"p",` + two},
		"a new id on each part": {`"index":0,"id":"p",` + a, `"index":0,"id":"r",` + one, `"index":1,"id":"q",` + b, `"index":1,"id":"s",` + two},
		"name on each part":     {`"index":0,"id":"p",` + a, `"index":0,"id":"p","function":{"name":"a","arguments":"1}"}`, `"index":1,"id":"q",` + b, `"index":1,` + two},
		"all the text so far":   {`"index":0,"id":"p",` + a, `"index":0,` + wholeA, `"index":1,"id":"q",` + b, `"index":1,"function":{"arguments":"{\"y\":2"}`, `"index":1,` + wholeB},
		"the whole once more":   {`"index":0,"id":"p",` + a, `"index":0,` + one, `"index":0,"id":"p",` + wholeA, `"index":1,"id":"q",` + b, `"index":1,` + two, `"index":1,` + wholeB},
		"the whole, respelled":  {`"index":0,"id":"p",` + a, `"index":0,"function":{"arguments":" 1}"}`, `"index":0,"id":"p",` + wholeA, `"index":1,"id":"q","function":{"name":"b","arguments":"{\"\\u0079\": 2}"}`, `"index":1,"function":{"arguments":"{\"y\":2}"}`},
		"whole, with one id":    {`"index":0,"id":"p",` + wholeA, `"index":0,"id":"p",` + wholeB},
		"a whole call twice":    {`"index":0,"id":"p",` + wholeA, `"index":0,"id":"p",` + wholeA, `"index":1,"id":"q",` + wholeB},
		"{} before and after":   {`"index":0,"id":"p","function":{"name":"a","arguments":"{}"}`, `"index":0,"id":"p",` + wholeA, `"index":1,"id":"q",` + wholeB, `"index":1,"function":{"arguments":"{}"}`},
		"objects as arguments":  {`"id":"p","function":{"name":"a","arguments":{"x":1}}`, `"id":"q","function":{"name":"b","arguments":{"y":2}}`},
	} {
		t.Run(name, func(t *testing.T) {
			stream := []string{delta(`"content":"First, text."`)}
			for _, p := range pieces {
				stream = append(stream, calls("{"+p+"}"))
			}
			s := serve(t, frames(append(stream, stop, "[DONE]")...))
			reply := generate(t, open(t, s.Config(gpt)), hello())
			c := reply.ToolCalls
			if len(c) != 2 || c[0].Name+c[0].Arguments+c[1].Name+c[1].Arguments != `a{"x":1}b{"y":2}` ||
				c[0].ID == "" || c[1].ID == "" || c[0].ID == c[1].ID || reply.Text != "First, text." {
				t.Errorf("got %+v", reply)
			}
		})
	}
}

func TestNameInPieces(t *testing.T) {
	for _, rest := range []string{"_bash", "execute_bash"} {
		s := serve(t, frames(
			calls(`{"index":0,"id":"p","function":{"name":"execute"}}`),
			calls(`{"index":0,"function":{"name":"`+rest+`","arguments":"{}"}}`), stop))
		c := generate(t, open(t, s.Config(gpt)), hello()).ToolCalls
		if len(c) != 1 || c[0].Name != "execute_bash" {
			t.Errorf("%q: got %+v", rest, c)
		}
	}
}

func TestOneToolTwiceAtOneIndex(t *testing.T) {
	for _, ids := range [][2]string{{"p", "q"}, {"", ""}} {
		piece := func(id string) string {
			return calls(`{"index":0,"id":"` + id + `","function":{"name":"a","arguments":"{}"}}`)
		}
		s := serve(t, frames(piece(ids[0]), piece(ids[1]), stop))
		if c := generate(t, open(t, s.Config(gpt)), hello()).ToolCalls; len(c) != 2 || c[0].ID == c[1].ID || c[1].Arguments != "{}" {
			t.Errorf("%q: got %+v", ids, c)
		}
	}
}

func TestHarmlessOddities(t *testing.T) {
	const usage = `"usage":{"prompt_tokens":5,"completion_tokens":2}`
	hi := delta(`"content":"hi"`)
	for name, c := range map[string]struct{ model, body string }{
		"comments, empty choices, usage last": {gpt, ": wait\n\n" + frames(`{"choices":[]}`, "", hi, stop, `{`+usage+`}`, "[DONE]").Body},
		"CRLF and a byte-order mark":          {gpt, "\ufeff" + strings.ReplaceAll(frames(hi, stop, `{`+usage+`}`).Body, "\n", "\r\n")},
		"no finish reason":                    {gpt, frames(hi, `{`+usage+`}`, "[DONE]").Body},
		"no blank line at the end":            {gpt, strings.TrimSpace(frames(hi, stop, `{`+usage+`}`).Body)},
		"counts in other forms":               {gpt, frames(hi, stop, `{"usage":{"prompt_tokens":5.0,"completion_tokens":"2","total_tokens":"NaN"}}`).Body},
		"a null error":                        {gpt, frames(hi, stop, `{"error":null,`+usage+`}`).Body},
		"content in parts":                    {gpt, frames(delta(`"content":[{"type":"text","text":"hi"}]`), stop, `{`+usage+`}`).Body},
		"not streamed":                        {gpt, "{\n" + `"choices":[{"message":{"content":"hi"},"finish_reason":"stop"}],` + usage + "\n}"},
		"not streamed, Responses": {luna,
			`{"object":"response","status":"completed","output":[{"type":"message","content":[{"text":"hi"}]}],"usage":{"input_tokens":5,"output_tokens":2}}`},
		"not streamed, Anthropic": {claude,
			`{"type":"message","content":[{"type":"text","text":"hi"}],"stop_reason":"end_turn","usage":{"input_tokens":5,"output_tokens":2}}`},
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, llmtest.Turn{Body: c.body})
			if got := generate(t, open(t, s.Config(c.model)), hello()); got.Text != "hi" || got.Usage != (llm.Usage{PromptTokens: 5, CompletionTokens: 2}) {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestBadArgumentsAndReusedIDs(t *testing.T) {
	eachProtocol(t, func(t *testing.T, model string) {
		s := serve(t)
		m, req, seen := open(t, s.Config(model)), hello(), map[string]bool{}
		for _, arguments := range []string{`{"command": "ls`, `[1]`, `null`, `{"a":"\ud800"}`, `{"a":1}{}`} {
			s.Add(llmtest.Turn{Calls: []llm.ToolCall{{ID: "same", Name: "no such.tool", Arguments: arguments}}})
			c := step(t, m, req).ToolCalls[0]
			if c.Arguments != arguments || seen[c.ID] {
				t.Errorf("got %+v for %s", c, arguments)
			}
			seen[c.ID] = true
		}
		s.Add(llmtest.Say("done"))
		step(t, m, req)
		wantNoRefusal(t, s)
	})
}

func TestCallCutByTheOutputLimit(t *testing.T) {
	eachProtocol(t, func(t *testing.T, model string) {
		s := serve(t, llmtest.Turn{Truncated: true}.And("a", "{}").And("wipe", ""))
		if got := generate(t, open(t, s.Config(model)), hello()); !got.Truncated || len(got.ToolCalls) != 1 {
			t.Errorf("got %+v", got)
		}
	})
}

func TestReasoningGoesBackAfterAResume(t *testing.T) {
	for _, model := range []string{luna, claude, "anthropic/claude-sonnet-4-5", "deepseek/deepseek-test", "gemini/gemini-test"} {
		t.Run(model, func(t *testing.T) {
			thought := llmtest.Turn{Thinking: "Let me <think> it over.", Text: "Looking."}.And("a", "{}").And("b", "{}")
			s := serve(t, thought, thought, llmtest.Say("done"), llmtest.Turn{Text: "other", Repeat: true})
			cfg, req := s.Config(model), hello()
			cfg.ReasoningEffort = "High"
			for range 3 {
				if reply := step(t, open(t, cfg), req); strings.Contains(reply.Text, "think") {
					t.Errorf("thinking in the text: %q", reply.Text)
				}
			}
			if body := string(last(s).Body); strings.Count(body, "it over")+strings.Count(body, "thought_signature\"") != 2 {
				t.Errorf("sent %s", body)
			}

			// Other models take over in the middle of the calls.
			req.Messages = req.Messages[:len(req.Messages)-1]
			for _, cfg.Model = range []string{"anthropic/claude-haiku-4-5", "openai/gpt-6.2-sol", "openai/other"} {
				generate(t, open(t, cfg), req)
				if body := string(last(s).Body); strings.Contains(body, "it over") || strings.Contains(body, "signature") {
					t.Errorf("%s was sent %s", cfg.Model, body)
				}
			}
			wantNoRefusal(t, s)
		})
	}
}

func TestRefusedSignatureIsDroppedOnce(t *testing.T) {
	s := serve(t,
		llmtest.Turn{Thinking: "a secret"}.And("a", "{}"), llmtest.Turn{Thinking: "later"}.And("a", "{}"), llmtest.Say("done"))
	m, req := open(t, s.Config(claude)), hello()
	step(t, m, req)
	req.Messages[1].State = json.RawMessage(strings.Replace(string(req.Messages[1].State), "secret", "mask", 1))
	step(t, m, req)
	step(t, open(t, s.Config(claude)), req)
	if all := s.Requests(); len(all) != 4 || all[1].Refused == "" {
		t.Fatalf("got %d requests", len(all))
	}
	wantText(t, string(last(s).Body), `"thinking":"later"`)
}

func TestAnthropicBlocksKeepTheirOrder(t *testing.T) {
	const content = `[{"type":"redacted_thinking","data":"r"},{"type":"text","text":"one"},{"type":"thinking","thinking":"","signature":"s"},` +
		`{"type":"text","text":"two"},{"type":"tool_use","id":"c","name":"a","input":{"z":1,"a":2}}]`
	s := serve(t, llmtest.Turn{Body: `{"type":"message","stop_reason":"tool_use","content":` + content + `}`}, llmtest.Say("done"))
	m, req := open(t, s.Config(claude)), hello()
	step(t, m, req)
	step(t, m, req)
	wantText(t, string(s.Requests()[1].Body), content)
}

func TestReasoningDetailsAreJoined(t *testing.T) {
	detail := func(fields string) string { return delta(`"reasoning":"x","reasoning_details":[{` + fields + `}]`) }
	s := serve(t, frames(
		detail(`"type":"reasoning.text","index":0,"text":"one "`), detail(`"type":"reasoning.text","index":0,"text":"two","signature":null`),
		detail(`"type":"reasoning.text","index":0,"signature":"s"`), detail(`"type":"reasoning.encrypted","index":1,"data":"d"`),
		calls(`{"id":"p","function":{"name":"a"}}`), stop), llmtest.Say("done"))
	m, req := open(t, s.Config("openrouter/anthropic/claude-test")), hello()
	step(t, m, req)
	step(t, m, req)
	wantText(t, string(last(s).Body), `"model":"anthropic/claude-test"`,
		`"reasoning_details":[{"index":0,"signature":"s","text":"one two","type":"reasoning.text"},{"data":"d","index":1,"type":"reasoning.encrypted"}]`)
}

func TestCost(t *testing.T) {
	const unknown = -1
	used := llm.Usage{PromptTokens: 300_000, CacheReadTokens: 200_000, CacheWriteTokens: 40_000, CompletionTokens: 10_000}
	billed := used
	billed.Cost = new(0.5)
	for name, c := range map[string]struct {
		cfg   llm.Config
		usage llm.Usage
		want  float64
	}{
		"listed":          {llm.Config{Model: "claude-sonnet-4-6"}, used, 0.18 + 0.06 + 0.15 + 0.15},
		"a snapshot":      {llm.Config{Model: "gpt-5-2025-08-07"}, used, 0.125 + 0.025 + 0.1},
		"a long prompt":   {llm.Config{Model: "gpt-5.4"}, used, 0.5 + 0.1 + 0.225},
		"a longer name":   {llm.Config{Model: "gpt-5-unheard-of"}, used, unknown},
		"a regional host": {llm.Config{Model: "gpt-5.4", BaseURL: "https://eu.api.openai.com/v1"}, used, 1.1 * (0.5 + 0.1 + 0.225)},
		"cache prices": {llm.Config{
			Model: "ollama/x", InputCostPerToken: new(1e-6), OutputCostPerToken: new(2e-6), CacheReadCostPerToken: new(1e-7), CacheWriteCostPerToken: new(3e-6),
		}, used, 0.06 + 0.02 + 0.12 + 0.02},
		"another server":    {llm.Config{Model: "gpt-5", BaseURL: "http://gateway.test/v1"}, used, unknown},
		"no usage reported": {llm.Config{Model: "gpt-5"}, llm.Usage{}, unknown},
		"from the server":   {llm.Config{Model: "openrouter/x/y"}, billed, 0.5},
		"from the settings": {llm.Config{Model: "openrouter/x/y", InputCostPerToken: new(1e-6), OutputCostPerToken: new(2e-6)}, billed, 0.32},
		"free":              {llm.Config{Model: "ollama/x", InputCostPerToken: new(0.0), OutputCostPerToken: new(0.0)}, llm.Usage{}, 0},
	} {
		s := serve(t, llmtest.Turn{Text: "hi", Usage: &c.usage})
		c.cfg.APIKey, c.cfg.Transport = "key", divert(s, new(""))
		got := float64(unknown)
		if cost := generate(t, open(t, c.cfg), hello()).Usage.Cost; cost != nil {
			got = *cost
		}
		if math.Abs(got-c.want) > 1e-9 {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func FuzzStream(f *testing.F) {
	f.Add(frames(delta(`"content":"hi","reasoning_details":[{"type":"reasoning.text","text":"t"}]`), calls(`{"index":0,"id":"p","function":{"name":"a","arguments":"{"}}`), stop).Body)
	f.Add(frames(`{"type":"message_start","message":{"id":"m"}}`, `{"type":"content_block_start","index":0,"content_block":{"type":"thinking"}}`,
		`{"type":"content_block_start","index":1,"content_block":{"type":"tool_use","input":{}}}`,
		`{"type":"content_block_delta","index":1,"delta":{"partial_json":"{"}}`, `{"type":"message_delta","delta":{"stop_reason":"max_tokens"}}`).Body)
	f.Add(frames(`{"type":"response.output_item.done","output_index":0,"item":{"type":"reasoning","id":"r","encrypted_content":"e"}}`,
		`{"type":"response.output_text.delta","output_index":1,"delta":"<think>a</think>b"}`,
		`{"type":"response.completed","response":{"output":[{"type":"function_call","call_id":"c","name":"a","arguments":"{}"}]}}`).Body)
	f.Add(`{"error":{"code":429,"message":[{"detail":"x"}]}}`)
	f.Fuzz(func(t *testing.T, stream string) {
		for _, model := range []string{gpt, luna, claude} {
			m, req := open(t, llm.Config{Model: model, APIKey: "key", NumRetries: new(0), Transport: canned(stream)}), hello()
			if _, err := m.Generate(t.Context(), req); err != nil {
				if llm.IDOf(err) == "" {
					t.Fatalf("unclassified: %v", err)
				}
				continue
			}
			step(t, m, req)
			step(t, m, req) // whatever was accepted can be sent back
		}
	})
}

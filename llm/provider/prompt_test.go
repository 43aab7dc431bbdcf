package provider_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

// messy returns a conversation made of everything that an API refuses.
func messy(seed uint64) *llm.Request {
	r := rand.New(rand.NewPCG(seed, 1))
	pick := func(from ...string) string { return from[r.IntN(len(from))] }
	id := func() string {
		return pick("", "a", "b", "c", "functions.run:0", "\xff", "\xfe", strings.Repeat("x", 70))
	}
	png := string(picture())
	req := &llm.Request{System: pick("", " ", "Be \xff brief.")}
	for range r.IntN(10) {
		m := llm.Message{Role: llm.Role(pick("user", "assistant", "assistant", "tool", "tool", "")), Text: pick("", " \n", "text", "\xff\x00"), CallID: id(), IsError: r.IntN(2) == 0}
		for range r.IntN(3) {
			m.ToolCalls = append(m.ToolCalls, llm.ToolCall{ID: id(), Name: pick("run", "", "a.b/é"), Arguments: pick("", "{", "1", "{}", "{\"a\":\"\xff\"}")})
		}
		for range r.IntN(2) {
			m.Images = append(m.Images, llm.Image{MediaType: "image/jpeg", Data: []byte(pick(png, png[:len(png)-20], "junk", ""))})
		}
		m.State = json.RawMessage(pick("", "null", "{", `{"owner":"anthropic/claude-test@127.0.0.1","data":[{"type":"text","size":-3},{"type":"tool_use"}]}`,
			`{"owner":"responses/gpt-6-luna@127.0.0.1","images":-1,"data":[{"type":"message","size":-3},{"type":"function_call"},{"type":"message"}]}`))
		req.Messages = append(req.Messages, m)
	}
	return req
}

func TestAnyConversationIsAcceptedAndLeftAlone(t *testing.T) {
	eachProtocol(t, func(t *testing.T, model string) {
		s := serve(t, llmtest.Turn{Text: "ok", Repeat: true})
		m := open(t, s.Config(model))
		for seed := range uint64(200) {
			req := messy(seed)
			generate(t, m, req)
			if !reflect.DeepEqual(req, messy(seed)) {
				t.Fatalf("seed %d: the request was modified", seed)
			}
		}
		wantNoRefusal(t, s)
	})
}

func TestAnyCutStaysPaired(t *testing.T) {
	two := llm.Message{Role: llm.RoleAssistant, ToolCalls: []llm.ToolCall{{ID: "a", Name: "x"}, {ID: "b", Name: "x"}}}
	whole := []llm.Message{user("task"), two, result("b", "for b"), user("meanwhile"), result("a", "for a"), two, result("a", "again a"), result("b", "again b")}
	eachProtocol(t, func(t *testing.T, model string) {
		s := serve(t, llmtest.Turn{Text: "ok", Repeat: true})
		m := open(t, s.Config(model))
		for from := range whole {
			for to := from; to <= len(whole); to++ {
				kept := append(whole[:from:from], whole[to:]...)
				generate(t, m, &llm.Request{Messages: kept})
				for _, msg := range kept {
					wantText(t, string(last(s).Body), msg.Text)
				}
				for _, msg := range last(s).Messages {
					if (msg.CallID == "a" || msg.CallID == "b") && !strings.HasSuffix(msg.Text, msg.CallID) && !strings.HasPrefix(msg.Text, "No result") {
						t.Errorf("%q answers %s", msg.Text, msg.CallID)
					}
				}
			}
		}
		wantNoRefusal(t, s)
	})
}

func TestImages(t *testing.T) {
	eachProtocol(t, func(t *testing.T, model string) {
		shot := result("a", "the page")
		shot.Images = []llm.Image{{Data: picture()}, {MediaType: "image/png", Data: picture()[:40]}}
		req := &llm.Request{Messages: []llm.Message{
			user("look"), {Role: llm.RoleAssistant, ToolCalls: []llm.ToolCall{{ID: "a", Name: "x"}, {ID: "b", Name: "x"}}}, shot, result("b", "")},
		}
		s := serve(t, llmtest.Say("ok"), llmtest.Turn{Status: 500, Body: "image input is not supported"}, llmtest.Say("ok"), llmtest.Say("ok"))
		cfg := s.Config(model)
		generate(t, open(t, cfg), req)
		generate(t, open(t, cfg), req)
		cfg.DisableVision = true
		generate(t, open(t, cfg), req)
		for i, sent := range s.Requests() {
			images := 0
			for _, m := range sent.Messages {
				images += len(m.Images)
			}
			if want := []int{1, 1, 0, 0}[i]; images != want || !strings.Contains(sent.Messages[2].Text, "[image left out") {
				t.Errorf("request %d: %s", i, sent.Body)
			}
		}
	})
}

func TestToolsThatAnAPIWouldRefuse(t *testing.T) {
	const fine = `{"type":"object","properties":{"z":{"type":"integer","maximum":9007199254740993},"a":{"type":"string"}}}`
	tools := []llm.Tool{
		{Name: "fine", Schema: json.RawMessage(fine)},
		{Name: "fine"},
		{Name: "files.read", Schema: json.RawMessage(`{"anyOf":[{"properties":{"path":{"type":"string"}}},{"$ref":"#/$defs/u"}],"$defs":{"u":{"properties":{"url":true}}}}`)},
		{Name: "files/read", Schema: json.RawMessage(`{"type":"object","required":null,"properties":{"l":{"type":["null","array"]},"$top":{"type":"integer"}}}`)},
		{Name: "2" + strings.Repeat("long", 30), Schema: json.RawMessage(`not JSON`)},
	}
	eachProtocol(t, func(t *testing.T, model string) {
		s := serve(t, llmtest.Each(func(req *llm.Request) (turn llmtest.Turn) {
			for _, tool := range req.Tools {
				turn = turn.And(tool.Name, "{}")
			}
			return turn
		}))
		m, req := open(t, s.Config(model)), hello()
		req.Tools = tools
		step(t, m, req)
		var names []string
		for _, c := range step(t, m, req).ToolCalls {
			names = append(names, c.Name)
		}
		if want := []string{"fine", tools[2].Name, tools[3].Name, tools[4].Name}; !reflect.DeepEqual(names, want) {
			t.Errorf("called %q", names)
		}
		wantText(t, string(last(s).Body), fine, `"properties":{"path":{"type":"string"},"url":{}}`, `Also takes \"$top\"`)
	})
}

func TestHandWrittenSchemasAreSentInJSONsTerms(t *testing.T) {
	const written = `{"properties":{"a":{"type":"int","description":7},"b":{"type":["STRING","str","null"]},"c":{"type":"any","enum":"x"},"d":{"type":"list"}}}`
	const sent = `"properties":{"a":{"type":"integer"},"b":{"type":["string","null"]},"c":{},"d":{"items":{},"type":"array"}}`
	s, req := serve(t, llmtest.Say("done")), hello()
	req.Tools = []llm.Tool{{Name: "odd", Schema: json.RawMessage(written)}}
	generate(t, open(t, s.Config(gpt)), req)
	wantText(t, string(last(s).Body), sent)
}

func FuzzSchemaAndArguments(f *testing.F) {
	f.Add("a.b", `{"allOf":[{"$ref":"#"},{"required":["a",{}],"properties":{"a":{"type":"array","items":[true]}}}]}`)
	f.Add("", `{"$ref":"#/properties/a","properties":{"a":{"properties":{"a":{"type":"array"},"b":{"$ref":"#"}}}},"oneOf":[{"$ref":"#/properties/a"}]}`)
	s := serve(f, llmtest.Turn{Text: "ok", Repeat: true})
	models := []llm.Model{open(f, s.Config(gpt)), open(f, s.Config(luna)), open(f, s.Config(claude))}
	f.Fuzz(func(t *testing.T, name, text string) {
		for _, m := range models {
			generate(t, m, &llm.Request{
				Tools:    []llm.Tool{{Name: name, Schema: json.RawMessage(text)}},
				Messages: []llm.Message{{Role: llm.RoleAssistant, ToolCalls: []llm.ToolCall{{ID: name, Name: name, Arguments: text}}}},
			})
		}
	})
}

func TestSettingsOnTheWire(t *testing.T) {
	tuned := llm.Config{Temperature: new(0.0), TopP: new(1.0), Seed: new(int64(7)), MaxOutputTokens: 9000}
	thinking := tuned
	thinking.ReasoningEffort = "medium"
	for _, c := range []struct {
		model    string
		cfg      llm.Config
		has, not string
	}{
		{"gpt-5", llm.Config{}, `"include_usage":true},"messages"`, "tools"},
		{gpt, thinking, `"temperature":0,"top_p":1,"seed":7,"reasoning_effort":"medium","max_completion_tokens":9000`, "max_tokens"},
		{luna, thinking, `"store":false,"include":["reasoning.encrypted_content"],"max_output_tokens":9000,"reasoning":{"effort":"medium"},"instructions":"system"`, "seed"},
		{"ollama/x", tuned, `"max_tokens":9000`, "max_completion_tokens"},
		{"claude-sonnet-4-6", tuned, `"temperature":0`, "top_p"},
		{"claude-opus-5", thinking, `"thinking":{"type":"adaptive"},"output_config":{"effort":"medium"}`, "temperature"},
		{"claude-sonnet-4-20250514", thinking, `"thinking":{"type":"enabled","budget_tokens":4500}`, "temperature"},
		{"claude-opus-5", llm.Config{}, `"system","cache_control":{"type":"ephemeral"}}],"messages":[{"role":"user","content":[{"type":"text","text":"hello","cache_control"`, "thinking"},
		{"claude-opus-5", llm.Config{CachingPrompt: new(false)}, `"max_tokens":32000`, "cache_control"},
	} {
		s, req := serve(t, llmtest.Say("ok")), hello()
		req.System, c.cfg.Model, c.cfg.APIKey, c.cfg.Transport = "system", c.model, "key", divert(s, new(""))
		generate(t, open(t, c.cfg), req)
		if body := string(last(s).Body); !strings.Contains(body, c.has) || strings.Contains(body, c.not) {
			t.Errorf("%s: sent %s", c.model, body)
		}
	}
}

// BenchmarkHistory measures a request apart from the network, with 1 KB in each step.
func BenchmarkHistory(b *testing.B) {
	for model, reply := range map[string]string{gpt: stop, luna: `{"type":"response.completed"}`, claude: `{"type":"message","stop_reason":"end_turn"}`} {
		for _, steps := range []int{100, 1000} {
			b.Run(fmt.Sprint(model, "/", steps), func(b *testing.B) {
				m, req := open(b, llm.Config{Model: model, APIKey: "key", Transport: canned(frames(reply).Body)}), hello()
				for i := range steps {
					call := llm.ToolCall{ID: fmt.Sprint("call_", i), Name: "run", Arguments: `{"command":"go test ./..."}`}
					req.Messages = append(req.Messages, llm.Message{Role: llm.RoleAssistant, ToolCalls: []llm.ToolCall{call}}, result(call.ID, strings.Repeat("a line of 20 bytes.\n", 50)))
				}
				b.ReportAllocs()
				for b.Loop() {
					generate(b, m, req)
				}
			})
		}
	}
}

// A model keeps what it has encoded, which must never stand in for anything else.
func TestEveryChangeIsSent(t *testing.T) {
	eachProtocol(t, func(t *testing.T, model string) {
		s := serve(t, llmtest.Turn{Thinking: "hm"}.And("run", `{"a":1}`), llmtest.Turn{Text: "ok", Repeat: true})
		used, req := open(t, s.Config(model)), hello()
		req.System, req.Tools = "hello", []llm.Tool{{Name: "run"}}
		step(t, used, req)
		call, answer := &req.Messages[1].ToolCalls[0], &req.Messages[2]
		picture := func(width int) []llm.Image { return []llm.Image{{Data: pictureOf(width, 1)}} }
		more := []llm.Message{{Role: llm.RoleAssistant, Text: "ok"}, user("go on")}
		for i, change := range []func(){
			func() {},
			func() { req.System = "other" },
			func() { req.Tools[0].Description = "other" },
			func() { req.Tools[0].Schema = []byte(`{"type":"object","properties":{"a":{}}}`) },
			func() { req.Tools[0].Name = "walk" },
			func() { req.Messages[1].Text = "other" },
			func() { call.Name = "walk" },
			func() { call.Arguments = `{"a":2}` },
			func() { call.Arguments = `{"a":` },
			func() { call.ID, answer.CallID = "other", "other" },
			func() { req.Messages[1].State = nil },
			func() { answer.Text = "other" },
			func() { answer.IsError = true },
			func() { answer.Images = picture(1) },
			func() { answer.Images = picture(2) },
			func() { req.Messages = append(req.Messages, more...) },
			func() { req.Messages = append(req.Messages, more...) },
		} {
			change()
			generate(t, used, req)
			generate(t, open(t, s.Config(model)), req)
			if sent := s.Requests()[1+2*i:]; !bytes.Equal(sent[0].Body, sent[1].Body) {
				t.Fatalf("after change %d, sent\n%s\nwhere a new model sends\n%s", i, sent[0].Body, sent[1].Body)
			}
		}
	})
}

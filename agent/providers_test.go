package agent_test

import (
	"bytes"
	"context"
	"fmt"
	"image"
	"image/png"
	"net/http"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

func sse(frames ...string) llmtest.Turn {
	return llmtest.Turn{Body: ": keep-alive\n\ndata: " + strings.Join(frames, "\n\ndata: ") + "\n\n"}
}

func callFrame(index, id, arguments string) string {
	return fmt.Sprintf(`{"choices":[{"delta":{"tool_calls":[{%s"id":%q,"type":"function","function":{"name":"echo","arguments":%q}}]}}]}`, index, id, arguments)
}

const stopFrame = `{"choices":[{"delta":{},"finish_reason":"stop"}]}`

func accepted(t *testing.T, server *llmtest.Server) string {
	t.Helper()
	for _, req := range server.Requests() {
		equal(t, req.Refused, "")
	}
	return outline(last(server.Requests()).Request)
}

func TestOddStreams(t *testing.T) {
	for _, index := range []string{`"index":0,`, ""} {
		model, server := serve(t, "openai", sse(
			`{"choices":[]}`, `{"choices":[{"delta":{"content":"First."}}]}`,
			callFrame(index, "x", `{"text":"a"}`), callFrame(index, "y", `{"text":"b"}`), callFrame(index, "z", ""), stopFrame,
			`{"choices":[],"usage":{"prompt_tokens":1000000,"completion_tokens":5}}`, "[DONE]",
		), finish("done"))
		s := start(t, agent.Config{Model: model})
		if status := s.say("go").rest(agent.CauseFinished); status.PromptTokens <= 1000000 {
			t.Errorf("the usage was lost: %+v", status)
		}
		equal(t, s.echoed(), "a b ")
		contains(t, accepted(t, server), `assistant: First. <echo {"text":"a"}> <echo {"text":"b"}> <echo {}>`)
	}
}

func TestBadCallsNeverRun(t *testing.T) {
	providers(t, func(t *testing.T, name string) {
		model, server := serve(t, name,
			llmtest.Call("echo", `{"text":"a`).And("echo", `["b"]`).And("ecko", "{}").And("echo", `{"text":"c"}`),
			llmtest.Call("message", `{"content":"x"}`).And("change_agent_state", `{"agent_state":"stopped"}`).And("condensation", "{}").And("fail", "{}"),
			finish("done"))
		s := start(t, agent.Config{Model: model, Offer: func(tool registry.Tool) bool { return tool.Kind != "fail" }})
		s.say("go").rest(agent.CauseFinished)
		equal(t, s.echoed(), "c")
		equal(t, len(s.all(core.KindMessage))+len(s.all(core.KindChangeAgentState))+len(s.all(core.KindCondensation))+len(s.all("fail")), 1)
		contains(t, accepted(t, server), "not a JSON object", "Did you mean echo?", "The tools are: block, echo, risky, finish, reject.")
	})
}

func TestTruncatedReplies(t *testing.T) {
	cut := echo("a").And("echo", "")
	cut.Truncated = true
	model := llmtest.New(cut, llmtest.Turn{Text: "As I was", Truncated: true}, llmtest.Say("saying."))
	s := start(t, agent.Config{Model: model})
	equal(t, s.say("go").rest(agent.CauseReplied).Result, "saying.")
	equal(t, s.echoed(), "a")
	contains(t, outline(last(model.Requests())), "did not run, because the reply was cut off", "assistant: As I was\nuser: Error (too_large)")
}

func TestReasoningSurvivesAResume(t *testing.T) {
	providers(t, func(t *testing.T, name string) {
		turn := llmtest.Call("risky", `{"text":"a"}`).And("echo", `{"text":"b"}`)
		turn.Thinking = "Let me \"think\" <hard>.\n"
		model, server := serve(t, name, turn, finish("done"))
		s := start(t, agent.Config{Model: model})
		s.say("go").rest(agent.CauseApproval)
		s.reopen()
		s.decide(true).rest(agent.CauseFinished)
		accepted(t, server)
		contains(t, string(last(server.Requests()).Body), `Let me \"think\"`)
	})
}

func TestCutStreamsAreRetried(t *testing.T) {
	providers(t, func(t *testing.T, name string) {
		cut := echo("partial")
		cut.Text, cut.Cut = "void ", true
		frame := sse(callFrame("", "x", `{"text":"partial"}`), `{"error":{"message":"overloaded","type":"server_error"}}`)
		if name == "responses" {
			frame = sse(`{"type":"response.failed","response":{"error":{"code":"server_error","message":"overloaded"}}}`)
		}
		if name == "anthropic" {
			frame.Body = "event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\",\"message\":\"Overloaded\"}}\n\n"
		}
		model, server := serve(t, name, cut, frame, llmtest.Say("all is well"))
		s := start(t, agent.Config{Model: model})
		live := make(chan string, 1)
		text := ""
		sub, err := s.stream.Subscribe(stream.Subscriber{ID: "screen", Filter: stream.Filter{Progress: true}, To: core.SubscriberFunc(func(_ context.Context, e core.Event) error {
			switch {
			case e.Observation == stream.KindProgress:
				text += e.Content
			case e.Extras.String("agent_state") == "rate_limited":
				text = ""
			case e.Action == core.KindMessage && e.Source == core.SourceAgent:
				live <- text
			}
			return nil
		})})
		must(t, err)
		defer sub.Cancel()
		s.say("go").rest(agent.CauseReplied)
		equal(t, <-live, "all is well")
		equal(t, s.echoed(), "")
		equal(t, s.states(""), "running rate_limited rate_limited running awaiting_user_input")
		equal(t, strings.Count(s.dump(), "all is well"), 1)
		equal(t, accepted(t, server), "user: go")
	})
}

func TestRetryWaitIsShownAndCancelled(t *testing.T) {
	for _, after := range []string{"50", time.Now().Add(time.Minute).UTC().Format(http.TimeFormat)} {
		server := llmtest.NewServer(llmtest.Turn{Fail: llm.ErrRateLimit, Header: http.Header{"Retry-After": {after}}}, finish("done"))
		t.Cleanup(server.Close)
		s := start(t, agent.Config{Model: dial(t, llm.Config{Model: "openai/m", BaseURL: server.URL})}).say("go")
		var shown agent.Status
		shown.Apply(s.await(func(e core.Event) bool { return e.Extras.String("agent_state") == "rate_limited" }))
		if shown.ErrorID != llm.ErrRateLimit || shown.RetryIn < 5*time.Second || !strings.Contains(shown.Reason, "retry 1 of 5") {
			t.Errorf("the wait is shown as %+v", shown)
		}
		equal(t, s.Status().State, core.StateRateLimited)
		s.ask(core.StatePaused).rest(agent.CausePaused)
		equal(t, len(server.Requests()), 1)
		s.ask(core.StateRunning).rest(agent.CauseFinished)
	}
}

func TestProviderFailuresAreEventsAndResume(t *testing.T) {
	for name, c := range map[string]struct {
		turn    llmtest.Turn
		id      llm.ErrorID
		setting string
	}{
		"refused key":   {llmtest.Turn{Fail: llm.ErrAuth}, llm.ErrAuth, "api_key"},
		"unknown model": {llmtest.Turn{Fail: llm.ErrUnknownModel}, llm.ErrUnknownModel, "model"},
		"wrong address": {llmtest.Turn{Status: 404, Body: "404 page not found"}, llm.ErrBaseURL, "base_url"},
		"silence":       {llmtest.Turn{Text: "Hm", Silent: true}, llm.ErrTimeout, "timeout"},
		"no choices":    {sse(`{"id":"x"}`, "[DONE]"), llm.ErrBadReply, ""},
	} {
		t.Run(name, func(t *testing.T) {
			server := llmtest.NewServer(llmtest.Turn{Func: func(*llm.Request) llmtest.Turn { return c.turn }, Repeat: true})
			t.Cleanup(server.Close)
			cfg := server.Config("openai/m")
			if cfg.NumRetries = new(0); c.turn.Silent {
				cfg.Timeout = 0.05
			}
			s := start(t, agent.Config{Model: dial(t, cfg)})
			status := s.say("go").rest(agent.CauseModelError)
			equal(t, status.ErrorID, c.id)
			contains(t, last(s.log()).Extras.String("reason"), c.setting)
			s.cfg.Model, _ = serve(t, "anthropic", finish("done"))
			s.reopen()
			s.ask(core.StateRunning).rest(agent.CauseFinished)
		})
	}
}

func TestOverflowInEveryForm(t *testing.T) {
	for name, overflow := range map[string]llmtest.Turn{
		"400":    {Fail: llm.ErrOverflow},
		"500":    {Status: 500, Body: "the request exceeds the available context size"},
		"stream": sse(`{"error":{"message":"This model's maximum context length is 8192 tokens","code":"context_length_exceeded"}}`),
	} {
		t.Run(name, func(t *testing.T) {
			model, server := serve(t, "openai", echo("old"), echo("new"), overflow, llmtest.Say("NOTES"), finish("done"))
			s := start(t, agent.Config{Model: model})
			s.say("go").rest(agent.CauseFinished)
			prompt := accepted(t, server)
			contains(t, prompt, "user: go", "NOTES", "echo: new")
			lacks(t, prompt, "echo: old")
			contains(t, outline(server.Requests()[3].Request), "echo: old")
		})
	}
}

func picture(t *testing.T) []byte {
	var data bytes.Buffer
	must(t, png.Encode(&data, image.NewGray(image.Rect(0, 0, 2, 2))))
	return data.Bytes()
}

func TestWhatTheModelSeesOfResults(t *testing.T) {
	results := map[string]core.Result{
		"long":    {Content: "HEAD" + strings.Repeat("é", 100_000) + "TAIL"},
		"picture": {Content: "look", Images: [][]byte{picture(t)}},
		"broken":  {Content: "look", Images: [][]byte{picture(t)[:30]}},
		"forged":  {Content: "look", Extras: `{"image_urls":["data:image/png;base64,AAAA","data:image/png;base64,?"]}`},
		"bytes":   {Content: "a\xffb"},
		"data":    {Extras: `{"n":1}`},
		"secret":  {Content: "it is hunter2-hunter2"},
	}
	providers(t, func(t *testing.T, name string) {
		turn := llmtest.Call("execute_bash", `{"command":"false","hidden":true}`)
		for _, which := range []string{"long", "picture", "broken", "forged", "bytes", "data", "secret"} {
			turn = turn.And("show", `{"which":"`+which+`"}`)
		}
		model, server := serve(t, name, turn, finish("done"))
		s := prepare(t, agent.Config{Model: model, Instructions: "The key is hunter2-hunter2."})
		s.secrets.Add("hunter2-hunter2")
		s.handle(core.Spec{Kind: "show"}, func(_ context.Context, call *core.Call) (core.Result, error) {
			return results[call.Args.String("which")], nil
		})
		s.handle(core.Spec{Kind: core.KindRun, Tools: []core.Tool{{Name: "execute_bash"}}}, func(_ context.Context, call *core.Call) (core.Result, error) {
			return core.Result{Content: "out of " + call.Args.String("command"), Extras: core.ObjectOf(core.RunExtras{Metadata: core.RunMetadata{ExitCode: 3, Prefix: "before", Suffix: "after"}})}, nil
		})
		s.open()
		for _, args := range []core.RunArgs{{Command: "unseen", Hidden: true}, {Command: "mine"}} {
			_, err := s.dispatcher.Do(s.ctx, core.NewAction(core.SourceUser, core.KindRun, args))
			must(t, err)
		}
		s.say("go").rest(agent.CauseFinished)
		prompt, req := accepted(t, server), last(server.Requests())
		contains(t, prompt, "The user ran", "out of mine", "before\nout of false\nafter\n[Exit code 3]", "HEAD", "TAIL", "image 1: it is not a PNG", "a\uFFFDb", `{"n":1}`)
		lacks(t, string(req.Body), "unseen", "hunter2")
		images := 0
		for _, m := range req.Messages {
			if images += len(m.Images); utf8.RuneCountInString(m.Text) > 30_000 {
				t.Errorf("a result has %d characters", utf8.RuneCountInString(m.Text))
			}
		}
		equal(t, images, 1)
		equal(t, len(s.all(core.KindSystem)), 1)
	})
}

func TestToolsMapToActionsAndBack(t *testing.T) {
	view, remote := `{"command":"view","path":"a.go","view_range":[1,2],"old_str":null}`, `{"message":"hi"}`
	model := llmtest.New(llmtest.Call("str_replace_editor", view).And("finish_tool", remote), llmtest.Say("ok"), llmtest.Call("added", "{}"), finish("done"))
	s := prepare(t, agent.Config{Model: model})
	args := func(_ context.Context, call *core.Call) (core.Result, error) {
		return core.Result{Content: call.Kind + " " + string(call.Args)}, nil
	}
	s.handle(core.Spec{Kind: core.KindRead}, args)
	s.handle(core.Spec{Kind: core.KindEdit, Tools: []core.Tool{{Name: "str_replace_editor"}}}, args)
	s.handle(core.Spec{Kind: "remote", Tools: []core.Tool{{Name: "finish", Args: `{"name":"finish"}`, Into: "arguments"}}}, args)
	s.open().say("go").rest(agent.CauseReplied)
	s.reopen()
	s.handle(core.Spec{Kind: "added"}, args)
	s.say("again").rest(agent.CauseFinished)
	contains(t, outline(last(model.Requests())), "<str_replace_editor "+view+"> <finish_tool "+remote+">",
		`tool: read {"path":"a.go","view_range":[1,2],"impl_source":"oh_aci"}`, `tool: remote {"name":"finish","arguments":{"message":"hi"}}`, "tool: added")
}

package provider_test

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

func TestRefusedFieldIsLeftOutFromThenOn(t *testing.T) {
	for _, c := range []struct{ model, field, refusal string }{
		{gpt, `"stream_options"`, `{"error":{"message":"Unrecognized request argument supplied: stream_options"}}`},
		{gpt, `"stream_options"`, `{"detail":[{"type":"extra_forbidden","loc":["body","stream_options"],"input":{"include_usage":true}}]}`},
		{gpt, `"reasoning_content"`, `{"error":{"message":"property 'reasoning_content' is unsupported"}}`},
		{gpt, `"max_tokens"`, `{"error":{"message":"'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."}}`},
		{"litellm_proxy/claude-test", `"cache_control"`, `{"error":{"message":"messages.0.cache_control: Extra inputs are not permitted"}}`},
		{claude, `"cache_control"`, `{"error":{"message":"cache_control: Extra inputs are not permitted"}}`},
		{luna, `"prompt_cache_key"`, `{"error":{"message":"Unknown parameter: 'prompt_cache_key'."}}`},
		{luna, `"include"`, `{"error":{"message":"Encrypted content is not supported with this model."}}`},
	} {
		t.Run(c.model+c.field, func(t *testing.T) {
			s := serve(t, llmtest.Turn{Text: "<think>hm</think>"}.And("a", "{}"), llmtest.Turn{Status: 400, Body: c.refusal}, llmtest.Call("a", "{}"), llmtest.Say("done"))
			cfg, req, told := s.Config(c.model), hello(), ""
			cfg.NumRetries, cfg.MaxOutputTokens = new(0), 100
			req.Session, req.OnRetry = "s", func(r llm.Retry) { told += r.Cause.Message }
			m := open(t, cfg)
			for range 3 {
				step(t, m, req)
			}
			sent := s.Requests()
			wantText(t, string(sent[1].Body), c.field)
			wantNoText(t, string(sent[2].Body)+string(sent[3].Body), c.field)
			wantText(t, told, "sending the request again")
		})
	}
}

func TestWorkaroundThatDoesNotHelpEnds(t *testing.T) {
	s := serve(t, llmtest.Turn{Status: 400, Body: "stream_options, cache_control and images are not welcome", Repeat: true})
	wantError(t, try(t, s.Config(gpt)), llm.ErrBadRequest, "not welcome")
	if got := len(s.Requests()); got != 2 {
		t.Errorf("made %d requests", got)
	}
}

// userAfterTool is a conversation in which the user, and an image, follow a tool's result.
func userAfterTool() *llm.Request {
	call := func(id string) llm.Message {
		return llm.Message{Role: llm.RoleAssistant, ToolCalls: []llm.ToolCall{{ID: id, Name: "a", Arguments: "{}"}}}
	}
	shot := result("call_2", "the page")
	shot.Images = []llm.Image{{Data: picture()}}
	return &llm.Request{Messages: []llm.Message{user("go"), call("call_1"), result("call_1", "done"), user("and now?"), call("call_2"), shot}}
}

func TestMistralGetsItsTurnsInOrder(t *testing.T) {
	for _, model := range []string{"mistral/mistral-large-latest", "hosted_vllm/Devstral-Small"} {
		s := serve(t, llmtest.Say("ok"))
		generate(t, open(t, s.Config(model)), userAfterTool())
		wantNoRefusal(t, s)
		wantText(t, string(last(s).Body), "and now?", "image_url")
	}
}

func TestStrictTurnsAreLearnedUnderAnyName(t *testing.T) {
	s := serve(t,
		llmtest.Turn{Status: 400, Body: `{"object":"error","message":"Unexpected role 'user' after role 'tool'"}`},
		llmtest.Turn{Status: 400, Body: `{"object":"error","message":"Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9."}`},
		llmtest.Say("ok"))
	generate(t, open(t, s.Config(gpt)), userAfterTool())
	sent := last(s).Messages
	for i, m := range sent {
		if m.Role == llm.RoleTool && (len(m.CallID) != 9 || sent[i+1].Role != llm.RoleAssistant) {
			t.Errorf("sent %s", last(s).Body)
		}
	}
}

func TestReasoningInTheText(t *testing.T) {
	for text, want := range map[string]string{
		"<think>a secret</think>\n\nSaid.":                        "Said.",
		"\n<thinking>\na secret\n</thinking>Said.":                "Said.",
		"[THINK]a secret[/THINK]Said.":                            "Said.",
		"<think>a secret</think><think>a secret</think> Said.":    "Said.",
		"<think>a secret that never ends":                         "",
		"<think></think>":                                         "",
		"<thin ice":                                               "<thin ice",
		"<th":                                                     "<th",
		"  indented":                                              "  indented",
		"Use <think>x</think> for it.":                            "Use <think>x</think> for it.",
		"It ends with `</think>` there.":                          "It ends with `</think>` there.",
		"Like so:\n```\n</think>\n```":                            "Like so:\n```\n</think>\n```",
		"<think>a secret</think>The tag is <think>, or </think>.": "The tag is <think>, or </think>.",
	} {
		var letters []string
		for _, letter := range text {
			letters = append(letters, delta(`"content":`+strconv.Quote(string(letter))))
		}
		for _, c := range []struct {
			model string
			turn  llmtest.Turn
		}{{gpt, frames(append(letters, stop)...)}, {gpt, llmtest.Say(text)}, {luna, llmtest.Say(text)}, {claude, llmtest.Say(text)}} {
			req, shown := hello(), ""
			req.OnText = func(piece string) { shown += piece }
			if got := generate(t, open(t, serve(t, c.turn).Config(c.model)), req).Text; got != want || shown != want {
				t.Errorf("%s, %q: got %q, showed %q", c.model, text, got, shown)
			}
		}
	}
}

func TestReasoningThatTheTemplateOpened(t *testing.T) {
	s := serve(t, llmtest.Turn{Text: "a secret\n</think>\n\nSaid.", Repeat: true}.And("a", "{}"))
	m, req, shown := open(t, s.Config(gpt)), hello(), ""
	first := step(t, m, req)
	req.OnText = func(piece string) { shown += piece }
	if second := step(t, m, req); first.Text != "Said." || second.Text != "Said." || shown != "Said." {
		t.Errorf("got %q and %q, showed %q", first.Text, second.Text, shown)
	}
	wantText(t, string(last(s).Body), `"content":"Said."`, `"reasoning_content":"a secret"`)
}

func TestMistralThinkingChunks(t *testing.T) {
	thinking := func(text string) string {
		return delta(`"content":[{"type":"thinking","thinking":[{"type":"text","text":"` + text + `"}]}]`)
	}
	s := serve(t, frames(thinking("one "), thinking("two"), delta(`"content":"Said."`), calls(`{"id":"abcdefghi","function":{"name":"a"}}`), stop), llmtest.Say("done"))
	m, req := open(t, s.Config("mistral/magistral-test")), hello()
	if got := step(t, m, req).Text; got != "Said." {
		t.Errorf("got %q", got)
	}
	step(t, m, req)
	wantText(t, string(last(s).Body), `[{"type":"thinking","thinking":[{"type":"text","text":"one two"}]},{"type":"text","text":"Said."}]`)
}

// screenshots takes so many steps, each with a new image, and returns how many images each request had.
func screenshots(t *testing.T, s *llmtest.Server, model string, steps, width int) (counts []int) {
	req := hello()
	for i := range steps {
		step(t, open(t, s.Config(model)), req) // a new model, as after a resume
		shot := pictureOf(width, i+1)
		req.Messages[len(req.Messages)-1].Images = []llm.Image{{Data: shot}}
	}
	for _, sent := range s.Requests() {
		var images []llm.Image
		for _, m := range sent.Messages {
			images = append(images, m.Images...)
		}
		counts = append(counts, len(images))
		answered := len(slices.DeleteFunc(sent.Messages, func(m llm.Message) bool { return m.Role != llm.RoleTool }))
		if answered > 0 && (images == nil || !bytes.Equal(images[len(images)-1].Data, pictureOf(width, answered))) {
			t.Errorf("after %d steps, the newest image was not sent", answered)
		}
	}
	return counts
}

func TestClaudeSeesTheNewestOfManyLargeImages(t *testing.T) {
	s := serve(t, llmtest.Turn{Repeat: true}.And("shot", "{}"))
	counts := screenshots(t, s, claude, 24, 2001)
	if got := fmt.Sprint(counts[19:]); got != "[19 20 10 11 12]" {
		t.Errorf("sent %v images", counts)
	}
	wantNoRefusal(t, s)

	s = serve(t, llmtest.Turn{Repeat: true}.And("shot", "{}"))
	if counts := screenshots(t, s, claude, 23, 2000); counts[22] != 22 {
		t.Errorf("sent %v small images", counts)
	}
}

func TestAnyLimitOnImagesKeepsTheNewest(t *testing.T) {
	eachProtocol(t, func(t *testing.T, model string) {
		s := serve(t, llmtest.Each(func(req *llm.Request) llmtest.Turn {
			images := 0
			for _, m := range req.Messages {
				images += len(m.Images)
			}
			if images > 4 {
				return llmtest.Turn{Status: 400, Body: "At most 4 image(s) may be provided in one request."}
			}
			return llmtest.Call("shot", "{}")
		}))
		if got := fmt.Sprint(screenshots(t, s, model, 8, 10)); got != "[0 1 2 3 4 5 2 3 4]" {
			t.Errorf("sent %s images", got)
		}
	})
}

func TestShortCountOfPromptTokens(t *testing.T) {
	prose := strings.Repeat("The quick brown fox jumps over the dog. ", 1000) // 8,000 words
	for _, c := range []struct {
		text    string
		counted int64
		warns   bool
	}{
		{prose, 4096, true},
		{prose, 9000, false},
		{prose, 0, false},
		{strings.Repeat("-", 80_000) + strings.Repeat(" ", 80_000), 2500, false}, // Tokenizers take such runs in long pieces.
	} {
		s := serve(t, llmtest.Turn{Text: "ok", Usage: &llm.Usage{PromptTokens: c.counted}})
		warning := generate(t, open(t, s.Config(gpt)), &llm.Request{Messages: []llm.Message{user(c.text)}}).Warning
		if strings.Contains(warning, "OLLAMA_CONTEXT_LENGTH") != c.warns {
			t.Errorf("%d tokens for %.20q: got %q", c.counted, c.text, warning)
		}
	}
}

func TestTextThatEndsAtTheLimitIsTruncated(t *testing.T) {
	eachProtocol(t, func(t *testing.T, model string) {
		for used, want := range map[int64]bool{59: false, 60: true} {
			s := serve(t, llmtest.Turn{Text: "And then", Usage: &llm.Usage{PromptTokens: 9, CompletionTokens: used}})
			cfg := s.Config(model)
			cfg.MaxOutputTokens = 60
			if got := generate(t, open(t, cfg), hello()).Truncated; got != want {
				t.Errorf("after %d tokens, truncated is %v", used, got)
			}
		}
	})
}

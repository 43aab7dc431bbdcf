package provider_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

func TestCacheMarks(t *testing.T) {
	const mark = `"cache_control":{"type":"ephemeral"}`
	const onPart, onMessage = `"text":"ok",` + mark, `"tool_call_id":"call_3",` + mark
	for _, c := range []struct {
		model   string
		caching *bool
		last    string // how the last result is marked, if at all
	}{
		{claude, nil, mark},
		{"openrouter/anthropic/claude-sonnet-5.5", nil, onPart},
		{"openrouter/qwen/qwen3-coder-plus", nil, onPart},
		{"litellm_proxy/bedrock/us.anthropic.claude-opus-5-v1:0", nil, onMessage},
		{"litellm_proxy/our-sonnet", nil, onMessage},
		{"litellm_proxy/smart", new(true), onMessage},
		{"litellm_proxy/smart", nil, ""},
		{"openrouter/anthropic/claude-sonnet-5.5", new(false), ""},
		{"openrouter/openai/gpt-6-luna", nil, ""},
		{gpt, new(true), ""},
	} {
		s := serve(t, llmtest.Turn{Repeat: true}.And("a", "{}"))
		cfg, req := s.Config(c.model), hello()
		cfg.CachingPrompt, req.System = c.caching, "system"
		m := open(t, cfg)
		for range 4 {
			step(t, m, req)
		}
		// The system prompt, the end of the previous prompt and the end of this one. Claude allows four.
		want := 3
		if c.last == "" {
			want = 0
		}
		body := string(last(s).Body)
		if strings.Count(body, mark) != want || !strings.Contains(body[strings.LastIndex(body, `"role"`):], c.last) {
			t.Errorf("%s: sent %s", c.model, body)
		}
	}
}

func TestCacheKeyFollowsTheAgentAndHidesItsName(t *testing.T) {
	s := serve(t, llmtest.Turn{Text: "ok", Repeat: true})
	keyOf := func(model, session, agent string) string {
		generate(t, open(t, s.Config(model)), &llm.Request{Session: session, Agent: agent, Messages: hello().Messages})
		wantNoText(t, string(last(s).Body), session)
		return regexp.MustCompile(`"prompt_cache_key":"\w+"`).FindString(string(last(s).Body))
	}
	key := keyOf(luna, "merger-plans", "")
	if key == "" || key != keyOf(luna, "merger-plans", "") || key == keyOf(luna, "merger-plans", "helper") || key == keyOf(luna, "other-plans", "") {
		t.Errorf("the key %q does not stand for one agent of one session", key)
	}
	if key := keyOf("ollama/x", "merger-plans", ""); key != "" {
		t.Errorf("a local server got %s", key)
	}
}

package provider_test

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/llm/provider"
)

// everyKey is an environment in which each provider has a key.
func everyKey(name string) string {
	if strings.HasSuffix(name, "_API_KEY") {
		return "from-" + name
	}
	return ""
}

func TestAddressNameAndKey(t *testing.T) {
	// What the SDKs would pick up by themselves.
	for _, name := range []string{"OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"} {
		t.Setenv(name, "ambient")
	}
	for _, c := range []struct{ model, base, address, name, key string }{
		{"gpt-5", "", "https://api.openai.com/v1/chat/completions", "gpt-5", "OPENAI"},
		{" OpenAI/o3\n", "https://API.openai.com:443/v1/", "https://api.openai.com:443/v1/chat/completions", "o3", "OPENAI"},
		{"claude-opus-5", "", "https://api.anthropic.com/v1/messages", "claude-opus-5", "ANTHROPIC"},
		{"openrouter/a/b:free", "", "https://openrouter.ai/api/v1/chat/completions", "a/b:free", "OPENROUTER"},
		{"deepseek/d", "", "https://api.deepseek.com/v1/chat/completions", "d", "DEEPSEEK"},
		{"anthropic/d", "https://api.deepseek.com/anthropic", "https://api.deepseek.com/anthropic/v1/messages", "d", "DEEPSEEK"},
		{"gemini/g", "", "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions", "g", "GEMINI"},
		{"ollama/q:8b", "", "http://localhost:11434/v1/chat/completions", "q:8b", ""},
		{"ollama/q", "http://box.test:11434", "http://box.test:11434/v1/chat/completions", "q", ""},
		{"local", "http://box.test/v1/chat/completions?api-version=1", "http://box.test/v1/chat/completions?api-version=1", "local", ""},
		{"openai/x", "http://api.openai.com/v1", "http://api.openai.com/v1/chat/completions", "x", ""},
		{"openai/x", "https://api.openai.com.box.test/v1", "https://api.openai.com.box.test/v1/chat/completions", "x", ""},
		{"anthropic/x", "https://box.test/v1", "https://box.test/v1/messages", "x", ""},
	} {
		s := serve(t, llmtest.Say("ok"))
		var address string
		var told []string
		generate(t, open(t, llm.Config{
			Model: c.model, BaseURL: c.base, Getenv: everyKey, Transport: divert(s, &address),
			OnCredential: func(secret string) { told = append(told, secret) },
		}), hello())
		sent := last(s)
		key, want := strings.TrimPrefix(sent.Header.Get("Authorization"), "Bearer ")+sent.Header.Get("X-Api-Key"), ""
		if c.key != "" {
			want = everyKey(c.key + "_API_KEY")
		}
		if address != c.address || sent.Model != c.name || key != want || strings.Join(told, ",") != want || strings.Contains(fmt.Sprint(sent.Header), "ambient") {
			t.Errorf("%q at %q: sent %q to %s with %v, and told of %q", c.model, c.base, sent.Model, address, sent.Header, told)
		}
	}
	_, err := provider.Open(llm.Config{Model: "gpt-5"})
	wantError(t, err, llm.ErrAuth, "OPENAI_API_KEY")
}

func TestWrongSettings(t *testing.T) {
	for says, cfg := range map[string]llm.Config{
		"LLM_MODEL":                  {},
		`"anthropic/claude"?`:        {Model: "antropic/claude"},
		`"openai/NAME"?`:             {Model: "openai/"},
		`"openai/Qwen/Qwen3"`:        {Model: "Qwen/Qwen3"},
		"ollama":                     {Model: "llama3"},
		"set [llm] base_url":         {Model: "hosted_vllm/x"},
		"http://localhost:8080/v1":   {Model: gpt, BaseURL: "localhost:8080"},
		"[llm] timeout":              {Model: gpt, Timeout: math.NaN()},
		"[llm] num_retries":          {Model: gpt, NumRetries: new(-1)},
		"output_cost_per_token":      {Model: gpt, InputCostPerToken: new(1.0)},
		"line break":                 {Model: gpt, APIKey: "one\ntwo"},
		"auth.json cannot be read":   {Model: gpt, AuthFile: t.TempDir() + "/auth.json"},
		"OPENAI_BASE_URL is set, bu": {Model: gpt, Getenv: func(string) string { return "https://box.test" }},
	} {
		_, err := provider.Open(cfg)
		wantError(t, err, llm.ErrConfig, says)
	}
}

func TestCheck(t *testing.T) {
	both(t, func(t *testing.T, model string) {
		s := serve(t, llmtest.Turn{Truncated: true, Repeat: true})
		s.RequireKey("the-right-key")
		s.SetModels("gpt-test", "claude-test")
		cfg := s.Config(model)
		cfg.ReasoningEffort = "high"
		if err := provider.Check(t.Context(), cfg); err != nil {
			t.Fatal(err)
		}
		wantText(t, string(last(s).Body), `"max_tokens":16`)
		wantError(t, provider.Check(t.Context(), s.Config(model+"2")), llm.ErrUnknownModel, "-test2", "[llm] model")

		cfg.APIKey, cfg.Getenv = "", everyKey
		wantError(t, provider.Check(t.Context(), cfg), llm.ErrAuth, "no key was sent", "[llm] api_key")

		var told []string
		cfg.APIKey, cfg.BaseURL = "hidden-key", strings.Replace(s.URL, "//", "//me:hidden-password@", 1)+"?key=hidden-query"
		cfg.OnCredential = func(secret string) { told = append(told, secret) }
		err := provider.Check(t.Context(), cfg)
		wantError(t, err, llm.ErrAuth, "provided: ***", "[llm] api_key")
		if strings.Contains(err.Error(), "hidden") || !slices.Equal(told, []string{"hidden-password", "hidden-query", "hidden-key"}) {
			t.Errorf("%v; told of %q", err, told)
		}
	})
}

func TestRedirectIsNotFollowed(t *testing.T) {
	both(t, func(t *testing.T, model string) {
		other := serve(t)
		s := serve(t, llmtest.Turn{Status: http.StatusTemporaryRedirect, Header: http.Header{"Location": {other.URL + "/messages"}}})
		s.RequireKey("the-right-key")
		wantError(t, provider.Check(t.Context(), s.Config(model)), llm.ErrBaseURL, "redirect to "+other.URL)
		if len(other.Requests()) > 0 {
			t.Error("the redirect was followed")
		}
	})
}

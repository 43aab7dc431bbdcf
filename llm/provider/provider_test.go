package provider_test

import (
	"fmt"
	"math"
	"net/http"
	"path"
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
	for _, name := range []string{"OPENAI_API_KEY", "ANTHROPIC_API_KEY"} {
		t.Setenv(name, "ambient") // Only Config.Getenv is read.
	}
	for _, c := range []struct{ model, base, address, name, key string }{
		{"gpt-5", "", "https://api.openai.com/v1/chat/completions", "gpt-5", "OPENAI"},
		{" OpenAI/o3\n", "https://API.openai.com:443/v1/", "https://api.openai.com:443/v1/chat/completions", "o3", "OPENAI"},
		{luna, "", "https://api.openai.com/v1/responses", "gpt-6-luna", "OPENAI"},
		{"gpt-5.3-codex", "", "https://api.openai.com/v1/responses", "gpt-5.3-codex", "OPENAI"},
		{luna, "https://eu.api.openai.com", "https://eu.api.openai.com/v1/responses", "gpt-6-luna", "OPENAI"},
		{luna, "http://box.test/v1/chat/completions", "http://box.test/v1/responses", "gpt-6-luna", ""},
		{"litellm_proxy/openai/gpt-6-luna", "http://box.test", "http://box.test/v1/responses", "openai/gpt-6-luna", ""},
		{"openrouter/openai/gpt-6-luna", "", "https://openrouter.ai/api/v1/chat/completions", "openai/gpt-6-luna", "OPENROUTER"},
		{"azure/gpt-6-luna", "https://r.openai.azure.com/", "https://r.openai.azure.com/openai/v1/responses", "gpt-6-luna", "AZURE"},
		{"azure/mine", "https://r.openai.azure.com/openai/deployments/mine/chat/completions?api-version=1", "https://r.openai.azure.com/openai/v1/chat/completions", "mine", "AZURE"},
		{"azure/mine", "https://r.openai.azure.com.box.test", "https://r.openai.azure.com.box.test/openai/v1/chat/completions", "mine", ""},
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
		key, want := strings.TrimPrefix(sent.Header.Get("Authorization"), "Bearer ")+sent.Header.Get("X-Api-Key")+sent.Header.Get("Api-Key"), ""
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
		"Azure resource":             {Model: "azure/mine"},
		`"responses" or`:             {Model: gpt, Protocol: "completions"},
		"needs the other prices":     {Model: gpt, CacheReadCostPerToken: new(1.0)},
		`cannot set "messages"`:      {Model: gpt, APIKey: "key", ExtraBody: map[string]any{"messages": 1}},
		"extra_headers.X-Team":       {Model: gpt, ExtraHeaders: map[string]string{"X-Team": "a\r\nHost: b"}},
		"extra_headers has a name":   {Model: gpt, ExtraHeaders: map[string]string{"X-Team: a": ""}},
		"line break":                 {Model: gpt, APIKey: "one\ntwo"},
		"auth.json cannot be read":   {Model: gpt, AuthFile: t.TempDir() + "/auth.json"},
		"OPENAI_BASE_URL is set, bu": {Model: gpt, Getenv: func(string) string { return "https://box.test" }},
	} {
		_, err := provider.Open(cfg)
		wantError(t, err, llm.ErrConfig, says)
	}
}

func TestProtocolCanBeChosen(t *testing.T) {
	for _, model := range []string{gpt, luna, claude, "ollama/q"} {
		for _, protocol := range []string{"chat", "responses", "anthropic"} {
			s := serve(t, llmtest.Say("ok"))
			cfg := s.Config(model)
			cfg.Protocol = " " + strings.ToUpper(protocol)
			generate(t, open(t, cfg), hello())
			if got := last(s).Protocol; got != protocol {
				t.Errorf("%s spoke %s, not %s", model, got, protocol)
			}
		}
	}
}

func TestWrongProtocolNamesTheRightOne(t *testing.T) {
	for _, model := range []string{luna, "openai/gpt-5.3-codex"} {
		cfg, req := serve(t).Config(model), hello()
		cfg.Protocol, req.Tools = "chat", []llm.Tool{{Name: "run"}}
		_, err := open(t, cfg).Generate(t.Context(), req)
		wantError(t, err, llm.ErrBadRequest, `set [llm] protocol = "responses"`)
	}
	chatOnly := serve(t, llmtest.Turn{Status: http.StatusNotFound, Body: "404 page not found"})
	wantError(t, try(t, chatOnly.Config(luna)), llm.ErrBaseURL, `set [llm] protocol = "chat"`)
}

func TestExtraBodyAndHeaders(t *testing.T) {
	eachProtocol(t, func(t *testing.T, model string) {
		s := serve(t, llmtest.Say("ok"), llmtest.Say("ok"), llmtest.Turn{Status: 400, Body: "unknown field routing, for hidden-token"})
		cfg, req := s.Config(model), hello()
		cfg.ExtraBody = map[string]any{"tool_choice": "required", "routing": map[string]any{"id": int64(9007199254740993)}}
		cfg.ExtraHeaders = map[string]string{"x-team": "blue", "X-Gateway-Token": "Bearer hidden-token"}
		m := open(t, cfg)
		generate(t, m, req)
		wantNoText(t, string(last(s).Body), "tool_choice") // Servers refuse it without tools.

		req.Tools = []llm.Tool{{Name: "run"}}
		generate(t, m, req)
		wantText(t, string(last(s).Body), `"tool_choice":"required"`, `"routing":{"id":9007199254740993}`, `"stream":true`)
		wantText(t, fmt.Sprint(last(s).Header), "X-Team:[blue]", "X-Gateway-Token:[Bearer hidden-token]")

		_, err := m.Generate(t.Context(), req)
		wantError(t, err, llm.ErrBadRequest, "for ***", "[llm] extra_body.routing")
	})
}

func TestExtraBodyMergesAtEveryDepth(t *testing.T) {
	s := serve(t, llmtest.Say("ok"))
	cfg := s.Config(luna)
	cfg.ReasoningEffort, cfg.MaxOutputTokens = "low", 100
	cfg.ExtraBody = map[string]any{"reasoning": map[string]any{"summary": "auto"}, "max_output_tokens": 200}
	generate(t, open(t, cfg), hello())
	wantText(t, string(last(s).Body), `"reasoning":{"effort":"low","summary":"auto"}`, `"max_output_tokens":200`)
}

func TestCredentialsAndNames(t *testing.T) {
	eachProtocol(t, func(t *testing.T, model string) {
		s := serve(t, llmtest.Turn{Text: "ok", Repeat: true})
		s.RequireKey("the-right-key")
		s.SetModels(path.Base(model))
		cfg := s.Config(model)
		generate(t, open(t, cfg), hello())
		wantError(t, try(t, s.Config(model+"2")), llm.ErrUnknownModel, path.Base(model)+"2", "[llm] model")

		cfg.APIKey, cfg.Getenv = "", everyKey
		wantError(t, try(t, cfg), llm.ErrAuth, "no key was sent", "[llm] api_key")

		var told []string
		cfg.APIKey, cfg.BaseURL = "hidden-key", strings.Replace(s.URL, "//", "//me:hidden-password@", 1)+"?key=hidden-query"
		cfg.OnCredential = func(secret string) { told = append(told, secret) }
		err := try(t, cfg)
		wantError(t, err, llm.ErrAuth, "provided: ***", "[llm] api_key")
		if strings.Contains(err.Error(), "hidden") || !slices.Equal(told, []string{"hidden-password", "hidden-query", "hidden-key"}) {
			t.Errorf("%v; told of %q", err, told)
		}
	})
}

func TestRedirectIsNotFollowed(t *testing.T) {
	eachProtocol(t, func(t *testing.T, model string) {
		other := serve(t)
		s := serve(t, llmtest.Turn{Status: http.StatusTemporaryRedirect, Header: http.Header{"Location": {other.URL + "/messages"}}})
		s.RequireKey("the-right-key")
		wantError(t, try(t, s.Config(model)), llm.ErrBaseURL, "redirect to "+other.URL)
		if len(other.Requests()) > 0 {
			t.Error("the redirect was followed")
		}
	})
}

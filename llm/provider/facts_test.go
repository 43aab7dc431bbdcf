package provider_test

import (
	"strings"
	"testing"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

func TestFacts(t *testing.T) {
	for _, c := range []struct {
		cfg      llm.Config
		window   int64
		unpriced bool
	}{
		{llm.Config{Model: "anthropic/claude-haiku-4-5"}, 200_000, false},
		{llm.Config{Model: "litellm_proxy/claude-haiku-4-5", BaseURL: "http://box.test"}, 200_000, true},
		{llm.Config{Model: "openrouter/x/y"}, 0, false},
		{llm.Config{Model: gpt}, 0, true},
		{llm.Config{Model: "ollama/gpt-6-luna"}, 0, true},
		{llm.Config{Model: "ollama/x", InputCostPerToken: new(0.0), OutputCostPerToken: new(0.0)}, 0, false},
	} {
		c.cfg.APIKey = "key"
		if got := llm.FactsOf(open(t, c.cfg)); got.Window != c.window || got.Unpriced != c.unpriced {
			t.Errorf("%s: got %+v", c.cfg.Model, got)
		}
	}
}

func TestRefusedSettingsAreLeftOutAndNamed(t *testing.T) {
	for _, c := range []struct {
		model, effort string
		sent, dropped []string
	}{
		{"openai/gpt-6.2-sol", "none", nil, []string{"effort", "temperature"}},
		{luna, "high", []string{"effort"}, []string{"temperature"}},
		{luna, "none", []string{"effort", "temperature"}, nil},
		{"openai/gpt-4o", "high", []string{"temperature"}, []string{"effort"}},
		{"anthropic/claude-opus-5", "", nil, []string{"temperature"}},
		{gpt, "high", []string{"effort", "temperature"}, nil},
	} {
		s := serve(t, llmtest.Say("ok"))
		cfg := s.Config(c.model)
		cfg.Temperature, cfg.ReasoningEffort = new(0.5), c.effort
		m := open(t, cfg)
		generate(t, m, hello())
		body, warnings := string(last(s).Body), strings.Join(llm.FactsOf(m).Warnings, "\n")
		wantText(t, body, c.sent...)
		wantNoText(t, body, c.dropped...)
		wantText(t, warnings, c.dropped...)
		wantNoText(t, warnings, c.sent...)
	}
}

func TestOutputLimitIsTheModels(t *testing.T) {
	s := serve(t, llmtest.Say("ok"))
	cfg := s.Config("anthropic/claude-haiku-4-5")
	cfg.MaxOutputTokens = 1_000_000
	generate(t, open(t, cfg), hello())
	wantText(t, string(last(s).Body), `"max_tokens":64000`)
}

func TestRetiredModelIsNamed(t *testing.T) {
	const says = "claude-sonnet-4-5 was retired on 2026-11-30; its successor is anthropic/"
	cfg := serve(t, llmtest.Turn{Fail: llm.ErrUnknownModel}).Config("anthropic/claude-sonnet-4-5")
	wantText(t, strings.Join(llm.FactsOf(open(t, cfg)).Warnings, "\n"), says)
	wantError(t, try(t, cfg), llm.ErrUnknownModel, says)
}

package remote

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"math"
	"strings"

	"github.com/ohfw/ohfw/internal/catalogue"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/internal/prompt"
)

// The protocols.
const (
	Chat      = "chat"
	Responses = "responses"
	Anthropic = "anthropic"
)

// Invalid returns the error for a wrong setting.
func Invalid(format string, args ...any) error {
	return &llm.Error{ID: llm.ErrConfig, Message: fmt.Sprintf(format, args...)}
}

// Protocol returns the protocol for settings whose Model is a bare name, and whose
// CustomLLMProvider is the provider.
func Protocol(cfg llm.Config) (string, error) {
	switch chosen := strings.ToLower(strings.TrimSpace(cfg.Protocol)); chosen {
	case Chat, Responses, Anthropic:
		return chosen, nil
	case "":
	default:
		return "", Invalid(`[llm] protocol is %.40q; set it to "chat", "responses" or "anthropic", or remove it`, cfg.Protocol)
	}
	provider, _ := Lookup(cfg.CustomLLMProvider)
	switch {
	case provider.Name == "anthropic":
		return Anthropic, nil
	case provider.Name == "openrouter": // It translates Chat Completions for every model.
		return Chat, nil
	case describe(provider, cfg.Model).Protocol == Responses:
		return Responses, nil
	}
	return Chat, nil
}

// New checks settings such as [Protocol] takes, and returns the model. It makes no request.
func New(cfg llm.Config, api API) (llm.Model, error) {
	provider, known := Lookup(cfg.CustomLLMProvider)
	if !known {
		return nil, Invalid("[llm] custom_llm_provider %q is not known; remove it", cfg.CustomLLMProvider)
	}
	if cfg.Model == "" {
		return nil, Invalid(`[llm] model has no name; write it as "%s/NAME"`, provider.Name)
	}
	if err := checkNumbers(&cfg); err != nil {
		return nil, err
	}
	cfg.Protocol = api.Protocol
	cfg.Timeout = cmp.Or(cfg.Timeout, 300)
	cfg.NumRetries = cmp.Or(cfg.NumRetries, new(5))
	cfg.RetryMultiplier = cmp.Or(cfg.RetryMultiplier, 1)
	cfg.RetryMinWait = cmp.Or(cfg.RetryMinWait, 1)
	cfg.RetryMaxWait = cmp.Or(cfg.RetryMaxWait, max(64, cfg.RetryMinWait))
	cfg.ReasoningEffort = strings.ToLower(strings.TrimSpace(cfg.ReasoningEffort))
	if cfg.Getenv == nil {
		cfg.Getenv = func(string) string { return "" }
	}
	m := &Model{
		Config: cfg, Known: describe(provider, cfg.Model), provider: provider, api: api,
		client: newClient(cfg.Transport), repairer: prompt.NewRepairer(), seed: maphash.MakeSeed(),
	}
	m.secrets.notify = cfg.OnCredential
	for _, step := range []func() error{m.findEndpoint, m.readHeaders, m.findCredential, m.readExtraBody} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	m.owner = api.Owner + "/" + cfg.Model + "@" + m.Base.Hostname()
	m.listed, _ = catalogue.Lookup(m.Host.Name, cfg.Model)
	m.fitSettings()
	m.quirks.Store(uint64(m.knownQuirks()))
	return m, nil
}

// describe returns the catalogue's entry for a provider's model, or else its maker's.
func describe(provider Service, name string) catalogue.Model {
	known, found := catalogue.Lookup(provider.Name, name)
	if !found && !provider.Local {
		known, _ = catalogue.Original(name)
	}
	return known
}

func checkNumbers(c *llm.Config) error {
	for _, n := range []struct {
		key   string
		value float64
	}{
		{"timeout", c.Timeout}, {"num_retries", float64(valueOf(c.NumRetries))},
		{"retry_multiplier", c.RetryMultiplier}, {"retry_min_wait", c.RetryMinWait}, {"retry_max_wait", c.RetryMaxWait},
		{"temperature", valueOf(c.Temperature)}, {"top_p", valueOf(c.TopP)}, {"max_output_tokens", float64(c.MaxOutputTokens)},
		{"input_cost_per_token", valueOf(c.InputCostPerToken)}, {"output_cost_per_token", valueOf(c.OutputCostPerToken)},
		{"cache_read_cost_per_token", valueOf(c.CacheReadCostPerToken)}, {"cache_write_cost_per_token", valueOf(c.CacheWriteCostPerToken)},
	} {
		if n.value < 0 || math.IsNaN(n.value) || math.IsInf(n.value, 0) {
			return Invalid("[llm] %s is %v; set it to a finite number that is not negative", n.key, n.value)
		}
	}
	if (c.InputCostPerToken == nil) != (c.OutputCostPerToken == nil) {
		return Invalid("set both [llm] input_cost_per_token and output_cost_per_token, or neither")
	}
	if c.InputCostPerToken == nil && cmp.Or(c.CacheReadCostPerToken, c.CacheWriteCostPerToken) != nil {
		return Invalid("a price for the cache needs the other prices; set [llm] input_cost_per_token and output_cost_per_token too")
	}
	return nil
}

func valueOf[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

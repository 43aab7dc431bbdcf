package remote

import (
	"strings"
	"time"

	"github.com/ohfw/ohfw/llm"
)

// price is in US dollars for a million tokens.
type price struct{ input, output, cacheRead, cacheWrite float64 }

// cost prefers the user's prices, then the server's figure, then the list price.
func (m *Model) cost(u llm.Usage) *float64 {
	var p price
	service := m.Service().Name
	switch in, out := m.Config.InputCostPerToken, m.Config.OutputCostPerToken; {
	case in != nil && *in == 0 && *out == 0:
		return new(0.0)
	case in != nil:
		p = price{*in * 1e6, *out * 1e6, *in * 1e6, *in * 1e6}
	case u.Cost != nil && *u.Cost >= 0:
		return u.Cost
	case service == "openai" || service == "anthropic":
		p = listPrice(m.Config.Model, u.PromptTokens)
	}
	if p == (price{}) || u.PromptTokens <= 0 {
		return nil
	}
	fresh := max(u.PromptTokens-u.CacheReadTokens-u.CacheWriteTokens, 0)
	return new((float64(fresh)*p.input + float64(u.CompletionTokens)*p.output +
		float64(u.CacheReadTokens)*p.cacheRead + float64(u.CacheWriteTokens)*p.cacheWrite) / 1e6)
}

// listPrice returns the standard price as LiteLLM 1.115 lists it, or zeros for an unknown model.
func listPrice(model string, prompt int64) price {
	// long is the price of OpenAI's models that charge more past 272,000 tokens.
	long := func(p price) price {
		if prompt <= 272_000 {
			return p
		}
		return price{2 * p.input, 1.5 * p.output, 2 * p.cacheRead, 2 * p.cacheWrite}
	}
	switch undated(model) {
	case "claude-fable-5-1":
		return price{10, 50, 0.25, 12.5}
	case "claude-fable-5":
		return price{10, 50, 1, 12.5}
	case "claude-opus-5-5":
		return price{4, 20, 0.2, 5}
	case "claude-opus-5", "claude-opus-4-8", "claude-opus-4-7", "claude-opus-4-6", "claude-opus-4-5":
		return price{5, 25, 0.5, 6.25}
	case "claude-sonnet-5-5":
		return price{2, 10, 0.1, 2.5}
	case "claude-sonnet-5":
		return price{2, 10, 0.2, 2.5}
	case "claude-sonnet-4-6", "claude-sonnet-4-5":
		return price{3, 15, 0.3, 3.75}
	case "claude-haiku-5-5":
		if prompt > 100_000 {
			return price{0.5, 2.5, 0.05, 0.625}
		}
		return price{0.1, 0.5, 0.01, 0.125}
	case "claude-haiku-4-5":
		return price{1, 5, 0.1, 1.25}
	case "gpt-6.2-astra":
		return long(price{8, 40, 0.4, 10})
	case "gpt-6.2-sol", "gpt-6.1-sol":
		return long(price{2, 10, 0.1, 2.5})
	case "gpt-6.1-terra":
		return long(price{1, 5, 0.05, 1.25})
	case "gpt-6-astra":
		return long(price{10, 50, 1, 12.5})
	case "gpt-6-sol":
		return long(price{2, 10, 0.2, 2.5})
	case "gpt-6-luna":
		return long(price{0.1, 0.5, 0.01, 0.125})
	case "gpt-5.6-sol":
		return long(price{5, 30, 0.5, 6.25})
	case "gpt-5.6-terra":
		return long(price{2, 12, 0.2, 2.5})
	case "gpt-5.6-luna":
		return long(price{0.2, 1.2, 0.02, 0.25})
	case "gpt-5.5":
		return long(price{5, 30, 0.5, 5})
	case "gpt-5.4":
		return long(price{2.5, 15, 0.25, 2.5})
	case "gpt-5.4-mini":
		return price{0.75, 4.5, 0.075, 0.75}
	case "gpt-5.2":
		return price{1.75, 14, 0.175, 1.75}
	case "gpt-5.1", "gpt-5":
		return price{1.25, 10, 0.125, 1.25}
	case "gpt-5-mini":
		return price{0.25, 2, 0.025, 0.25}
	case "gpt-4.1":
		return price{2, 8, 0.5, 2}
	case "gpt-4o-mini":
		return price{0.15, 0.6, 0.075, 0.15}
	case "gpt-4o":
		if !strings.HasSuffix(model, "2024-05-13") { // the first snapshot costs more
			return price{2.5, 10, 1.25, 2.5}
		}
	}
	return price{}
}

// undated cuts a snapshot's date from a model name.
func undated(model string) string {
	for _, layout := range []string{"-20060102", "-2006-01-02"} {
		if at := len(model) - len(layout); at > 0 {
			if _, err := time.Parse(layout, model[at:]); err == nil {
				return model[:at]
			}
		}
	}
	return model
}

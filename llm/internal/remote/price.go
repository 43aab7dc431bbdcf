package remote

import (
	"cmp"
	"strings"
	"time"

	"github.com/ohfw/ohfw/internal/catalogue"
	"github.com/ohfw/ohfw/llm"
)

const million = 1e6

// cost prefers the user's prices, then the server's figure, then the list price.
func (m *Model) cost(u llm.Usage) *float64 {
	p, known := m.configuredPrice()
	switch {
	case known && p == catalogue.Price{}:
		return new(0.0)
	case !known && u.Cost != nil && *u.Cost >= 0:
		return u.Cost
	case !known:
		p, known = m.listPrice(u.PromptTokens)
	}
	if !known || u.PromptTokens <= 0 {
		return nil
	}
	fresh := max(u.PromptTokens-u.CacheReadTokens-u.CacheWriteTokens, 0)
	input := float64(fresh)*p.Input + float64(u.CacheReadTokens)*p.CacheRead + float64(u.CacheWriteTokens)*p.CacheWrite
	return new((input + float64(u.CompletionTokens)*p.Output) / million)
}

// priced reports whether replies can be expected to have a cost.
func (m *Model) priced() bool {
	_, configured := m.configuredPrice()
	_, listed := m.listPrice(0)
	return configured || listed || m.Uses("openrouter")
}

func (m *Model) configuredPrice() (catalogue.Price, bool) {
	c := &m.Config
	if c.InputCostPerToken == nil {
		return catalogue.Price{}, false
	}
	return catalogue.Price{
		Input:      million * *c.InputCostPerToken,
		Output:     million * *c.OutputCostPerToken,
		CacheRead:  million * *cmp.Or(c.CacheReadCostPerToken, c.InputCostPerToken),
		CacheWrite: million * *cmp.Or(c.CacheWriteCostPerToken, c.InputCostPerToken),
	}, true
}

// listPrice returns the price of the hosted service that is in use. A gateway sets its own.
func (m *Model) listPrice(prompt int64) (catalogue.Price, bool) {
	p, known := m.listed.PriceAt(time.Now(), prompt)
	region, _, _ := strings.Cut(m.Base.Hostname(), ".")
	factor := cmp.Or(m.listed.Regions[region], 1)
	p.Input *= factor
	p.Output *= factor
	p.CacheRead *= factor
	p.CacheWrite *= factor
	return p, known
}

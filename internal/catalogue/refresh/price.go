package main

import (
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/ohfw/ohfw/internal/catalogue"
)

// prices returns the row's standard prices, then those of each change that is scheduled.
func prices(r row) []catalogue.Price {
	if field[float64](r, "input_cost_per_token") == 0 {
		return nil // The table has a zero for some prices that are not published.
	}
	current := tiers(r)
	all := slices.Clone(current)
	r = maps.Clone(r)
	for _, entry := range field[[]any](r, "scheduled_pricing") {
		change, _ := entry.(map[string]any)
		from, err := time.Parse(time.RFC3339, field[string](change, "effective_at"))
		maps.Copy(r, change)
		next := tiers(r)
		if err != nil || slices.Equal(next, current) {
			continue
		}
		current = next
		for _, p := range next {
			p.From = from
			all = append(all, p)
		}
	}
	return all
}

var longPrompt = regexp.MustCompile(`^input_cost_per_token(_above_(\d+)k_tokens)$`)

// tiers returns the price of a short prompt, then those of longer ones.
func tiers(r row) []catalogue.Price {
	suffixes := map[int64]string{0: ""}
	for name := range r {
		if match := longPrompt.FindStringSubmatch(name); match != nil {
			thousands, _ := strconv.ParseInt(match[2], 10, 64)
			suffixes[1000*thousands] = match[1]
		}
	}
	var all []catalogue.Price
	for _, above := range slices.Sorted(maps.Keys(suffixes)) {
		// rate prefers the tier's own figure, then the standard one.
		rate := func(name string, otherwise float64) float64 {
			for _, key := range []string{name + suffixes[above], name} {
				if perToken := field[float64](r, key); perToken > 0 {
					return math.Round(perToken*1e12) / 1e6
				}
			}
			return otherwise
		}
		p := catalogue.Price{Above: above, Input: rate("input_cost_per_token", 0), Output: rate("output_cost_per_token", 0)}
		p.CacheRead = rate("cache_read_input_token_cost", p.Input)
		p.CacheWrite = rate("cache_creation_input_token_cost", p.Input)
		all = append(all, p)
	}
	return all
}

// regions returns the factors that OpenAI's regional hosts put on prices.
func regions(r row) map[string]float64 {
	if field[string](r, "litellm_provider") != "openai" {
		return nil
	}
	factors := map[string]float64{
		"eu":  field[float64](r, "regional_processing_uplift_multiplier_eu"),
		"us":  field[float64](r, "regional_processing_uplift_multiplier_us"),
		"gov": field[float64](r, "fedramp_uplift_multiplier"),
	}
	maps.DeleteFunc(factors, func(_ string, factor float64) bool { return factor == 0 })
	return factors
}

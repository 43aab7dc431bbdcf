package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/internal/catalogue"
)

// providers are the hosted services that ohfw has a prefix for. LiteLLM uses the same names.
var providers = []string{"anthropic", "azure", "deepseek", "gemini", "groq", "mistral", "openai", "openrouter", "xai"}

// row is one entry of LiteLLM's table. A field that is missing, or of another type, reads as zero.
type row map[string]any

func field[T any](r row, name string) T {
	value, _ := r[name].(T)
	return value
}

// denies reports whether the row says false, as opposed to nothing.
func (r row) denies(name string) bool { return r[name] == false }

// convert returns, in order of their names, the models that can call tools and those
// that were retired by today.
func convert(table []byte, today string) ([]catalogue.Model, error) {
	var rows map[string]row
	if err := json.Unmarshal(table, &rows); err != nil {
		return nil, fmt.Errorf("this is not LiteLLM's table: %w", err)
	}
	models := map[string]catalogue.Model{}
	for _, key := range slices.Sorted(maps.Keys(rows)) {
		r := rows[key]
		provider := field[string](r, "litellm_provider")
		name, prefixed := strings.CutPrefix(strings.ToLower(key), provider+"/")
		_, listed := models[provider+"/"+name]
		if wanted(provider, name, r, today) && (prefixed || !listed) {
			models[provider+"/"+name] = model(provider, name, r)
		}
	}
	if len(models) == 0 {
		return nil, errors.New("the table has no model that can call tools; its format may have changed")
	}
	var sorted []catalogue.Model
	for _, name := range slices.Sorted(maps.Keys(models)) {
		m := models[name]
		m.Successor = successor(m, models)
		sorted = append(sorted, m)
	}
	return sorted, nil
}

func wanted(provider, name string, r row, today string) bool {
	mode := field[string](r, "mode")
	switch {
	case !slices.Contains(providers, provider), mode != "chat" && mode != "responses":
		return false
	case provider == "azure" && strings.Contains(name, "/"): // a region's price for a model that is listed anyway
		return false
	}
	retires := field[string](r, "deprecation_date")
	return field[bool](r, "supports_function_calling") || retires != "" && retires <= today
}

// successor returns the catalogue's name for the model that replaces m, or "".
func successor(m catalogue.Model, models map[string]catalogue.Model) string {
	provider, _, _ := strings.Cut(m.Name, "/")
	name := strings.TrimPrefix(strings.TrimPrefix(m.Successor, "azure_ai/"), provider+"/")
	return models[provider+"/"+name].Name
}

func model(provider, name string, r row) catalogue.Model {
	m := catalogue.Model{
		Name:          provider + "/" + name,
		Protocol:      protocol(provider, name, r),
		MaxInput:      int64(field[float64](r, "max_input_tokens")),
		MaxOutput:     int64(field[float64](r, "max_output_tokens")),
		NoImages:      r.denies("supports_vision"),
		DefaultEffort: field[string](r, "default_reasoning_effort"),
		Prices:        prices(r),
		Regions:       regions(r),
		Retires:       field[string](r, "deprecation_date"),
		Successor:     field[string](r, "successor_model"),
	}
	if !r.denies("supports_sampling_params") {
		m.Parameters = append(m.Parameters, "temperature", "top_p")
		if provider == "anthropic" || provider == "openrouter" {
			m.Parameters = append(m.Parameters, "top_k")
		}
	}
	if m.Protocol == "chat" && provider != "mistral" { // Mistral calls it random_seed.
		m.Parameters = append(m.Parameters, "seed")
	}
	if field[bool](r, "supports_reasoning") {
		m.Parameters = append(m.Parameters, "reasoning_effort")
		m.RefusedEfforts = refusedEfforts(r)
		m.SamplesOnlyWithoutReasoning = isOpenAI(provider, name)
	}
	return m
}

// isOpenAI reports whether the model is one that only OpenAI's own software serves.
func isOpenAI(provider, name string) bool {
	return (provider == "openai" || provider == "azure") && !strings.HasPrefix(name, "gpt-oss")
}

// reasonsInChat matches OpenAI's reasoning models before GPT-5.4. Later ones refuse
// function tools on Chat Completions while they reason.
var reasonsInChat = regexp.MustCompile(`^(ft:)?(o\d|gpt-5(\.[1-3])?($|-))`)

func protocol(provider, name string, r row) string {
	endpoints := field[[]any](r, "supported_endpoints")
	offered := endpoints == nil || slices.Contains(endpoints, "/v1/responses")
	switch {
	case provider == "anthropic":
		return "anthropic"
	case field[string](r, "mode") == "responses", offered && len(endpoints) == 1:
		return "responses"
	case offered && isOpenAI(provider, name) && field[bool](r, "supports_reasoning") && !reasonsInChat.MatchString(name):
		return "responses"
	}
	return "chat"
}

func refusedEfforts(r row) (refused []string) {
	accepted := field[[]any](r, "reasoning_effort_levels")
	for _, level := range []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"} {
		unlisted := accepted != nil && !slices.Contains(accepted, any(level))
		if unlisted || r.denies("supports_"+level+"_reasoning_effort") {
			refused = append(refused, level)
		}
	}
	return refused
}

// Package provider opens a model from its settings.
package provider

import (
	"cmp"
	"strings"

	"github.com/ohfw/ohfw/internal/suggest"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/anthropic"
	"github.com/ohfw/ohfw/llm/internal/remote"
	"github.com/ohfw/ohfw/llm/openai"
)

// Open returns the model that cfg.Model names as "provider/NAME". It makes no request,
// and its error is an [*llm.Error] that names the setting to change.
//
// The model is an [io.Closer], which releases idle connections.
func Open(cfg llm.Config) (llm.Model, error) {
	cfg.BaseURL = strings.TrimSpace(cfg.BaseURL)
	service, name, err := split(cfg)
	if err != nil {
		return nil, err
	}
	cfg.Model, cfg.CustomLLMProvider = name, service.Name
	protocol, err := remote.Protocol(cfg)
	if err != nil {
		return nil, err
	}
	if protocol == remote.Anthropic {
		return anthropic.New(cfg)
	}
	return openai.New(cfg)
}

// split returns the provider and the name by which its server knows the model.
func split(cfg llm.Config) (remote.Service, string, error) {
	model := strings.TrimSpace(cfg.Model)
	if model == "" {
		return remote.Service{}, "", remote.Invalid(`no model is set; pass --model, or set LLM_MODEL or [llm] model, as "anthropic/NAME", "openai/NAME" or "ollama/NAME"`)
	}
	prefix, name, found := strings.Cut(model, "/")
	custom := strings.TrimSpace(cfg.CustomLLMProvider)
	switch {
	case custom != "" && (!found || !strings.EqualFold(prefix, custom)):
		prefix, name = custom, model
	case !found:
		prefix, name = guess(model, cfg.BaseURL), model
	}
	prefix = strings.ToLower(prefix)
	if service, ok := remote.Lookup(prefix); ok && name != "" {
		return service, name, nil
	}
	var known []string
	for _, s := range remote.Services() {
		known = append(known, s.Name)
	}
	if near := suggest.Closest(prefix, known); near != "" && prefix != "" {
		return remote.Service{}, "", remote.Invalid(`[llm] model %q is not understood; did you mean "%s/%s"?`, model, near, cmp.Or(name, "NAME"))
	}
	return remote.Service{}, "", remote.Invalid(
		`[llm] model %q names no known provider; for any OpenAI-compatible server write "openai/%s" and set [llm] base_url, or use one of: %s`,
		model, model, strings.Join(known, ", "))
}

// guess returns the provider of a name that has no prefix, or "".
func guess(model, baseURL string) string {
	family, _, _ := strings.Cut(model, "-")
	switch {
	case family == "claude":
		return "anthropic"
	case baseURL != "", family == "gpt" && !strings.HasPrefix(model, "gpt-oss"), family == "o1", family == "o3", family == "o4":
		return "openai"
	}
	return ""
}

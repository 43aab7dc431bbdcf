package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/llm"
)

// pickModels resolves the agent's and the condenser's models. Variables and
// flags are about the agent's model, so they win over its named table, while the
// condenser's named table wins over them.
func (l *loader) pickModels(s *Settings, file, above table) *Error {
	base, _ := file["llm"].(table)
	top, _ := above["llm"].(table)
	if path := existing(s.Home, "auth.json"); path != "" && base["api_key"] == nil {
		base = merge(table{"auth_file": path}, base)
	}
	if name := s.Condenser.LLMConfig; name != "" {
		picked, fault := l.inherit("condenser", name, override(base, top))
		if fault != nil {
			return fault
		}
		s.Condenser.LLM = new(l.model(picked))
	}
	if name := s.Agent.LLMConfig; name != "" {
		var fault *Error
		if base, fault = l.inherit("agent", name, base); fault != nil {
			return fault
		}
	}
	s.LLM = l.model(override(base, top))
	return nil
}

// inherit lays the table [llm.name] over parent.
func (l *loader) inherit(section, name string, parent table) (table, *Error) {
	named, ok := l.models[name]
	if !ok {
		return nil, key{section, "llm_config"}.fault("names the table [%s], which does not exist%s",
			key{"llm", name}, choices(name, slices.Sorted(maps.Keys(l.models))))
	}
	moved := named["base_url"] != nil && named["base_url"] != parent["base_url"]
	return overlay(parent, named, moved), nil
}

// override lays variables and flags over [llm]. A base_url among them is taken
// to be another way to the same service, so it keeps the file's credentials.
func override(file, above table) table { return overlay(file, above, false) }

// overlay lays child over parent, without the parent's credentials if the child
// has its own, has moved to another endpoint, or chooses another provider's. In the
// last two cases, what was set for the parent's server stays behind too.
func overlay(parent, child table, moved bool) table {
	merged := merge(parent, child)
	from, to := providerIn(parent), providerIn(merged)
	moved = moved || merged["base_url"] == nil && from != "" && to != "" && from != to
	if moved || child["api_key"] != nil || child["auth_file"] != nil {
		delete(merged, "api_key")
		delete(merged, "auth_file")
	}
	if moved {
		delete(merged, "protocol")
		delete(merged, "extra_body")
		delete(merged, "extra_headers")
	}
	return merge(merged, child)
}

// provider returns the provider that a model's settings name, if they name one.
func provider(model, custom string) string {
	if prefix, _, found := strings.Cut(model, "/"); found {
		return strings.ToLower(prefix)
	}
	return strings.ToLower(custom)
}

func providerIn(t table) string {
	model, _ := t["model"].(string)
	custom, _ := t["custom_llm_provider"].(string)
	return provider(model, custom)
}

func (l *loader) model(t table) llm.Config {
	var c llm.Config
	decode(t, &c)
	env := l.env
	c.Getenv = func(name string) string { return env[name] }
	return c
}

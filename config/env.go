package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/internal/suggest"
)

// textSetting is one variable or flag.
type textSetting struct {
	source string
	key    key
	value  any
}

// variables returns the environment's settings, weakest first.
func (l *loader) variables() []textSetting {
	var settings []textSetting
	for _, name := range []string{"model", "base_url", "api_key"} {
		variable := "LLM_" + strings.ToUpper(name)
		if value, ok := l.env[variable]; ok {
			settings = append(settings, textSetting{variable, key{"llm", name}, strings.TrimSpace(value)})
		}
	}
	for _, variable := range slices.Sorted(maps.Keys(l.env)) {
		name, ok := strings.CutPrefix(variable, "OHFW_")
		if !ok || name == "HOME" || strings.HasPrefix(name, "TEST_") || strings.HasPrefix(name, "PLUGIN") {
			continue
		}
		if k := variableKey(name); k != nil {
			settings = append(settings, textSetting{variable, k, strings.TrimSpace(l.env[variable])})
		} else if near := closestVariable(name); near != "" {
			l.warn(func() string { return fmt.Sprintf("%q is not a setting; did you mean OHFW_%s?", variable, near) })
		}
	}
	return settings
}

// variableKey splits SECTION_KEY. It returns nil when no section starts the name.
func variableKey(name string) key {
	for _, section := range sections() {
		if rest, ok := strings.CutPrefix(name, strings.ToUpper(section)+"_"); ok && rest != "" {
			if section != "secrets" {
				rest = strings.ToLower(rest)
			}
			return key{section, rest}
		}
	}
	return nil
}

// closestVariable catches a misspelt or forgotten section. Other programs' OHFW_ variables match nothing.
func closestVariable(name string) string {
	var variables []string
	for _, k := range allKeys() {
		variable := strings.ToUpper(strings.Join(k, "_"))
		if strings.EqualFold(name, k[1]) {
			return variable
		}
		variables = append(variables, variable)
	}
	return suggest.Closest(name, variables)
}

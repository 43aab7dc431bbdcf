package registry

import (
	"fmt"
	"slices"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/suggest"
)

// unreached is a kind that a guard lists, and that has no handler.
type unreached struct {
	plugin *plugin
	guard  string
	kind   string
}

// unreachedKinds leaves out built-in guards, which list the kinds of built-ins that may be off.
func unreachedKinds(plugins []*plugin, t *table) (all []unreached) {
	for _, p := range plugins {
		for _, g := range p.Guards {
			for _, kind := range g.Kinds {
				if !p.Builtin && t.kinds[kind] == nil {
					all = append(all, unreached{p, g.Name, kind})
				}
			}
		}
	}
	return all
}

// checkReach refuses a guard on a kind that no action will have, if the added plugin has a part in that.
func checkReach(plugins []*plugin, t *table, added *plugin) error {
	for _, u := range unreachedKinds(plugins, t) {
		if u.plugin == added && core.IsReserved(u.kind) {
			return fmt.Errorf("%v, which never passes the guards, as no handler answers it; remove it from the guard's kinds, or watch it with a subscriber", u)
		}
		for _, name := range t.names() {
			e := t.kinds[name]
			what := e.calls(u.kind)
			if what != "" && (u.plugin == added || e.plugin == added) {
				return fmt.Errorf("%v, which is %s and not a kind of action, so it would guard nothing; list %q instead", u, what, e.Kind)
			}
		}
	}
	return nil
}

func (u unreached) String() string {
	if u.guard == "" || u.guard == u.plugin.Name {
		return fmt.Sprintf("the guard of plugin %q lists %q", u.plugin.Name, u.kind)
	}
	return fmt.Sprintf("the guard %q of plugin %q lists %q", u.guard, u.plugin.Name, u.kind)
}

// calls says what else of e's has that name, if anything does.
func (e *entry) calls(name string) string {
	named := func(t core.Tool) bool { return t.Name == name || e.tool(t).Name == name }
	switch {
	case slices.ContainsFunc(e.Tools, named), len(e.Tools) == 0 && named(core.Tool{}):
		return "the name of a tool"
	case e.Observation == name:
		return "the kind of an observation"
	}
	return ""
}

// Warnings has a sentence for each kind that a guard lists and no plugin handles yet.
func (r *Registry) Warnings() (warnings []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.current()
	for _, u := range unreachedKinds(r.plugins, t) {
		remedy := "load the plugin that handles it, or correct the guard's kinds"
		if near := suggest.Closest(u.kind, t.names()); near != "" {
			remedy = fmt.Sprintf("did you mean %q?", near)
		} else if t.kinds[core.KindCallToolMCP] != nil {
			remedy += fmt.Sprintf(" (every MCP tool has the kind %q)", core.KindCallToolMCP)
		}
		warnings = append(warnings, fmt.Sprintf("%v, which no loaded plugin handles, so that guards nothing; %s", u, remedy))
	}
	return warnings
}

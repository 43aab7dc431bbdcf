package ohfw

import (
	"context"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/agent/memory"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/builtin/browser"
	"github.com/ohfw/ohfw/plugins/builtin/files"
	"github.com/ohfw/ohfw/plugins/builtin/mcp"
	"github.com/ohfw/ohfw/plugins/builtin/python"
	"github.com/ohfw/ohfw/plugins/builtin/shell"
	"github.com/ohfw/ohfw/plugins/builtin/tasks"
	"github.com/ohfw/ohfw/plugins/builtin/think"
	"github.com/ohfw/ohfw/plugins/sdk"
)

type builtin struct {
	name    string
	enabled bool
	load    func() error
}

func (h *Host) builtins() []builtin {
	s, box, add := &h.settings, h.sandbox, h.plugins.AddBuiltin
	return []builtin{
		{"think", s.Agent.EnableThink, func() error { return add(think.Plugin()) }},
		{"shell", s.Agent.EnableCmd, func() error {
			return add(shell.Plugin(box, shell.Config{Timeout: s.Sandbox.Timeout, Follow: h.follow}))
		}},
		{"files", s.Agent.EnableEditor, func() error { return add(files.Plugin(box)) }},
		{"python", s.Agent.EnableJupyter, func() error {
			return add(python.Plugin(box, python.Config{Path: s.Python.Path, Timeout: s.Sandbox.Timeout}))
		}},
		{"browser", s.Agent.EnableBrowsing && s.Core.EnableBrowser, func() error {
			return add(browser.Plugin(box, browser.Config{Path: s.Browser.Path, NoNetwork: s.Sandbox.Network == false}))
		}},
		{"mcp", s.Agent.EnableMCP, func() error {
			cfg := mcp.Config{Logins: mcp.Logins{Home: s.Home, SettingsFile: s.File}}
			for _, server := range s.MCP.Servers {
				cfg.Servers = append(cfg.Servers, mcp.Server(server))
			}
			return add(mcp.Plugin(box, cfg))
		}},
		{"tasks", s.Agent.EnablePlanMode, func() error { return add(tasks.Plugin()) }},
		{"memory", s.Agent.EnablePromptExtensions && s.EventStream.Has(config.SubscriberMemory), func() error {
			cfg := memory.Config{Events: h.store.Read, Disabled: s.Agent.DisabledMicroagents, Secrets: s.Sandbox.Secrets, Logger: h.cfg.Logger}
			if s.Home != "" {
				user, _ := os.UserHomeDir() // Without one, there are no skills in it.
				cfg.Dirs = memory.UserDirs(s.Home, user)
			}
			return h.registry.Add(memory.Plugin(cfg))
		}},
		{"delegate", s.Core.MaxDelegateDepth > 0, func() error {
			h.agent.Delegator = agent.NewDelegator(s.Core.MaxDelegateDepth)
			plugin := h.agent.Delegator.Plugin()
			if !s.EventStream.Has(config.SubscriberAgent) {
				plugin.Handlers[0].Unavailable = `it needs a model, and "agent_controller" in [event_stream] subscribers`
			}
			return h.registry.Add(plugin)
		}},
	}
}

// follow yields a session's events as they come. An action may run before its session is live.
func (h *Host) follow(ctx context.Context, id string, from int64) iter.Seq2[core.Event, error] {
	if s := h.Live(id); s != nil {
		return s.Events(ctx, from)
	}
	return h.store.Follow(ctx, id, from)
}

func (h *Host) loadBuiltins() error {
	h.maskMCPLogins()
	var names []string
	for _, b := range h.builtins() {
		names = append(names, b.name)
		if h.cfg.Builtins == nil && b.enabled || slices.Contains(h.cfg.Builtins, b.name) {
			if err := b.load(); err != nil {
				return err
			}
		}
	}
	for _, name := range h.cfg.Builtins {
		if !slices.Contains(names, name) {
			return fmt.Errorf("there is no built-in plugin %q; they are %s", name, strings.Join(names, ", "))
		}
	}
	return h.plugins.AddBuiltin(sdk.Plugin{Name: "approval", Guards: h.builtinGuards()})
}

// builtinGuards returns the guards that the settings call for.
func (h *Host) builtinGuards() []sdk.Guard {
	var guards []sdk.Guard
	if !h.sandbox.Available() {
		guards = append(guards, h.sandbox.Guard())
	}
	if h.settings.Security.ConfirmationMode {
		guards = append(guards, sdk.Guard{Name: "confirmation_mode", Func: h.confirm})
	}
	return guards
}

// maskMCPLogins masks stored tokens from the start, since a command outside the sandbox can read them.
func (h *Host) maskMCPLogins() {
	logins := mcp.Logins{Home: h.settings.Home, OnSecret: func(secret string) { h.secrets.Add(secret) }}
	for _, server := range h.settings.MCP.Servers {
		_, _ = logins.Check(mcp.Server(server)) // A fault is reported when the server is used.
	}
}

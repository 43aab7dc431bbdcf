// Package ohfw embeds the agent framework in a Go program: [Open] a host, start
// or resume a [Session], and send it actions or tasks.
package ohfw

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/internal/pin"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

// Config says what a host is made of. The zero Config has the built-in plugins,
// keeps events in memory, and reads nothing from OHFW_HOME or the environment.
type Config struct {
	// Settings default to [config.Default]. Pass the result of [config.Load] to
	// behave like the ohfw command, installed plugins included.
	Settings *config.Settings
	// Store, if set, is used instead of the one that the settings name. The host does not close it.
	Store stream.Store
	// Protected are further files and folders that commands and plugins must never
	// reach. Shell and file actions are denied in a workspace that holds one.
	Protected []string

	// Builtins names the built-in plugins to load, of think, shell, files, python,
	// browser, mcp, tasks, memory and delegate. Nil loads all that the settings enable.
	Builtins []string
	// Plugins are the program's own. They have every permission.
	Plugins []sdk.Plugin
	// Replaces lists the built-in kinds that Plugins take over.
	Replaces []string
	// PluginDirs are folders with a plugin.toml, each granted what it asks.
	PluginDirs []string
	// Linked are plugins that run only if a manifest with runtime "native" names
	// them, under that manifest's permissions.
	Linked []sdk.Plugin

	// Model is the agent's model. Sessions that only get actions need none.
	Model llm.Model
	// Provider opens the models that the settings name, if Model is nil. Pass
	// Open from package llm/provider; a program that does not, links no provider.
	Provider func(llm.Config) (llm.Model, error)
	// Agent, if set, chooses the actions instead of a model.
	Agent agent.Agent
	// Instructions are added to the agent's system prompt.
	Instructions string

	// Approve, if set, decides each action that awaits the user's approval. It
	// may block until ctx ends, which it does if the action is cancelled.
	// Without it, such an action waits for [Session.Decide].
	Approve func(ctx context.Context, request Approval) bool
	// Attended says that a user answers [Session.Held], also while an action runs. Without
	// it or Approve, a host that is not open is refused instead of being asked about.
	Attended bool
	// OnSession, if set, is called as each session opens, before any of its actions
	// runs. It may subscribe, and must not act. An error fails the opening.
	OnSession func(*Session) error
	// Logger defaults to slog's.
	Logger *slog.Logger
}

// Host runs sessions on one store and one set of plugins. It is safe for
// concurrent use, and two hosts share nothing.
type Host struct {
	cfg      Config
	settings config.Settings
	secrets  stream.Secrets
	store    stream.Store
	registry registry.Registry
	sandbox  *sandbox.Sandbox
	plugins  *plugins.Manager
	agent    agent.Config
	owned    []io.Closer
	watched  []string       // see plainSettings
	settled  []string       // the safeguards that the settings give
	folders  []plugins.Info // those of PluginDirs, as first loaded

	mu       sync.Mutex
	sessions map[string]*Session
	ending   map[string]*Session // those that are closing
	pins     map[string]*pin.Pin // by path
	closed   bool
	opening  sync.WaitGroup
}

// Open loads a host's plugins. Their processes and instances start on first use.
func Open(ctx context.Context, cfg Config) (*Host, error) {
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	h := &Host{cfg: cfg, settings: config.Default(), store: cfg.Store, sessions: map[string]*Session{}, ending: map[string]*Session{}, pins: map[string]*pin.Pin{}}
	if cfg.Settings != nil {
		h.settings = *cfg.Settings
	}
	if err := h.settings.Validate(); err != nil {
		return nil, err
	}
	h.secrets.Add(h.settings.Credentials()...)
	if err := h.open(ctx); err != nil {
		return nil, errors.Join(err, h.Close(ctx))
	}
	return h, nil
}

func (h *Host) open(ctx context.Context) (err error) {
	s := &h.settings
	if s.Home != "" {
		// Whatever needs the folder reports why it cannot be written.
		_ = os.MkdirAll(s.Home, 0o700)
	}
	if h.store == nil {
		if h.store, err = OpenStore(ctx, *s, h.cfg.Logger); err != nil {
			return err
		}
		h.owned = append(h.owned, h.store)
	}
	h.watched = h.plainSettings()
	box, err := h.sandboxConfig()
	if err != nil {
		return err
	}
	h.sandbox = sandbox.New(box)
	h.owned = append(h.owned, h.sandbox)
	h.settled = h.settledSafeguards()
	h.plugins = plugins.New(plugins.Config{
		Registry: &h.registry, Store: h.store, Sandbox: h.sandbox, CacheDir: h.inHome("cache"), InstallDir: h.inHome("plugins"),
		Protected: slices.Concat(box.Protected, h.watched), Settings: s.Plugins, Secrets: s.Secrets, Mask: &h.secrets, Getenv: os.Getenv,
		Logger: h.cfg.Logger, Linked: h.cfg.Linked, Vet: h.vet,
	})
	if err := h.configureAgent(); err != nil {
		return err
	}
	if err := h.loadBuiltins(); err != nil {
		return err
	}
	if err := h.loadNetworkQuestion(); err != nil {
		return err
	}
	for _, p := range h.cfg.Plugins {
		if err := h.plugins.Add(p, h.cfg.Replaces...); err != nil {
			return err
		}
	}
	for _, dir := range h.cfg.PluginDirs {
		if err := h.plugins.LoadDir(ctx, dir); err != nil {
			return err
		}
	}
	if len(h.cfg.PluginDirs) > 0 {
		h.folders = slices.DeleteFunc(h.plugins.Plugins(), func(p plugins.Info) bool { return p.Origin != plugins.Folder })
	}
	return h.plugins.LoadInstalled()
}

// inHome returns a path in OHFW_HOME, or "" if the host has no home.
func (h *Host) inHome(names ...string) string {
	if h.settings.Home == "" {
		return ""
	}
	return filepath.Join(h.settings.Home, filepath.Join(names...))
}

// protected returns what commands and plugins must never reach.
func (h *Host) protected() []string {
	credentials := slices.DeleteFunc(h.settings.PrivateFiles(), func(path string) bool { return slices.Contains(h.watched, path) })
	paths := slices.Concat([]string{h.settings.Home}, credentials, h.cfg.Protected)
	if files, ok := h.store.(*stream.FileStore); ok {
		paths = append(paths, files.Dir())
	}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

// Settings returns the host's settings. The caller must not change their maps and slices.
func (h *Host) Settings() config.Settings { return h.settings }

// Secrets returns the values that the host masks. The program may add its own.
func (h *Host) Secrets() *stream.Secrets { return &h.secrets }

// Store returns the host's store, for reading sessions.
func (h *Host) Store() stream.Store { return h.store }

// Registry returns the host's kinds of action and guards.
func (h *Host) Registry() *registry.Registry { return &h.registry }

// Plugins returns the host's plugins, to list, install, load or reload them.
func (h *Host) Plugins() *plugins.Manager { return h.plugins }

// Sandbox returns what confines the host's child processes.
func (h *Host) Sandbox() *sandbox.Sandbox { return h.sandbox }

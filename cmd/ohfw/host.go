package main

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/internal/hosts"
	"github.com/ohfw/ohfw/internal/pin"
	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/provider"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/telemetry"
)

// hostFlags are the flags of commands that open a host.
type hostFlags struct {
	plugins   []string
	build     bool
	watch     bool
	workspace string
	model     string
	noSandbox bool
	network   bool
	hosts     []string

	onReload func(name string, err error) // optional, for watch
}

// addPlugins adds the flags that choose plugins.
func (f *hostFlags) addPlugins(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.plugins, "plugin", nil, "load the plugin in `DIR`, granting what its manifest asks (repeatable)")
	cmd.Flags().BoolVar(&f.build, "build", false, "first build those plugins from source")
	_ = cmd.MarkFlagDirname("plugin")
}

// add adds all of the flags, for commands that run actions.
func (f *hostFlags) add(cmd *cobra.Command) {
	f.addPlugins(cmd)
	cmd.Flags().BoolVar(&f.watch, "watch", false, "reload those plugins when they change; with --build, when their source does")
	cmd.Flags().StringVar(&f.workspace, "workspace", "", "the `DIR` in which actions run (default: the session's, or here)")
	cmd.Flags().StringVar(&f.model, "model", "", "the model, as `PROVIDER/NAME`")
	cmd.Flags().BoolVar(&f.noSandbox, "no-sandbox", false, "run commands with all of your own rights")
	cmd.Flags().BoolVar(&f.network, "network", false, "open all of the network to commands and the browser")
	cmd.Flags().StringArrayVar(&f.hosts, "allow-host", nil, "open `HOST` to them, such as pypi.org, *.example.com or localhost:5432 (repeatable)")
	_ = cmd.MarkFlagDirname("workspace")
}

// openHost opens a host as the flags and settings say. adjust, if given, may
// change its configuration first.
func (a *app) openHost(ctx context.Context, f *hostFlags, adjust func(*ohfw.Config)) (*ohfw.Host, error) {
	overrides := map[string]any{"llm.model": f.model, "core.workspace_base": f.workspace}
	if f.noSandbox {
		overrides["sandbox.enabled"] = false
	}
	if f.network {
		overrides["sandbox.network"] = true
	}
	settings, err := a.settings(overrides)
	if err != nil {
		return nil, err
	}
	for _, host := range f.hosts {
		if err := hosts.Check(host); err != nil {
			return nil, usagef("--allow-host %q %v", host, err)
		}
		if settings.Sandbox.Network == false {
			return nil, usagef(`--allow-host cannot open a host while [sandbox] network is false; set it to "ask"`)
		}
		settings.Sandbox.Hosts = append(settings.Sandbox.Hosts, host)
	}
	if (f.build || f.watch) && len(f.plugins) == 0 {
		return nil, usagef("--build and --watch need a --plugin DIR")
	}
	for _, dir := range f.plugins {
		if f.build {
			a.log.Info("building", "plugin", dir)
			if err := buildEntry(ctx, settings, dir); err != nil {
				return nil, err
			}
		}
	}
	cfg := ohfw.Config{Settings: &settings, PluginDirs: f.plugins, Provider: provider.Open, Logger: a.log}
	if adjust != nil {
		adjust(&cfg)
	}
	if err := a.instrument(ctx, &cfg); err != nil {
		a.log.Warn("telemetry is off: " + plain.Text(err.Error()))
	}
	host, err := ohfw.Open(ctx, cfg)
	if errors.Is(err, llm.ErrConfig) {
		return nil, usagef("%w", err)
	}
	if err == nil && f.watch {
		if err = host.Plugins().Watch(ctx, plugins.WatchConfig{Build: f.build, OnReload: f.onReload}); err != nil {
			return nil, errors.Join(err, host.Close(ctx))
		}
	}
	return host, err
}

// buildEntry builds a folder's plugin, whose new entry is no command's work.
func buildEntry(ctx context.Context, settings config.Settings, dir string) error {
	if err := buildPlugin(ctx, settings, dir); err != nil {
		return err
	}
	manifest, err := plugins.ReadManifest(dir)
	if err != nil {
		return err
	}
	entry, err := filepath.Abs(filepath.Join(dir, manifest.Entry))
	if err != nil {
		return err
	}
	_ = pin.Forget(settings.Home, entry) // A pin that stays refuses the entry, and says why.
	return nil
}

// instrument turns telemetry on if the OTEL_* variables ask for it. What is left
// is sent when the command has ended, for at most shutdown_timeout.
func (a *app) instrument(ctx context.Context, cfg *ohfw.Config) error {
	exporter, err := telemetry.FromEnvironment(ctx, a.log)
	if exporter == nil {
		return err
	}
	stop, err := telemetry.Instrument(cfg, exporter.Config)
	cobra.OnFinalize(func() {
		if stop != nil {
			stop()
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cfg.Settings.EventStream.ShutdownTimeout)
		defer cancel()
		exporter.Shutdown(ctx)
	})
	return err
}

// usableWorkspace returns the real path of dir, or else of a new session's workspace,
// or why commands and file actions would be denied there.
func usableWorkspace(host *ohfw.Host, dir string) (string, error) {
	dir, err := filepath.Abs(cmp.Or(dir, host.Settings().Core.WorkspaceBase))
	if err != nil {
		return "", err
	}
	return host.Sandbox().Check(dir)
}

// withoutModel adjusts a host that may never need its model, so that bad model
// settings are an error only if it does.
func withoutModel(cfg *ohfw.Config) {
	cfg.Provider = func(settings llm.Config) (llm.Model, error) {
		model, err := provider.Open(settings)
		if err != nil {
			model = llm.Func(func(context.Context, *llm.Request) (*llm.Reply, error) { return nil, err })
		}
		return model, nil
	}
}

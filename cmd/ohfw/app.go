package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"text/tabwriter"

	"github.com/lmittmann/tint"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/provider"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/telemetry"
)

// app is what all commands share.
type app struct {
	configFile string
	json       bool
	parsed     bool // the command line was understood

	log     *slog.Logger // set by settings
	stderr  logWriter
	secrets stream.Secrets
}

// logWriter writes to stderr, or to the console that has the terminal.
type logWriter struct{ console atomic.Pointer[console] }

func (w *logWriter) Write(p []byte) (int, error) {
	if c := w.console.Load(); c != nil {
		return c.Write(p)
	}
	return os.Stderr.Write(p)
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func wantsColour(f *os.File) bool {
	return isTerminal(f) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// settings loads the settings under the given flags, starts the log and reports warnings.
func (a *app) settings(flags map[string]any) (config.Settings, error) {
	settings, warnings, err := config.Load(config.Options{File: a.configFile, Overrides: flags})
	a.secrets.Add(settings.Credentials()...)
	options := &tint.Options{TimeFormat: "15:04:05", NoColor: !wantsColour(os.Stderr)}
	if settings.Core.Debug {
		options.Level = slog.LevelDebug
	}
	a.log = slog.New(tint.NewTextHandler(&a.stderr, options))
	for _, warning := range warnings {
		a.log.Warn(plain.Text(warning))
	}
	return settings, err
}

// withStore runs a command that only reads or writes sessions.
func (a *app) withStore(ctx context.Context, use func(stream.Store) error) error {
	settings, err := a.settings(nil)
	if err != nil {
		return err
	}
	store, err := ohfw.OpenStore(ctx, settings, a.log)
	if err != nil {
		return err
	}
	if err = use(store); errors.Is(err, stream.ErrNotFound) {
		err = fmt.Errorf("%w; 'ohfw sessions' lists them", err)
	}
	return errors.Join(err, store.Close())
}

// hostFlags are the flags of commands that open a host.
type hostFlags struct {
	plugins   []string
	build     bool
	watch     bool
	workspace string
	model     string
	noSandbox bool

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
	_ = cmd.MarkFlagDirname("workspace")
}

// openHost opens a host as the flags and settings say. adjust, if given, may
// change its configuration first.
func (a *app) openHost(ctx context.Context, f *hostFlags, adjust func(*ohfw.Config)) (*ohfw.Host, error) {
	overrides := map[string]any{"llm.model": f.model, "core.workspace_base": f.workspace}
	if f.noSandbox {
		overrides["sandbox.enabled"] = false
	}
	settings, err := a.settings(overrides)
	if err != nil {
		return nil, err
	}
	if (f.build || f.watch) && len(f.plugins) == 0 {
		return nil, usagef("--build and --watch need a --plugin DIR")
	}
	for _, dir := range f.plugins {
		if f.build {
			a.log.Info("building", "plugin", dir)
			if err := plugins.Build(ctx, dir); err != nil {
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

// completeSessions completes a session's id.
func (a *app) completeSessions(cmd *cobra.Command, args []string, prefix string) (ids []cobra.Completion, _ cobra.ShellCompDirective) {
	_ = a.withStore(cmd.Context(), func(store stream.Store) error {
		sessions, err := store.Sessions(cmd.Context())
		for _, s := range sessions {
			if strings.HasPrefix(s.ID, prefix) && len(args) == 0 {
				ids = append(ids, s.ID)
			}
		}
		return err
	})
	return ids, cobra.ShellCompDirectiveNoFileComp
}

// printJSON prints each value on a line of its own.
func printJSON[T any](values ...T) error {
	enc := json.NewEncoder(os.Stdout)
	enc.SetEscapeHTML(false)
	for _, v := range values {
		if err := enc.Encode(v); err != nil {
			return err
		}
	}
	return nil
}

// printTable prints aligned rows, the first being the heading. Cells stay text.
func printTable(rows [][]string) error {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = plain.Line(cell, 200)
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	return w.Flush()
}

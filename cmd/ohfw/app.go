package main

import (
	"cmp"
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
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/stream"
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

// withSandbox runs a job that needs the sandbox of the settings, but no host.
func withSandbox(settings config.Settings, use func(*sandbox.Sandbox) error) error {
	box, err := ohfw.OpenSandbox(settings)
	if err != nil {
		return err
	}
	return errors.Join(use(box), box.Close())
}

// trustOf returns the judge of programs for the workspace that a run would have.
func trustOf(settings config.Settings) (trust sandbox.Trust, err error) {
	err = withSandbox(settings, func(box *sandbox.Sandbox) error {
		trust = box.Trust(cmp.Or(settings.Core.WorkspaceBase, "."))
		return nil
	})
	return trust, err
}

// build compiles the plugin in a folder.
func (a *app) build(ctx context.Context, dir string) error {
	settings, err := a.settings(nil)
	if err != nil {
		return err
	}
	return buildPlugin(ctx, settings, dir)
}

func buildPlugin(ctx context.Context, settings config.Settings, dir string) error {
	return withSandbox(settings, func(box *sandbox.Sandbox) error { return plugins.BuildBeside(ctx, dir, box) })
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

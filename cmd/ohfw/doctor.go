package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/internal/plain"
)

// The states of a diagnosis.
const (
	healthy = "ok"
	noted   = "note"
	faulty  = "fail"
)

// diagnosis is the outcome of one of doctor's checks.
type diagnosis struct {
	Check       string   `json:"check"`
	Status      string   `json:"status"`
	Detail      string   `json:"detail"`
	Remedy      string   `json:"remedy,omitempty"`
	Enforced    []string `json:"enforced,omitempty"`
	NotEnforced []string `json:"not_enforced,omitempty"`
}

func healthyf(format string, args ...any) diagnosis {
	return diagnosis{Status: healthy, Detail: fmt.Sprintf(format, args...)}
}

func remark(detail, remedy string) diagnosis {
	return diagnosis{Status: noted, Detail: detail, Remedy: remedy}
}

func faultOf(err error, remedy string) diagnosis {
	return diagnosis{Status: faulty, Detail: err.Error(), Remedy: remedy}
}

// explained is faultOf for an error that ends with its own remedy, after a
// semicolon. The given remedy is for one that does not.
func explained(err error, remedy string) diagnosis {
	d := faultOf(err, remedy)
	if at := strings.LastIndex(d.Detail, "; "); at > 0 && !strings.Contains(d.Detail, "\n") {
		d.Detail, d.Remedy = d.Detail[:at], d.Detail[at+2:]
	}
	return d
}

type doctor struct {
	*app
	hostFlags
	limit time.Duration

	config   config.Settings
	loaded   bool // config is the user's, not the default
	counts   map[string]int
	printErr error
}

func (a *app) doctorCommand() *cobra.Command {
	d := &doctor{app: a, counts: map[string]int{}}
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the settings, store, sandbox, plugins, programs and model",
		Long: `Check the set-up by trying each part, and say how to mend what fails.
The model gets one short request, which asks for a tool call. The exit code is 1 if a check fails; notes do not count.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return d.examine(cmd.Context()) },
	}
	cmd.Flags().StringArrayVar(&d.plugins, "plugin", nil, "also check the plugin in `DIR`, granting what its manifest asks (repeatable)")
	cmd.Flags().StringVar(&d.workspace, "workspace", "", "the `DIR` to check as the workspace (default: here)")
	cmd.Flags().StringVar(&d.model, "model", "", "the model to check, as `PROVIDER/NAME`")
	cmd.Flags().DurationVar(&d.limit, "timeout", time.Minute, "the longest `TIME` that one check may take")
	_ = cmd.MarkFlagDirname("plugin")
	_ = cmd.MarkFlagDirname("workspace")
	return cmd
}

func (d *doctor) examine(ctx context.Context) error {
	if d.limit <= 0 {
		return usagef("--timeout must be positive, such as 30s")
	}
	d.log = slog.New(slog.DiscardHandler) // Whatever matters is in a diagnosis.
	proxies := d.readProxies()
	d.checkSettings(ctx)
	if d.loaded {
		d.check(ctx, "home", func(context.Context) diagnosis { return checkHome(d.config.Home) })
		d.check(ctx, "store", d.checkStore)
	}
	d.checkHost(ctx)
	for _, proxy := range proxies {
		d.report(proxy.Check, proxy)
	}
	if d.loaded {
		d.checkModels(ctx, proxies)
	}
	if err := cmp.Or(ctx.Err(), d.printErr); err != nil {
		return err
	}
	if !d.json {
		fmt.Printf("\n%s, %s.\n", count(d.counts[faulty], "failure"), count(d.counts[noted], "note"))
	}
	if d.counts[faulty] > 0 {
		return exitf(exitFailed, "")
	}
	return nil
}

// bounded returns what work does, or an error if that takes longer than limit.
// Work that is stuck in a system call is left behind.
func bounded[T any](ctx context.Context, limit time.Duration, work func(context.Context) T) (result T, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the check did not end in %v", limit))
	defer cancel()
	if ctx.Err() != nil {
		return result, context.Cause(ctx)
	}
	done := make(chan T, 1)
	go func() { done <- work(ctx) }()
	select {
	case result = <-done:
	case <-ctx.Done():
		select { // Let it clean up.
		case <-done:
		case <-time.After(time.Second):
		}
	}
	return result, context.Cause(ctx)
}

const slowRemedy = "see whether it hangs when used alone; on a slow machine, raise --timeout"

func (d *doctor) check(ctx context.Context, name string, work func(context.Context) diagnosis) {
	found, err := bounded(ctx, d.limit, work)
	if err != nil {
		found = faultOf(err, slowRemedy)
	}
	if ctx.Err() == nil {
		d.report(name, found)
	}
}

func (d *doctor) report(name string, found diagnosis) {
	d.counts[found.Status]++
	found.Check, found.Detail, found.Remedy = d.secrets.Hide(name), d.secrets.Hide(found.Detail), d.secrets.Hide(found.Remedy)
	if d.json {
		d.printErr = errors.Join(d.printErr, printJSON(found))
		return
	}
	const indent = "\n      "
	status := found.Status
	if status == faulty {
		status = "FAIL"
	}
	text := fmt.Sprintf("%-5s %s: %s", status, plain.Line(found.Check, 200), strings.ReplaceAll(plain.Text(strings.TrimSpace(found.Detail)), "\n", indent))
	for _, claim := range found.Enforced {
		text += indent + "enforced: " + plain.Line(claim, 500)
	}
	for _, claim := range found.NotEnforced {
		text += indent + "not enforced: " + plain.Line(claim, 500)
	}
	if found.Remedy != "" {
		text += indent + "remedy: " + plain.Line(found.Remedy, 1000)
	}
	_, err := fmt.Fprintln(os.Stdout, text)
	d.printErr = errors.Join(d.printErr, err)
}

func (d *doctor) checkSettings(ctx context.Context) {
	type outcome struct {
		settings config.Settings
		warnings []string
		err      error
	}
	got, err := bounded(ctx, d.limit, func(context.Context) (o outcome) {
		o.settings, o.warnings, o.err = config.Load(config.Options{
			File: d.configFile, Overrides: map[string]any{"llm.model": d.model, "core.workspace_base": d.workspace},
		})
		return o
	})
	d.secrets.Add(got.settings.Credentials()...)
	if err = cmp.Or(err, got.err); err != nil {
		d.config = config.Default()
		d.config.Core.WorkspaceBase = d.workspace
		d.report("settings", explained(err, "correct or remove that setting; docs/settings.md lists them all"))
		d.report("settings", remark("the home, store, installed plugins and model are not checked, and the rest is checked with default settings",
			"correct the settings, and run ohfw doctor again"))
	} else {
		d.config, d.loaded = got.settings, true
		d.report("settings", healthyf("%s", cmp.Or(d.config.File, "no settings file; using the defaults and the environment")))
	}
	for _, warning := range got.warnings {
		d.report("settings", remark(warning, ""))
	}
}

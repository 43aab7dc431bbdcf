// Command ohfw runs agents and scripts, and inspects their sessions.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/internal/textfile"
)

// Exit codes.
const (
	exitFailed      = 1
	exitUsage       = 2 // also bad settings, manifests and scripts
	exitLimit       = 3
	exitStuck       = 4
	exitApproval    = 5
	exitInterrupted = 130
)

// version is set by the release build.
var version = ""

func main() { os.Exit(execute(os.Args[1:])) }

func execute(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.

	a := &app{}
	root := &cobra.Command{
		Use:              "ohfw",
		Short:            "Run agents and plugins on one durable event stream",
		Version:          buildVersion(),
		SilenceErrors:    true,
		SilenceUsage:     true,
		PersistentPreRun: func(*cobra.Command, []string) { a.parsed = true },
	}
	root.PersistentFlags().StringVar(&a.configFile, "config", "", "settings `FILE` (default $OHFW_HOME/config.toml)")
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print only JSON on stdout")
	root.AddCommand(
		a.runCommand(),
		a.eventsCommand(),
		a.sessionsCommand(),
		a.actionsCommand(),
		a.modelsCommand(),
		a.serveCommand(),
		a.checkCommand(),
		a.doctorCommand(),
		a.importCommand(),
		a.exportCommand(),
		a.replayCommand(),
		a.forkCommand(),
		a.pluginCommand(),
		a.mcpCommand(),
	)
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if !a.parsed {
		err = usagef("%w\nSee '%s --help'.", err, cmd.CommandPath())
	}
	code := exitCode(err)
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return exitInterrupted
	}
	if err.Error() != "" {
		fmt.Fprintln(os.Stderr, "ohfw:", plain.Text(a.secrets.Hide(err.Error())))
	}
	return code
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}

// exitError ends the program with a code. An empty message prints nothing.
type exitError struct {
	code int
	error
}

func (e *exitError) Unwrap() error { return e.error }

func exitf(code int, format string, args ...any) error {
	return &exitError{code, fmt.Errorf(format, args...)}
}

func usagef(format string, args ...any) error { return exitf(exitUsage, format, args...) }

func exitCode(err error) int {
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit.code
	}
	if errors.Is(err, ohfw.ErrUnguarded) || is[*config.Error](err) || is[*textfile.Error](err) {
		return exitUsage
	}
	return exitFailed
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

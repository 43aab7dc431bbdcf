package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"mvdan.cc/sh/v3/syntax"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/stream"
)

// run is one invocation of the run command.
type run struct {
	*app
	hostFlags
	id              string
	scriptFile      string
	approve, reject bool
	safeguards      safeguardsFlag

	task    string
	late    *pipedText // stdin, if it was silent at the start and has not been sent since
	script  script
	host    *ohfw.Host
	session *ohfw.Session
	display *display
	console *console // while an agent runs on a terminal

	conversation bool // it lasts until the user leaves
}

func (a *app) runCommand() *cobra.Command {
	r := &run{app: a}
	cmd := &cobra.Command{
		Use:   "run [TASK] [-]",
		Short: "Run an agent on a task, or play a script of actions",
		Long: `Run an agent on a task. With no task, on a terminal, hold a conversation.
Text on stdin is added to the task. A last "-" waits for it, however late it begins.
With --script, play actions from JSON Lines instead, which needs no model.`,
		Example: `  ohfw run --model anthropic/claude-sonnet-5-6 "make the failing test pass"
  git diff | ohfw run "review this change"
  echo '{"action":"run","args":{"command":"ls"}}' | ohfw run --script -
  ohfw run --session ID --approve`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := r.readInput(cmd.Context(), args); err != nil {
				return err
			}
			return r.execute(cmd.Context())
		},
	}
	r.add(cmd)
	cmd.Flags().StringVar(&r.id, "session", "", "resume the session `ID`, or start it")
	cmd.Flags().StringVar(&r.scriptFile, "script", "", "play the actions in `FILE`; - is stdin")
	cmd.Flags().BoolVar(&r.approve, "approve", false, "approve the action that the session waits on, and go on")
	cmd.Flags().BoolVar(&r.reject, "reject", false, "reject that action, and go on")
	r.safeguards.add(cmd)
	_ = cmd.RegisterFlagCompletionFunc("session", a.completeSessions)
	return cmd
}

// readInput checks the command line, and reads the task or the script.
func (r *run) readInput(ctx context.Context, args []string) (err error) {
	switch decides := r.approve || r.reject; {
	case r.approve && r.reject:
		return usagef("give --approve or --reject, not both")
	case decides && r.id == "":
		return usagef("--approve and --reject need --session ID")
	case r.safeguards.drop && r.id == "":
		return usagef("--drop-safeguards needs --session ID")
	case r.id != "" && stream.CheckName(r.id) != nil:
		return usagef("--session: %w", stream.CheckName(r.id))
	case len(args) > 0 && r.scriptFile != "":
		return usagef("give a task or --script, not both")
	}
	if info, err := os.Stat(r.workspace); r.workspace != "" && (err != nil || !info.IsDir()) {
		return usagef("--workspace: %s is not a folder", r.workspace)
	}
	if r.scriptFile != "" {
		r.script, err = openScript(r.scriptFile)
		return err
	}
	if err := r.readTask(ctx, args); err != nil {
		return err
	}
	if r.task == "" && r.id == "" && !r.interactive() {
		return usagef(`give a task, as in: ohfw run "make the failing test pass"; or "-", to wait for one on stdin; or play actions with --script FILE`)
	}
	return nil
}

// interactive reports whether there is a user to ask.
func (r *run) interactive() bool {
	return !r.json && r.scriptFile != "-" && isTerminal(os.Stdin) && isTerminal(os.Stdout)
}

func (r *run) execute(ctx context.Context) (err error) {
	// A write to a closed stdout must fail, not kill. Children would inherit an ignored
	// signal, and the signal itself says nothing, as any pipe or socket raises it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, interrupt := context.WithCancel(ctx)
	defer interrupt()
	if r.host, err = r.openHost(ctx, &r.hostFlags, r.adjust); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.host.Close(context.Background())) }()
	if err := r.check(ctx); err != nil {
		return err
	}
	if r.session, err = r.host.Session(ctx, ohfw.SessionConfig{ID: r.id, Workspace: r.workspace}); err != nil {
		return err
	}
	if r.display, err = show(r.session, r.printer(ctx), interrupt); err == nil {
		err = r.drive(ctx)
	}
	if ctx.Err() != nil || errors.Is(err, errInterrupted) {
		_ = r.session.Interrupt() // Close reports a log that cannot be written.
		err = exitf(exitInterrupted, "interrupted%s", r.again(""))
	}
	r.display.catchUp()
	if r.console != nil {
		r.console.close()
	}
	if closeErr := r.session.Close(context.Background()); closeErr != nil && !errors.Is(err, closeErr) {
		err = errors.Join(err, closeErr)
	}
	r.sayUnsent()
	r.sayWhere()
	return errors.Join(err, r.display.err())
}

// adjust says whether there is a user to ask, and lets a run that may not need a model go without one.
func (r *run) adjust(cfg *ohfw.Config) {
	cfg.Attended = r.interactive()
	if r.script == nil && r.task != "" {
		return
	}
	withoutModel(cfg)
	if events := &cfg.Settings.EventStream; r.script != nil && cfg.Settings.LLM.Model == "" {
		events.Subscribers = slices.DeleteFunc(slices.Clone(events.Subscribers), func(name string) bool { return name == config.SubscriberAgent })
	}
}

// check refuses, before a session is made, a run that could do nothing.
func (r *run) check(ctx context.Context) error {
	settings := r.host.Settings()
	if r.script != nil {
		return nil
	}
	if r.task == "" && r.id != "" {
		switch _, err := r.host.Store().Len(ctx, r.id); {
		case err == nil && settings.LLM.Model != "":
			return r.checkWorkspace(ctx)
		case !errors.Is(err, stream.ErrNotFound):
			return err
		case r.approve || r.reject || !r.interactive():
			return usagef("%w; give a task to start it", err)
		}
	}
	if !settings.EventStream.Has(config.SubscriberAgent) {
		return usagef(`no agent would take the task; add "agent_controller" to [event_stream] subscribers`)
	}
	if settings.LLM.Model == "" {
		return errNoModel
	}
	return r.checkWorkspace(ctx)
}

// checkWorkspace refuses a workspace in which the agent's commands and edits would be denied.
func (r *run) checkWorkspace(ctx context.Context) error {
	dir, tools := r.workspace, r.host.Settings().Agent
	if dir == "" && r.id != "" {
		dir, _ = stream.Workspace(ctx, r.host.Store(), r.id) // Opening the session reports a fault.
	}
	if _, err := usableWorkspace(r.host, dir); err != nil && (tools.EnableCmd || tools.EnableEditor) {
		return usagef("%w", err)
	}
	return nil
}

var errNoModel = usagef("no model is chosen; pass --model PROVIDER/NAME, or set LLM_MODEL or [llm] model (--script needs none)")

func (r *run) printer(ctx context.Context) printer {
	switch {
	case r.json:
		return newJSONLines()
	case r.script != nil:
		return newTimeline(ctx, r.host.Store(), r.session.ID())
	}
	if !r.interactive() {
		return newTranscript(os.Stdout, nil, r.leftOpen(ctx))
	}
	r.console = openConsole()
	if isTerminal(os.Stderr) {
		r.stderr.console.Store(r.console)
	}
	return newTranscript(r.console, r.console, r.leftOpen(ctx))
}

// leftOpen returns the actions of earlier runs that this one answers.
func (r *run) leftOpen(ctx context.Context) (actions []core.Event) {
	log := r.session.Stream()
	ids := log.Unanswered()
	for e, err := range log.Read(ctx, log.Resumed()) {
		if err != nil {
			break // The display reads the same events, and reports it.
		}
		if e.Action == "" && e.Cause.Valid {
			ids = append(ids, e.Cause.ID)
		}
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		if e, err := stream.EventAt(ctx, log.Store(), log.Session(), id); err == nil && id < log.Resumed() {
			actions = append(actions, e)
		}
	}
	return actions
}

// drive feeds the session until it is done, and returns how that went.
func (r *run) drive(ctx context.Context) error {
	hasTask := r.session.Status().State != core.StateLoading
	if hasTask && r.script == nil && r.host.Settings().LLM.Model == "" {
		return errNoModel
	}
	if err := r.safeguards.settle(r.session); err != nil {
		return err
	}
	if r.approve || r.reject {
		held := r.session.Held()
		if len(held) == 0 {
			return usagef("no action of session %s awaits approval", r.id)
		}
		if r.task != "" { // The agent reads it before it goes on.
			if _, err := r.session.Send(r.task); err != nil {
				return err
			}
			r.task = ""
		}
		if err := r.session.Decide(held[0].Action, r.approve, ""); err != nil {
			return err
		}
	}
	if r.console != nil {
		return r.converse(ctx)
	}
	if r.script != nil || r.task != "" {
		if _, err := r.rest(ctx); exitCode(err) == exitApproval && r.task != "" { // What was left open comes first.
			return fmt.Errorf("%w\nThe new task was not sent; add it to that command", err)
		} else if err != nil {
			return err
		}
	}
	var err error
	switch {
	case r.script != nil:
		return r.play(ctx)
	case r.task != "":
		_, err = r.session.Send(r.task)
	case !r.approve && !r.reject && len(r.session.Held()) == 0 && hasTask:
		err = r.session.Resume()
	}
	if err == nil && r.late != nil {
		err = r.sendLate(ctx)
	}
	if err != nil {
		return err
	}
	status, err := r.rest(ctx)
	if err != nil {
		return err
	}
	return r.outcome(status)
}

// rest waits until the session is at rest with no action held.
func (r *run) rest(ctx context.Context) (agent.Status, error) {
	for {
		status, err := r.session.Wait(ctx)
		if err != nil || len(r.session.Held()) == 0 {
			return status, err
		}
		if err := r.seekApproval(ctx); err != nil {
			return status, err
		}
	}
}

// outcome returns the error for an agent at rest, if it did not do its task.
func (r *run) outcome(status agent.Status) error {
	again := r.again("")
	switch status.Cause {
	case "", agent.CauseFinished, agent.CauseReplied:
		return nil
	case agent.CauseRejected:
		return errors.New("the agent declined the task")
	case agent.CauseLimit:
		return exitf(exitLimit, "%s%s", status.Reason, again)
	case agent.CauseStuck:
		return exitf(exitStuck, "%s%s", status.Reason, r.again(` "ADVICE"`))
	case agent.CausePaused, agent.CauseStopped, agent.CauseInterrupted:
		return exitf(exitInterrupted, "the agent is %s%s", status.State, again)
	}
	if status.ErrorID == llm.ErrConfig {
		return usagef("%s", status.Reason)
	}
	return fmt.Errorf("%s%s", status.Reason, again)
}

// again returns a line with the command that resumes the session as it ran, if it is kept.
func (r *run) again(more string) string {
	if r.host.Settings().Core.FileStore == config.StoreMemory {
		return ""
	}
	command := "\nGo on with: ohfw run"
	add := func(flag, value string) {
		if quoted, err := syntax.Quote(value, syntax.LangBash); value != "" && err == nil {
			command += " " + flag + " " + quoted
		}
	}
	add("--config", r.configFile)
	add("--model", r.model)
	for _, dir := range r.plugins {
		add("--plugin", dir)
	}
	for _, host := range r.hosts {
		add("--allow-host", host)
	}
	if r.network {
		command += " --network"
	}
	if r.noSandbox {
		command += " --no-sandbox"
	}
	return command + " --session " + r.session.ID() + more
}

// sayWhere tells the user where the log is, unless it is gone with the process.
func (r *run) sayWhere() {
	where := ""
	if files, ok := r.host.Store().(*stream.FileStore); ok {
		where = "; log: " + files.Path(r.session.ID())
	} else if r.host.Settings().Core.FileStore == config.StoreMemory {
		where = "; the log was in memory only"
	}
	out := os.Stdout
	if r.json {
		out = os.Stderr
	}
	_, _ = fmt.Fprintf(out, "\n%s\n", joinLines(usage(r.session.Status().Totals), "Session "+r.session.ID()+where))
}

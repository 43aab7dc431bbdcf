package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/trajectory"
)

// replay is one invocation of the replay command.
type replay struct {
	*app
	hostFlags
	ignore  []string
	network bool

	approved atomic.Value // the core.Object that the user approved for the current action
}

func (a *app) replayCommand() *cobra.Command {
	r := &replay{app: a}
	cmd := &cobra.Command{
		Use:   "replay ID",
		Short: "Run a session's actions again, and show what differs",
		Long: `Run a session's actions again, with no model, in a scratch copy of its workspace, and show a diff
at each observation that differs. The exit code is 1 if any does. With --plugin, this is a regression test.
Actions that were rejected, denied or never approved are not run. Without --network, commands, the browser
and plugins have no network, and no MCP server is used, so that a recorded push or POST is not repeated.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeSessions,
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg := trajectory.ReplayConfig{Session: args[0]}
			if err := stream.CheckName(cfg.Session); err != nil {
				return usagef("%w", err)
			}
			if r.noSandbox && !r.network {
				return usagef("only the sandbox keeps commands off the network; with --no-sandbox, pass --network too to accept that a recorded push or POST is repeated")
			}
			for _, text := range r.ignore {
				pattern, err := regexp.Compile(text)
				if err != nil {
					return usagef("--ignore: %w", err)
				}
				cfg.Ignore = append(cfg.Ignore, pattern)
			}
			return r.execute(cmd.Context(), cfg)
		},
	}
	r.addPlugins(cmd)
	cmd.Flags().StringVar(&r.workspace, "workspace", "", "the `DIR` to copy, best as it was when the session began (default: the session's)")
	cmd.Flags().StringArrayVar(&r.ignore, "ignore", nil, "do not compare text that matches `REGEXP` (repeatable)")
	cmd.Flags().BoolVar(&r.network, "network", false, "use the real network and MCP servers, which repeats what the actions did there")
	cmd.Flags().BoolVar(&r.noSandbox, "no-sandbox", false, "run commands with all of your own rights; needs --network")
	_ = cmd.MarkFlagDirname("workspace")
	return cmd
}

// original returns the folder to copy.
func (r *replay) original(ctx context.Context, store stream.Store, session string) (string, error) {
	if _, err := store.Len(ctx, session); err != nil {
		return "", err
	}
	if err := stream.CheckWhole(ctx, store, session); err != nil {
		return "", err
	}
	stored, err := stream.Workspace(ctx, store, session)
	if err != nil {
		return "", err
	}
	dir := cmp.Or(r.workspace, stored)
	if dir == "" {
		return "", usagef("session %q has no workspace here; name the folder to copy with --workspace DIR, which may be empty", session)
	}
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return "", usagef("the workspace %s is not a folder; name one to copy with --workspace DIR", dir)
	}
	return dir, nil
}

func (r *replay) execute(ctx context.Context, cfg trajectory.ReplayConfig) (err error) {
	logs, err := os.MkdirTemp("", "ohfw-replay-log-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(logs)) }()
	host, err := r.openHost(ctx, &r.hostFlags, func(c *ohfw.Config) { r.adjust(c, logs) })
	if err != nil {
		return err
	}
	var scratch *trajectory.Scratch
	defer func() {
		if err = errors.Join(err, host.Close(context.Background())); scratch != nil {
			err = errors.Join(err, scratch.Close())
		}
	}()
	if cfg.Store, err = ohfw.OpenStore(ctx, host.Settings(), r.log); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cfg.Store.Close()) }()
	original, err := r.original(ctx, cfg.Store, cfg.Session)
	if err != nil {
		return err
	}
	if !host.Sandbox().Confines() && !r.noSandbox {
		return usagef("this machine has no sandbox, so a command could change files outside the copy or use the network; pass --no-sandbox and --network to accept that")
	}
	if original, err = host.Sandbox().Check(original); err != nil {
		return usagef("%w", err)
	}
	if scratch, err = trajectory.NewScratch(ctx, original); err != nil {
		return err
	}
	session, err := host.Session(ctx, ohfw.SessionConfig{ID: cfg.Session, Workspace: scratch.Dir})
	if err != nil {
		return err
	}
	for _, plugin := range host.Plugins().Plugins() {
		for _, guard := range plugin.Guards {
			// A verdict names an untrusted plugin's guard with that plugin.
			cfg.Guards = append(cfg.Guards, cmp.Or(guard.Name, plugin.Name), plugin.Name+"/"+guard.Name)
		}
	}
	cfg.Workspace = scratch.Dir
	cfg.Restart = func(ctx context.Context, plugin string) { host.Plugins().Restart(ctx, session.ID(), plugin) }
	cfg.Skip = func(action core.Event) string {
		if action.Action == core.KindCallToolMCP && !r.network {
			return "an MCP server could act outside the copy; --network allows it"
		}
		return ""
	}
	cfg.Do = func(ctx context.Context, action core.Event, approved core.Object) (core.Event, error) {
		r.approved.Store(approved)
		answer, err := session.DoEvent(ctx, action)
		if answer.Err() != nil {
			err = nil
		}
		return answer, err
	}
	return r.show(ctx, cfg)
}

// adjust makes a host with no agent, which can write only to the copy, and without
// --network reaches nothing else.
func (r *replay) adjust(c *ohfw.Config, logs string) {
	withoutModel(c)
	s := c.Settings
	c.Store = stream.NewFileStore(logs, r.log)
	s.Core.Sync, s.Core.SaveTrajectoryPath = false, ""
	s.Sandbox.Enabled, s.Sandbox.Read, s.Sandbox.Write = !r.noSandbox, slices.Concat(s.Sandbox.Read, s.Sandbox.Write), nil
	s.Sandbox.Network, s.Agent.EnableMCP = s.Sandbox.Network != false && r.network, s.Agent.EnableMCP && r.network
	s.Sandbox.UnixSockets = s.Sandbox.UnixSockets && r.network
	s.EventStream.Subscribers = slices.DeleteFunc(slices.Clone(s.EventStream.Subscribers), func(name string) bool { return name == config.SubscriberAgent })
	c.Approve = func(_ context.Context, request ohfw.Approval) bool {
		if r.approved.Load() == request.Args {
			return true
		}
		r.log.Warn("rejected an action that now needs approval, and had none in the recording", "guard", plain.Line(request.Guard, 200), "reason", plain.Line(request.Reason, 200))
		return false
	}
}

// replayed is a step as --json prints it.
type replayed struct {
	Action  int64  `json:"action"`
	Kind    string `json:"kind"`
	Outcome string `json:"outcome"`
	Reason  string `json:"reason,omitempty"`
	Diff    string `json:"diff,omitempty"`
}

func (r *replay) show(ctx context.Context, cfg trajectory.ReplayConfig) error {
	totals := map[string]int{}
	for step, err := range trajectory.Replay(ctx, cfg) {
		if err != nil {
			return err
		}
		row := replayed{Action: step.Action.ID, Kind: step.Action.Action, Outcome: "same", Reason: step.Skipped, Diff: step.Diff}
		detail := firstLine(describe(step.Action), 80)
		if step.Skipped != "" {
			row.Outcome, detail = "skipped", detail+" ("+step.Skipped+")"
		} else if step.Diff != "" {
			row.Outcome = "differs"
		}
		if totals[row.Outcome]++; r.json {
			err = printJSON(row)
		} else {
			_, err = fmt.Printf("%4d  %-7s  %s  %s\n%s", row.Action, row.Outcome, plain.Line(row.Kind, 64), plain.Line(detail, 1000), showDiff(step.Diff))
		}
		if err != nil {
			return err
		}
	}
	if !r.json {
		fmt.Printf("%d same, %d different, %d skipped.\n", totals["same"], totals["differs"], totals["skipped"])
	}
	if totals["differs"] == 0 {
		return nil
	}
	hints := ""
	if r.workspace == "" {
		hints += "; it began with the workspace as it is now, and --workspace DIR starts from other files"
	}
	if !r.network {
		hints += "; it had no network, and --network allows that"
	}
	return exitf(exitFailed, "the replay diverged%s", hints)
}

// replayDiffLines bounds a diff in text. JSON has all of it.
const replayDiffLines = 200

func showDiff(diff string) string {
	if diff == "" {
		return ""
	}
	var out strings.Builder
	for _, line := range excerpt(diff, replayDiffLines) {
		out.WriteString(plain.Line(strings.ReplaceAll(line, "\t", "    "), 2000) + "\n")
	}
	return out.String() + "\n"
}

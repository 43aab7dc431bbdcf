package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/internal/textfile"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/trajectory"
)

// shownFindings bounds the findings in text. JSON has all of them.
const shownFindings = 200

func (a *app) checkCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check ID-or-PATH",
		Short: "Find lost answers, broken ids and loops in a log",
		Long: `Find lost answers, broken ids and loops in a session, or in any file or folder that import reads.
The exit code is 1 if there is a fault. Write ./NAME for a path that is also a session's id.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			out, shown, conversation := bufio.NewWriter(os.Stdout), 0, 1
			var printErr error
			checked, err := a.check(cmd.Context(), args[0], func(f trajectory.Finding) {
				if shown++; a.json {
					printErr = printJSON(f)
				} else if shown <= shownFindings {
					if f.Conversation != conversation {
						conversation = f.Conversation
						_, _ = fmt.Fprintf(out, "In conversation %d:\n\n", conversation)
					}
					_, _ = out.WriteString(describeFinding(f))
				}
			})
			if !a.json && shown > shownFindings {
				_, _ = fmt.Fprintf(out, "%s not shown; --json prints all.\n", count(shown-shownFindings, "more finding"))
			}
			if !a.json && err == nil {
				_, _ = fmt.Fprintln(out, describeChecked(checked))
			}
			switch err = errors.Join(err, printErr, out.Flush()); {
			case is[*textfile.Error](err) && !is[*config.Error](err) && (exists(args[0]) || stream.CheckName(args[0]) == nil):
				return &exitError{exitFailed, err} // Damage is a fault that the check found.
			case err == nil && checked.Faults > 0:
				return exitf(exitFailed, "")
			}
			return err
		},
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// check takes target as a session if there is one of that name, and otherwise as a path.
func (a *app) check(ctx context.Context, target string, report func(trajectory.Finding)) (checked trajectory.Checked, err error) {
	if stream.CheckName(target) == nil {
		err = a.withStore(ctx, func(store stream.Store) (err error) {
			checked, err = trajectory.CheckSession(ctx, store, target, report)
			return err
		})
		if !errors.Is(err, stream.ErrNotFound) || !exists(target) {
			if errors.Is(err, stream.ErrNotFound) {
				err = fmt.Errorf("there is no file %s, and %w", target, err)
			}
			return checked, err
		}
	}
	return trajectory.Check(ctx, target, report)
}

func describeFinding(f trajectory.Finding) string {
	label, where := "note", ""
	if f.Fault {
		label = "fault"
	}
	if f.Place != "" {
		where = "  where:  " + plain.Line(f.Place, 1000) + "\n"
	}
	return fmt.Sprintf("%s: event %d: %s [%s]\n%s  likely: %s\n  to do:  %s\n\n",
		label, f.Event, plain.Line(f.Problem, 400), f.Rule, where, f.Reason, plain.Line(f.Remedy, 400))
}

func describeChecked(c trajectory.Checked) string {
	faults, scope := "No faults", count(c.Events, "event")
	if c.Faults > 0 {
		faults = count(c.Faults, "fault")
	}
	if c.Conversations > 1 {
		scope += " of " + count(c.Conversations, "conversation")
	}
	return faults + " in " + scope + "."
}

// count writes a number with its noun.
func count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

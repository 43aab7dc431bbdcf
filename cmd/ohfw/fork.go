package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/trajectory"
)

func (a *app) forkCommand() *cobra.Command {
	var id string
	var at int64
	cmd := &cobra.Command{
		Use:   "fork ID --at N",
		Short: "Branch a session after one of its events",
		Long: `Make a new session of the events up to and including N, at which no action may be open.
The fork has the same workspace. Its files are not rewound.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeSessions,
		RunE: func(cmd *cobra.Command, args []string) error {
			from := args[0]
			if !cmd.Flags().Changed("at") {
				return usagef("say where to fork with --at N; 'ohfw events %s' shows the ids", from)
			}
			if err := cmp.Or(stream.CheckName(from), stream.CheckName(cmp.Or(id, from))); err != nil {
				return usagef("%w", err)
			}
			return a.withLastingStore(cmd.Context(), func(store stream.Store) error {
				to, err := fork(cmd.Context(), store, from, id, at)
				if errors.Is(err, trajectory.ErrForkPoint) {
					return usagef("%w", err)
				} else if err != nil {
					return err
				}
				const caution = "Files are not rewound: the workspace stays as it is now, and both sessions share it."
				if a.json {
					fmt.Fprintln(os.Stderr, caution)
					return printJSON(map[string]any{"session": to, "from": from, "at": at})
				}
				_, err = fmt.Printf("Forked %s at event %d as %s.\n%s\nGo on with: ohfw run --session %[3]s \"TASK\"\n", from, at, to, caution)
				return err
			})
		},
	}
	cmd.Flags().Int64Var(&at, "at", 0, "the last event `N` to keep")
	cmd.Flags().StringVar(&id, "session", "", "the fork's `ID` (default: ID-fork-1, or the next that is free)")
	return cmd
}

// fork finds a free id if to is empty. What a killed fork has left counts as free.
func fork(ctx context.Context, store stream.Store, from, to string, at int64) (string, error) {
	for n := 1; ; n++ {
		id := cmp.Or(to, fmt.Sprintf("%.110s-fork-%d", from, n))
		if err := trajectory.Fork(ctx, store, from, id, at); to != "" || !errors.Is(err, trajectory.ErrExists) && !errors.Is(err, stream.ErrLocked) {
			return id, err
		}
	}
}

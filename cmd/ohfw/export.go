package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/trajectory"
)

func (a *app) exportCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "export ID",
		Short:             "Print a session as a trajectory that OpenHands reads",
		Example:           "  ohfw export ID > trajectory.json",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeSessions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := stream.CheckName(args[0]); err != nil {
				return usagef("%w", err)
			}
			return a.withStore(cmd.Context(), func(store stream.Store) error {
				if err := stream.CheckWhole(cmd.Context(), store, args[0]); err != nil {
					return err
				}
				return trajectory.Export(cmd.Context(), os.Stdout, store.Read(cmd.Context(), args[0], 0))
			})
		},
	}
}

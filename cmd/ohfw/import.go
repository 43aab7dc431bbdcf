package main

import (
	"context"
	"fmt"
	"os"
	"reflect"

	"github.com/spf13/cobra"

	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/trajectory"
)

func (a *app) importCommand() *cobra.Command {
	var id string
	cmd := &cobra.Command{
		Use:   "import PATH --session ID",
		Short: "Make a session of an OpenHands log or an export",
		Long: `Make a session of an OpenHands trajectory, evaluation file, V0 session folder or V1 conversation,
or of what 'ohfw export' printed ("-" is stdin). Several conversations become ID-1, ID-2 and so on.
The session can be continued, and its old actions never run.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if id == "" {
				return usagef("name the new session with --session ID")
			}
			if err := stream.CheckName(id); err != nil {
				return usagef("--session: %w", err)
			}
			return a.withLastingStore(cmd.Context(), func(store stream.Store) error {
				made, err := trajectory.Import(cmd.Context(), trajectory.ImportConfig{Store: store, Path: args[0], Session: id, Secrets: &a.secrets})
				if err != nil {
					return err
				}
				if a.json {
					return printJSON(made...)
				}
				for _, s := range made {
					fmt.Println(describeImport(s))
				}
				fmt.Fprintf(os.Stderr, "See it with 'ohfw events %[1]s'; go on with 'ohfw run --session %[1]s --workspace DIR \"TASK\"'.\n", made[0].Session)
				return nil
			})
		},
	}
	cmd.Flags().StringVar(&id, "session", "", "the new session's `ID`")
	return cmd
}

// withLastingStore is withStore for a command whose result is a new session.
func (a *app) withLastingStore(ctx context.Context, use func(stream.Store) error) error {
	return a.withStore(ctx, func(store stream.Store) error {
		if reflect.TypeOf(store) == reflect.TypeOf(stream.NewMemoryStore()) {
			return usagef(`[core] file_store is "memory", so the session would be lost at once; set it to "local"`)
		}
		return use(store)
	})
}

func describeImport(s trajectory.Imported) string {
	text := "Imported " + s.Session
	if s.Name != "" {
		text += " (" + plain.Line(s.Name, 100) + ")"
	}
	text += ": " + count(s.Events, "event")
	if s.Paired > 0 {
		text += "; paired " + count(s.Paired, "answer") + " without a cause"
	}
	if s.Interrupted > 0 {
		text += "; closed " + count(s.Interrupted, "open action") + " as interrupted"
	}
	if s.Detached > 0 {
		text += "; kept " + count(s.Detached, "stray observation") + " without a cause"
	}
	return text + "."
}

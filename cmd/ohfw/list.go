package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/stream"
)

func (a *app) sessionsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "sessions",
		Short: "List the sessions, newest first",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withStore(cmd.Context(), func(store stream.Store) error {
				sessions, err := ohfw.Sessions(cmd.Context(), store)
				if err != nil {
					return err
				}
				if a.json {
					return printJSON(sessions...)
				}
				if len(sessions) == 0 {
					fmt.Fprintln(os.Stderr, "No sessions yet; 'ohfw run' starts one.")
					return nil
				}
				rows := [][]string{{"ID", "EVENTS", "UPDATED", "STATE", "TASK"}}
				for _, s := range sessions {
					row := []string{s.ID, strconv.FormatInt(s.Events, 10), "", string(s.State), firstLine(s.Task, 60)}
					if !s.Updated.IsZero() {
						row[2] = s.Updated.Local().Format(time.DateTime)
					}
					if strings.HasSuffix(s.Problem, stream.ErrUnfinished.Error()) {
						row[3], row[4] = "unfinished", stream.ErrUnfinished.Error()
					} else if s.Problem != "" {
						row[3], row[4] = "unreadable", s.Problem
					}
					rows = append(rows, row)
				}
				return printTable(rows)
			})
		},
	}
}

func (a *app) actionsCommand() *cobra.Command {
	var flags hostFlags
	cmd := &cobra.Command{
		Use:   "actions",
		Short: "List each kind of action with its handler",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			host, err := a.openHost(cmd.Context(), &flags, func(cfg *ohfw.Config) {
				withoutModel(cfg)
				cfg.Store = stream.NewMemoryStore()
			})
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, host.Close(context.Background())) }()
			kinds := host.Registry().Kinds()
			if a.json {
				return printJSON(kinds...)
			}
			rows := [][]string{{"KIND", "HANDLER", "ARGUMENTS", "DESCRIPTION"}}
			for _, k := range kinds {
				var schema struct{ Required []string }
				_ = k.Schema.Decode(&schema)
				for name := range k.Schema.Object("properties").All() {
					if !slices.Contains(schema.Required, name) {
						schema.Required = append(schema.Required, "…")
						break
					}
				}
				about := firstLine(k.Description, 80)
				if k.Unavailable != "" {
					about = "unavailable: " + k.Unavailable
				}
				rows = append(rows, []string{k.Kind, k.Plugin, strings.Join(schema.Required, ", "), about})
			}
			return printTable(rows)
		},
	}
	flags.addPlugins(cmd)
	return cmd
}

// firstLine returns the start of text, with at most the given number of characters.
func firstLine(text string, most int) string {
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	if cut := fmt.Sprintf("%.*s", most-1, line); len(cut) < len(line) {
		return cut + "…"
	}
	return line
}

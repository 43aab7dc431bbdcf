package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

type eventsOptions struct {
	query        stream.Query
	tail         int
	chain        int64
	follow, full bool
}

func (a *app) eventsCommand() *cobra.Command {
	var o eventsOptions
	cmd := &cobra.Command{
		Use:               "events ID",
		Short:             "Show a session's log",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeSessions,
		RunE: func(cmd *cobra.Command, args []string) error {
			given := cmd.Flags().Changed
			if given("tail") && o.tail < 0 || given("chain") && o.chain < 0 {
				return usagef("--tail and --chain take a number from 0")
			}
			if given("chain") && (given("tail") || o.follow) {
				return usagef("--chain cannot be combined with --tail or --follow")
			}
			if err := stream.CheckName(args[0]); err != nil {
				return usagef("%w", err)
			}
			if !given("tail") {
				o.tail = -1
			}
			if !given("chain") {
				o.chain = core.NoID
			}
			return a.withStore(cmd.Context(), func(store stream.Store) error {
				var p printer = newJSONLines()
				if !a.json {
					t := newTimeline(cmd.Context(), store, args[0])
					t.full, p = o.full, t
				}
				return errors.Join(o.show(cmd.Context(), store, args[0], p), p.flush())
			})
		},
	}
	cmd.Flags().BoolVarP(&o.follow, "follow", "f", false, "keep showing new events")
	cmd.Flags().StringSliceVar(&o.query.Kinds, "kind", nil, "only events of this `KIND` (repeatable)")
	cmd.Flags().StringVar(&o.query.Text, "search", "", "only events that contain `TEXT`, in any letter case")
	cmd.Flags().IntVar(&o.tail, "tail", 0, "only the last `N` events")
	cmd.Flags().Int64Var(&o.chain, "chain", 0, "only `EVENT`, what led to it, and its verdicts and answer")
	cmd.Flags().BoolVar(&o.full, "full", false, "show long content whole")
	return cmd
}

func (o *eventsOptions) show(ctx context.Context, store stream.Store, session string, p printer) error {
	if err := stream.CheckWhole(ctx, store, session); err != nil {
		return err
	}
	if o.chain != core.NoID {
		return o.showChain(ctx, store, session, p)
	}
	// Damage at the end of a log must not hide the events before it.
	end, err := store.Len(ctx, session)
	q := o.query
	q.Before = end
	switch {
	case err != nil && (o.tail >= 0 || o.follow):
		return err
	case o.tail > 0 && end > 0:
		q.Limit = o.tail
		events, err := stream.Tail(ctx, store, session, q)
		if err != nil {
			return err
		}
		for _, e := range events {
			p.print(e)
		}
	case o.tail < 0 && (end > 0 || err != nil):
		for e, err := range stream.Search(ctx, store, session, q) {
			if err != nil {
				return err
			}
			p.print(e)
		}
	}
	if err := p.flush(); err != nil || !o.follow {
		return err
	}
	for e, err := range store.Follow(ctx, session, end) {
		if err == nil && o.query.Match(e) {
			p.print(e)
			err = p.flush()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (o *eventsOptions) showChain(ctx context.Context, store stream.Store, session string, p printer) error {
	if end, err := store.Len(ctx, session); err == nil && o.chain >= end {
		return fmt.Errorf("session %q has no event %d; its ids are below %d", session, o.chain, end)
	}
	for e, err := range stream.Chain(ctx, store, session, o.chain, 0) {
		if err != nil {
			return err
		}
		if o.query.Match(e) {
			p.print(e)
		}
	}
	return nil
}

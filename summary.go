package ohfw

import (
	"cmp"
	"context"
	"slices"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

// Summary describes a stored session.
type Summary struct {
	stream.Info
	// Task is the start of the user's first message, if there is one.
	Task string `json:"task,omitempty"`
	// State is the main agent's last recorded state, if it has had one.
	State core.State `json:"state,omitempty"`
	// Totals is what the agent had used by then.
	Totals agent.Totals `json:"totals,omitzero"`
}

// Summaries look this far into each end of a log.
const (
	taskWindow  = 64
	stateWindow = 4096
)

// Sessions summarises the sessions in a store, newest first.
func Sessions(ctx context.Context, store stream.Store) ([]Summary, error) {
	infos, err := store.Sessions(ctx)
	summaries := make([]Summary, len(infos))
	for i, info := range infos {
		summaries[i] = Summarize(ctx, store, info)
	}
	slices.SortStableFunc(summaries, func(a, b Summary) int { return b.Updated.Compare(a.Updated) })
	return summaries, cmp.Or(err, ctx.Err())
}

// Summarize describes one of the sessions that a store lists. A failure to read it is in Problem.
func Summarize(ctx context.Context, store stream.Store, info stream.Info) Summary {
	s := Summary{Info: info}
	if s.Problem == "" {
		if err := s.read(ctx, store); err != nil {
			s.Problem = err.Error()
		}
	}
	return s
}

func (s *Summary) read(ctx context.Context, store stream.Store) error {
	if err := stream.CheckWhole(ctx, store, s.ID); err != nil {
		return err
	}
	first := stream.Query{Before: taskWindow, Kinds: []string{core.KindMessage}, Source: core.SourceUser, Limit: 1}
	for e, err := range stream.Search(ctx, store, s.ID, first) {
		if err != nil {
			return err
		}
		task := []rune(e.Args.String("content"))
		s.Task = string(task[:min(len(task), 200)])
	}
	if s.Task == "" {
		return nil
	}
	last := stream.Query{From: s.Events - stateWindow, Kinds: []string{core.KindAgentStateChanged}, Limit: 1}
	for {
		events, err := stream.Tail(ctx, store, s.ID, last)
		if err != nil || len(events) == 0 || events[0].ID == 0 && events[0].Agent != "" {
			return err
		}
		if events[0].Agent == "" {
			var status agent.Status
			status.Apply(events[0])
			s.State, s.Totals = status.State, status.Totals
			return nil
		}
		last.Before = events[0].ID
	}
}

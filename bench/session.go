package main

import (
	"context"
	"errors"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

const session = "bench"

// What both sides put in their events. Both also look for the secret, to mask it.
const (
	thought = "The tests fail in the parser, so I will read that file next."
	logged  = "Your thought has been logged."
	secret  = "a-secret-that-no-event-holds"
)

type thinkArgs struct {
	Thought string `json:"thought"`
}

// think makes each action afresh, so that encoding its arguments is part of the work.
func think() core.Event {
	return core.NewAction(core.SourceAgent, "think", thinkArgs{Thought: thought})
}

// withStream calls work on a new session in a file store.
func withStream(ctx context.Context, dir string, sync bool, work func(*stream.Stream) (float64, error)) (float64, error) {
	secrets := new(stream.Secrets)
	secrets.Add(secret)
	s, err := stream.Open(ctx, stream.Config{Store: stream.NewFileStore(dir, nil), Session: session, Secrets: secrets, NoSync: !sync})
	if err != nil {
		return 0, err
	}
	micros, err := work(s)
	return micros, errors.Join(err, s.Close(ctx))
}

func appendThoughts(s *stream.Stream, n int) error {
	for range n {
		if _, err := s.Append(think()); err != nil {
			return err
		}
	}
	return nil
}

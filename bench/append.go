package main

import (
	"context"
	"fmt"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

const appendEvents = 10_000

func init() {
	register(row{
		name: "append", order: 10, per: "event", rate: true, goal: 50,
		ours: appendOurs, peerName: openHandsName, peer: openHands("append", appendEvents),
	})
}

// appendOurs times from the first append until three subscribers have had every event.
func appendOurs(ctx context.Context, dir string) (float64, error) {
	return withStream(ctx, dir, false, func(s *stream.Stream) (float64, error) {
		names := []string{"agent_controller", "runtime", "memory"}
		done := make(chan struct{}, len(names))
		for _, name := range names {
			seen := 0
			count := func(context.Context, core.Event) error {
				if seen++; seen == appendEvents {
					done <- struct{}{}
				}
				return nil
			}
			if _, err := s.Subscribe(stream.Subscriber{ID: name, To: core.SubscriberFunc(count)}); err != nil {
				return 0, err
			}
		}
		start := time.Now()
		if err := appendThoughts(s, appendEvents); err != nil {
			return 0, err
		}
		for range names {
			select {
			case <-done:
			case <-ctx.Done():
				return 0, fmt.Errorf("a subscriber missed events: %w", ctx.Err())
			}
		}
		return since(start, appendEvents), nil
	})
}

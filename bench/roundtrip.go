package main

import (
	"context"
	"fmt"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

const roundtrips = 3_000

func init() {
	register(row{
		name: "roundtrip", order: 20, per: "action", goal: 20,
		ours: roundtripOurs(false), peerName: openHandsName, peer: openHands("roundtrip", roundtrips),
	})
}

// roundtripOurs sends one action at a time through the dispatcher, which checks
// its arguments against a schema and runs the handler under a deadline.
func roundtripOurs(sync bool) side {
	return func(ctx context.Context, dir string) (float64, error) {
		schema, err := sdk.Schema[thinkArgs]()
		if err != nil {
			return 0, err
		}
		answer := func(context.Context, *core.Call) (core.Result, error) { return core.Result{Content: logged}, nil }
		handler := registry.Handler{Spec: core.Spec{Kind: "think", Schema: schema}, Handler: core.HandlerFunc(answer)}
		var kinds registry.Registry
		if err := kinds.Add(registry.Plugin{Name: "think", Handlers: []registry.Handler{handler}}); err != nil {
			return 0, err
		}
		return withStream(ctx, dir, sync, func(s *stream.Stream) (float64, error) {
			dispatcher, err := kinds.Attach(ctx, s, "")
			if err != nil {
				return 0, err
			}
			defer dispatcher.Close()
			return timeEach(roundtrips, func() error {
				observation, err := dispatcher.Do(ctx, think())
				if err == nil && observation.Content != logged {
					err = fmt.Errorf("the answer is %q", observation.Content)
				}
				return err
			})
		})
	}
}

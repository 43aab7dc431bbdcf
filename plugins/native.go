package plugins

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// native is the guest for a plugin that is linked in.
type native struct {
	plugin   sdk.Plugin
	starting chan struct{} // held while it starts or closes
	started  atomic.Bool
	closed   atomic.Bool
}

func newNative(p sdk.Plugin) *native { return &native{plugin: p, starting: make(chan struct{}, 1)} }

func (n *native) Call(ctx context.Context, request wire.Message, services wire.Services) (wire.Message, error) {
	op := request[wire.FieldOp]
	if op == wire.OpDescribe {
		return n.plugin.Serve(ctx, request, services), nil
	}
	if !n.started.Load() {
		if refusal, err := n.start(ctx, services); refusal != nil || err != nil {
			return refusal, err
		}
	}
	switch op {
	case wire.OpStart:
		return wire.OK(), nil
	case wire.OpEvents:
		return n.detached(ctx, request, services)
	}
	// The registry itself leaves behind a handler or guard that never returns.
	return n.plugin.Serve(ctx, request, services), nil
}

func (n *native) start(ctx context.Context, services wire.Services) (refusal wire.Message, err error) {
	if err := n.lock(ctx); err != nil {
		return nil, err
	}
	defer func() { <-n.starting }()
	if n.closed.Load() {
		return nil, core.Errorf(core.ErrPluginCrashed, "plugin %q has been closed", n.plugin.Name)
	}
	if !n.started.Load() {
		if reply, err := n.detached(ctx, wire.Request(wire.OpStart, "", "", ""), wire.Sessionless(services)); err != nil || reply[0] != "ok" {
			return reply, err
		}
		n.started.Store(true)
	}
	return nil, nil
}

func (n *native) lock(ctx context.Context) error {
	select {
	case n.starting <- struct{}{}:
		return nil
	default:
	}
	select {
	case n.starting <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("plugin %q is still starting: %w", n.plugin.Name, context.Cause(ctx))
	}
}

// detached serves a request on another goroutine, so as to return when ctx ends.
func (n *native) detached(ctx context.Context, request wire.Message, services wire.Services) (wire.Message, error) {
	replies := make(chan wire.Message, 1)
	go func() { replies <- n.plugin.Serve(ctx, request, services) }()
	select {
	case reply := <-replies:
		return reply, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("plugin %q did not return from %s: %w", n.plugin.Name, request[wire.FieldOp], context.Cause(ctx))
	}
}

func (n *native) EndSession(ctx context.Context, session string) {
	if n.plugin.EndSession != nil && n.started.Load() {
		_, _ = n.detached(ctx, wire.Request(wire.OpEnd, "", session, ""), nil) // The session ends regardless.
	}
}

func (n *native) Close(ctx context.Context) error {
	n.closed.Store(true)
	if err := n.lock(ctx); err != nil {
		return err
	}
	defer func() { <-n.starting }()
	if !n.started.Swap(false) || n.plugin.Close == nil {
		return nil
	}
	reply, err := n.detached(ctx, wire.Request(wire.OpClose, "", "", ""), nil)
	if err != nil {
		return err
	}
	if _, err := wire.Open(reply); err != nil {
		return fmt.Errorf("closing plugin %q: %w", n.plugin.Name, err)
	}
	return nil
}

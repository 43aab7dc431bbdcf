package plugins

import (
	"context"
	"fmt"
	"time"
)

const (
	// maxDescribeTime holds whatever a manifest asks for, as nobody has granted that yet.
	maxDescribeTime = 20 * time.Second
	// A plugin has this long to start, however short its timeout. A WASM instance
	// usually starts within a call's time, so a longer start would be of no use to it.
	minStartTime     = 20 * time.Second
	minWASMStartTime = time.Second
)

// overtime is the cause of a deadline. It names the limit, and wraps [context.DeadlineExceeded].
type overtime struct {
	task     string
	limit    time.Duration
	raisable bool
}

func (o overtime) Error() string {
	text := fmt.Sprintf("it did not %s within %v", o.task, o.limit)
	if o.raisable {
		return text + "; look for a loop, or raise [limits] timeout in its " + manifestFile + " above that"
	}
	return text + ", a limit that no setting raises; look for a loop, or have it do less"
}

func (overtime) Unwrap() error { return context.DeadlineExceeded }

func (o overtime) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, o.limit, o)
}

func (v *version) startTime() time.Duration {
	if v.Manifest.Runtime == WASM {
		return max(v.Manifest.Limits.Timeout, minWASMStartTime)
	}
	return max(v.Manifest.Limits.Timeout, minStartTime)
}

func (v *version) limitToStart(ctx context.Context) (context.Context, context.CancelFunc) {
	return overtime{"start", v.startTime(), !v.plugin.trusted()}.bound(ctx)
}

func (v *version) limitToDescribe(ctx context.Context) (context.Context, context.CancelFunc) {
	limit := min(v.startTime(), maxDescribeTime)
	return overtime{"initialize and describe itself", limit, limit < maxDescribeTime}.bound(ctx)
}

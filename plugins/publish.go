package plugins

import (
	"context"
	"slices"
	"strconv"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/wire"
)

// A call may publish this much for each action or event that it is about.
const (
	maxPublish      = 256
	maxPublishBytes = core.MaxEventSize
)

// What a reaction to the user or an agent earns; see [credit]. Each event earns its own size too.
const (
	earnedEvents = 16        // for each event that is published
	earnedBytes  = 256 << 10 // for each action or event that is reacted to
)

func (c *call) publish(ctx context.Context, s *session, text string) (wire.Message, error) {
	e, err := wire.ParsePublished(text, c.version.plugin.name)
	if err != nil {
		return nil, err
	}
	if err := c.need(slices.Contains(c.version.Manifest.Permissions.Publish, e.Kind()), "publish %.80q; add the kind to permissions.publish", e.Kind()); err != nil {
		return nil, err
	}
	if e.About.Valid && e.About.ID >= s.stream.Len() {
		return nil, core.Errorf(core.ErrInvalidArguments, "publish: there is no event %d to be about", e.About.ID)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return nil, wire.ErrCallEnded
	}
	if err := c.account(ctx, s, int64(len(e.AppendJSON(nil)))); err != nil {
		return nil, err
	}
	e, err = s.lineage.append(e)
	if err != nil {
		return nil, err
	}
	return wire.Message{strconv.FormatInt(e.ID, 10)}, nil
}

// account counts an event of that size against the call's limit and the session's credit.
func (c *call) account(ctx context.Context, s *session, size int64) error {
	cost := amount{1, size}
	total := c.published.plus(cost)
	causes := int64(max(1, c.events))
	limit := amount{maxPublish, maxPublishBytes}.times(causes)
	switch {
	case total.Events > limit.Events:
		return core.Errorf(core.ErrDenied, "a plugin may publish at most %d events for each action or event that it gets", maxPublish)
	case total.Bytes > limit.Bytes:
		return core.Errorf(core.ErrTooLarge, "a plugin may publish at most %s for each action or event that it gets", sizeText(maxPublishBytes))
	}
	c.published = total
	if c.derived || s.lineage.published(c.action) {
		return s.credit.spend(ctx, cost)
	}
	earned := amount{earnedEvents, size}
	if total.Events <= causes {
		earned.Bytes += earnedBytes
	}
	return s.credit.earn(ctx, earned)
}

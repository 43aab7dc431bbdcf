package plugins

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

// amount measures what plugins publish.
type amount struct {
	Events int64 `json:"events"`
	Bytes  int64 `json:"bytes"`
}

func (a amount) plus(b amount) amount  { return amount{a.Events + b.Events, a.Bytes + b.Bytes} }
func (a amount) minus(b amount) amount { return amount{a.Events - b.Events, a.Bytes - b.Bytes} }
func (a amount) times(n int64) amount  { return amount{a.Events * n, a.Bytes * n} }
func (a amount) half() amount          { return amount{a.Events / 2, a.Bytes / 2} }
func (a amount) covers(b amount) bool  { return a.Events >= b.Events && a.Bytes >= b.Bytes }

// A session starts with this much credit.
const (
	firstEvents = 256
	firstBytes  = 4 << 20
)

const creditBucket, creditKey = "publishing", "credit"

// credit keeps plugins from feeding on their own events without end, alone or in
// turn, in a chain or a widening tree. Publishing in reaction to the user or an
// agent earns credit, and publishing in reaction to a plugin spends it.
//
// The store never holds more than is left, so no restart or crash adds to it.
type credit struct {
	bucket stream.Bucket

	mu           sync.Mutex
	loaded       bool
	left, stored amount
}

func newCredit(log *stream.Stream) *credit {
	return &credit{bucket: log.Store().Bucket(log.Session(), creditBucket)}
}

func (c *credit) earn(ctx context.Context, earned amount) error {
	return c.change(ctx, func(left amount) amount { return left.plus(earned) })
}

func (c *credit) spend(ctx context.Context, cost amount) error {
	return c.change(ctx, func(left amount) amount { return left.minus(cost) })
}

func (c *credit) change(ctx context.Context, apply func(amount) amount) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.load(ctx); err != nil {
		return fmt.Errorf("reading how much plugins may publish: %w", err)
	}
	left := apply(c.left)
	if !left.covers(amount{}) {
		return core.Errorf(core.ErrDenied, "plugins keep publishing in reaction to events that plugins published, and the session has room for "+
			"%d more such events, of %d bytes in all; skip events whose Plugin is set, and answers to them", c.left.Events, c.left.Bytes)
	}
	// Storing half leaves room for many changes between two writes.
	if !left.covers(c.stored) || !c.stored.times(4).covers(left) {
		if err := c.store(ctx, left.half()); err != nil {
			return fmt.Errorf("storing how much plugins may publish: %w", err)
		}
	}
	c.left = left
	return nil
}

func (c *credit) load(ctx context.Context) error {
	if c.loaded {
		return nil
	}
	c.stored = amount{firstEvents, firstBytes}
	text, err := c.bucket.Get(ctx, creditKey)
	if err == nil {
		err = json.Unmarshal(text, &c.stored)
	}
	if err != nil && !errors.Is(err, stream.ErrNotFound) {
		return err
	}
	c.left = c.stored
	c.loaded = true
	return nil
}

func (c *credit) store(ctx context.Context, a amount) error {
	err := c.bucket.Put(ctx, creditKey, []byte(core.ObjectOf(a)))
	if err == nil {
		c.stored = a
	}
	return err
}

// save stores all that is left, for the session's next run.
func (c *credit) save(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.left != c.stored && c.loaded {
		_ = c.store(ctx, c.left) // Otherwise that run has less.
	}
}

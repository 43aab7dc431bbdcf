package wasm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// PoolConfig sets the limits of a [Pool].
type PoolConfig struct {
	// Max is the most instances that live at once: 64 by default, and at least 2.
	// Deliveries to subscribers take at most half, so stuck ones hold up no handler.
	Max int
	// Idle is how long an unused instance lives: two minutes by default.
	Idle time.Duration
}

// Pool caps the instances of one host's plugins. When it is full, a call closes the
// instance that has been idle longest, or else waits its turn. It needs no closing: once its guests
// are closed, it holds nothing.
type Pool struct {
	cfg PoolConfig

	// A call holds a place in calls, and a delivery one in deliveries too. Callers
	// queue for these in order, so none is passed over, and a release wakes only one.
	calls, deliveries chan struct{}
	compilers         chan struct{}

	mu        sync.Mutex
	instances map[owner][]*instance // oldest first; those being closed are left out
	live      int                   // includes those being closed
	changed   chan struct{}         // closed to wake those who wait for an instance to close; nil if none do
	timer     *time.Timer           // set while an instance may be idle
}

// owner says whose calls an instance serves.
type owner struct {
	guest   *Guest
	session string
}

// lease is the part of an instance that the pool's lock guards.
type lease struct {
	busy     bool
	retired  bool // to be closed when its call returns
	lastUsed time.Time
}

// NewPool returns an empty pool.
func NewPool(cfg PoolConfig) *Pool {
	if cfg.Max <= 0 {
		cfg.Max = 64
	}
	cfg.Max = max(cfg.Max, 2)
	if cfg.Idle <= 0 {
		cfg.Idle = 2 * time.Minute
	}
	return &Pool{cfg: cfg, compilers: make(chan struct{}, 2), calls: make(chan struct{}, cfg.Max), deliveries: make(chan struct{}, cfg.Max/2), instances: map[owner][]*instance{}}
}

// Len returns the number of live instances.
func (p *Pool) Len() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.live
}

// acquire returns an instance for the caller alone. A new one has no module yet.
func (p *Pool) acquire(c *call, o owner, delivery bool) (in *instance, err error) {
	defer c.end()
	if err := c.err(); err != nil {
		return nil, err
	}
	if !delivery || enqueue(c, p.deliveries) {
		if enqueue(c, p.calls) {
			if in = p.await(c, o); in != nil {
				in.delivery = delivery
				return in, nil
			}
			<-p.calls
		}
		if delivery {
			<-p.deliveries
		}
	}
	return nil, fmt.Errorf("no instance came free, of the %d that a host may have: %w", p.cfg.Max, c.err())
}

// enqueue takes a place, unless the call ends first.
func enqueue(c *call, places chan<- struct{}) bool {
	select {
	case places <- struct{}{}: // the common case, which needs no context
		return true
	default:
	}
	select {
	case places <- struct{}{}:
		return true
	case <-c.context().Done():
		return false
	}
}

// await returns an instance for a call that has its place, or nil if the call ends first.
// Only instances that are being closed can be in its way.
func (p *Pool) await(c *call, o owner) *instance {
	for {
		p.mu.Lock()
		in, victim := p.take(o)
		if in == nil && p.changed == nil {
			p.changed = make(chan struct{})
		}
		changed := p.changed
		p.mu.Unlock()
		if victim != nil {
			_ = victim.close(c.context())
			victim.guest.users.Done()
		}
		if in != nil {
			return in
		}
		select {
		case <-changed:
		case <-c.context().Done():
			return nil
		}
	}
}

// take finds or makes room for an instance. The caller must close the victim whose place it takes.
func (p *Pool) take(o owner) (in, victim *instance) {
	if i := slices.IndexFunc(p.instances[o], func(in *instance) bool { return !in.busy }); i >= 0 {
		in = p.instances[o][i]
	} else {
		if p.live < p.cfg.Max {
			p.live++
		} else if victim = p.longestIdle(); victim != nil {
			p.remove(victim)
		} else {
			return nil, nil
		}
		// A call that slipped past Close must not leave an instance behind.
		in = &instance{owner: o, lease: lease{retired: o.guest.isClosed()}}
		o.guest.users.Add(1)
		p.instances[o] = append(p.instances[o], in)
	}
	in.busy = true
	return in, victim
}

func (p *Pool) longestIdle() (oldest *instance) {
	for _, list := range p.instances {
		for _, in := range list {
			if !in.busy && (oldest == nil || in.lastUsed.Before(oldest.lastUsed)) {
				oldest = in
			}
		}
	}
	return oldest
}

// release takes back an instance, and keeps it if it is started and sound.
func (p *Pool) release(in *instance) {
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if <-p.calls; in.delivery {
		<-p.deliveries
	}
	p.wake()
	if in.retired || !in.ready {
		p.remove(in)
		go func() { _ = p.discard(context.Background(), in) }()
		return
	}
	in.busy, in.lastUsed = false, now
	if p.timer == nil {
		p.timer = time.AfterFunc(p.cfg.Idle, p.evictIdle)
	}
}

func (p *Pool) wake() {
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}

func (p *Pool) remove(in *instance) {
	p.instances[in.owner] = slices.DeleteFunc(p.instances[in.owner], func(other *instance) bool { return other == in })
	if len(p.instances[in.owner]) == 0 {
		delete(p.instances, in.owner)
	}
	if len(p.instances) == 0 {
		p.stopTimer()
	}
}

func (p *Pool) stopTimer() {
	if p.timer != nil {
		p.timer.Stop()
		p.timer = nil
	}
}

// discard closes an instance that has been removed, and frees its place.
func (p *Pool) discard(ctx context.Context, in *instance) error {
	defer in.guest.users.Done()
	err := in.close(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.live--
	p.wake()
	return err
}

// retire closes the matching instances: the idle ones now, the others after their call.
func (p *Pool) retire(ctx context.Context, matches func(owner) bool) error {
	p.mu.Lock()
	idle := p.removeIdle(func(in *instance) bool {
		in.retired = in.retired || matches(in.owner)
		return in.retired
	})
	p.mu.Unlock()
	return p.discardAll(ctx, idle)
}

// evictIdle closes the instances whose time is up, and sets the timer for the next.
func (p *Pool) evictIdle() {
	p.mu.Lock()
	expired := p.removeIdle(func(in *instance) bool { return time.Since(in.lastUsed) >= p.cfg.Idle })
	p.stopTimer()
	if next := p.longestIdle(); next != nil {
		p.timer = time.AfterFunc(p.cfg.Idle-time.Since(next.lastUsed), p.evictIdle)
	}
	p.mu.Unlock()
	_ = p.discardAll(context.Background(), expired)
}

// removeIdle shows every instance to choose, and removes the chosen ones that are idle.
func (p *Pool) removeIdle(choose func(*instance) bool) (removed []*instance) {
	for _, list := range p.instances {
		for _, in := range list {
			if choose(in) && !in.busy {
				removed = append(removed, in)
			}
		}
	}
	for _, in := range removed {
		p.remove(in)
	}
	return removed
}

func (p *Pool) discardAll(ctx context.Context, list []*instance) error {
	errs := make([]error, len(list))
	var wg sync.WaitGroup
	for i, in := range list {
		wg.Go(func() { errs[i] = p.discard(ctx, in) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

package wasm

import (
	"container/list"
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// PoolConfig sets the limits of a [Pool].
type PoolConfig struct {
	// Memory is the budget for all instances, in bytes. By default it is a third of
	// what this process may have, and at most 8 GiB.
	Memory int64
	// Max is the most calls that run at once in one plugin's handlers, and again in its
	// guards and in its subscribers: 64 by default. It keeps a plugin from crowding the processor.
	Max int
	// Idle is how long an unused instance lives: two minutes by default.
	Idle time.Duration
}

// maxCompilers is how many of a pool's plugins are compiled at once.
const maxCompilers = 2

// Pool holds the instances of one host's plugins within a budget of memory. To make
// room, it closes those that have been idle longest. No plugin's calls can keep another's
// from running. It needs no closing: once its guests are closed, it holds nothing.
type Pool struct {
	cfg       PoolConfig
	compilers chan struct{}

	mu        sync.Mutex
	instances map[owner][]*instance // oldest first; those being closed are left out
	idle      list.List             // of *instance, the longest idle first
	timer     *time.Timer           // set while an instance may be idle
	count     int                   // includes those being closed
	budget
}

// owner says whose calls an instance serves.
type owner struct {
	guest   *Guest
	session string
}

// lease is the part of an instance that the pool's lock guards.
type lease struct {
	size     int64         // what it counts for in the budget
	share    *share        // of its call, or its last one
	idle     *list.Element // nil while it is in a call or being closed
	lastUsed time.Time
	retired  bool // to be closed when its call returns
	closing  bool
}

// NewPool returns an empty pool.
func NewPool(cfg PoolConfig) *Pool {
	if cfg.Memory <= 0 {
		cfg.Memory = min(availableMemory()/3, maxBudget)
	}
	if cfg.Max <= 0 {
		cfg.Max = 64
	}
	if cfg.Idle <= 0 {
		cfg.Idle = 2 * time.Minute
	}
	return &Pool{cfg: cfg, compilers: make(chan struct{}, maxCompilers), instances: map[owner][]*instance{}}
}

// Len returns the number of live instances.
func (p *Pool) Len() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.count
}

// acquire returns an instance for the caller alone. A new one has no module yet, and counts for size bytes.
func (p *Pool) acquire(c *call, o owner, s *share, size int64) (*instance, error) {
	if err := c.err(); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !s.hasClaims() {
		in := p.take(o, s, size)
		if in != nil {
			return in, nil
		}
	}
	defer c.end()
	var in *instance
	err := p.await(c, s, &s.arriving, func() bool {
		in = p.take(o, s, size)
		return in != nil
	})
	return in, err
}

// take finds or makes an instance for a call. It returns nil if the call must wait.
func (p *Pool) take(o owner, s *share, size int64) *instance {
	if s.calls >= p.cfg.Max {
		return nil
	}
	first := len(s.active) == 0
	in := p.idleOf(o)
	switch {
	case in != nil && (first || p.withinShare(s, in.size)):
		p.idle.Remove(in.idle)
		in.idle = nil
	case in == nil && p.makeRoom(s, size, first):
		// A call that slipped past Close must not leave an instance behind.
		in = &instance{owner: o, lease: lease{size: size, retired: o.guest.isClosed()}}
		o.guest.users.Add(1)
		p.instances[o] = append(p.instances[o], in)
		p.count++
		p.held += size
	default:
		return nil
	}
	s.calls++
	p.activate(in, s)
	return in
}

func (p *Pool) idleOf(o owner) *instance {
	for _, in := range p.instances[o] {
		if in.idle != nil {
			return in
		}
	}
	return nil
}

// release takes back an instance, and keeps it if it is started and sound.
func (p *Pool) release(in *instance) {
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	in.share.calls--
	if in.retired || !in.ready {
		p.evict(in)
	} else {
		p.deactivate(in)
		in.idle = p.idle.PushBack(in)
		in.lastUsed = now
		p.setTimer()
		p.evictFor(0)
	}
	p.grantClaims()
}

// longestIdle returns nil if no instance is idle.
func (p *Pool) longestIdle() *instance {
	if p.idle.Len() == 0 {
		return nil
	}
	return p.idle.Front().Value.(*instance)
}

func (p *Pool) setTimer() {
	if p.timer == nil && p.idle.Len() > 0 {
		p.timer = time.AfterFunc(p.cfg.Idle-time.Since(p.longestIdle().lastUsed), p.evictExpired)
	}
}

func (p *Pool) stopTimer() {
	if p.timer != nil {
		p.timer.Stop()
		p.timer = nil
	}
}

// evictExpired closes the instances whose time is up, and sets the timer for the next.
func (p *Pool) evictExpired() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.idle.Len() > 0 && time.Since(p.longestIdle().lastUsed) >= p.cfg.Idle {
		p.evict(p.longestIdle())
	}
	p.stopTimer()
	p.setTimer()
}

// evict closes an instance in the background, so that one plugin's close hook delays no other plugin.
func (p *Pool) evict(in *instance) {
	p.remove(in)
	go func() { _ = p.discard(context.Background(), in) }()
}

// remove takes an instance out of service. It counts against its share until it is discarded.
func (p *Pool) remove(in *instance) {
	if in.idle != nil {
		p.idle.Remove(in.idle)
		in.idle = nil
		p.activate(in, in.share)
	}
	in.closing = true
	p.closing += in.size
	p.instances[in.owner] = without(p.instances[in.owner], in)
	if len(p.instances[in.owner]) == 0 {
		delete(p.instances, in.owner)
	}
	if len(p.instances) == 0 {
		p.stopTimer()
	}
}

// without removes an item from a list that holds it once.
func without[T comparable](items []T, item T) []T {
	i := slices.Index(items, item)
	return slices.Delete(items, i, i+1)
}

// discard closes an instance that has been removed, and frees its memory.
func (p *Pool) discard(ctx context.Context, in *instance) error {
	defer in.guest.users.Done()
	select {
	case in.guest.closers <- struct{}{}:
		defer func() { <-in.guest.closers }()
	case <-ctx.Done(): // Its hook is stopped at once.
	}
	err := in.close(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.deactivate(in)
	p.count--
	p.held -= in.size
	p.closing -= in.size
	p.grantClaims()
	return err
}

// retire closes the matching instances: the idle ones now, the others after their call.
func (p *Pool) retire(ctx context.Context, matches func(owner) bool) error {
	var idle []*instance
	p.mu.Lock()
	for o, instances := range p.instances {
		if !matches(o) {
			continue
		}
		for _, in := range instances {
			in.retired = true
			if in.idle != nil {
				idle = append(idle, in)
			}
		}
	}
	for _, in := range idle {
		p.remove(in)
	}
	p.mu.Unlock()

	errs := make([]error, len(idle))
	var closing sync.WaitGroup
	for i, in := range idle {
		closing.Go(func() { errs[i] = p.discard(ctx, in) })
	}
	closing.Wait()
	return errors.Join(errs...)
}

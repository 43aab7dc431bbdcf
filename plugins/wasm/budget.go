package wasm

import (
	"fmt"
	"slices"

	"github.com/ohfw/ohfw/internal/wire"
)

// These keep a pool's mappings of memory well under the 65,530 that Linux allows a process.
const (
	maxBudget       = 8 << 30
	minInstanceSize = 1 << 20
)

// budget is a pool's account of memory, in bytes. The pool's lock guards it.
type budget struct {
	held    int64 // by all instances
	active  int64 // of held, by those in a call or being closed
	closing int64 // of active, by those being closed

	claimants []*share // those that have claims
}

// share is what one plugin's handlers, guards or subscribers have of the budget.
//
// A share may take half of what the others leave. Past that its calls wait, whether to
// start or to grow. But its oldest call never waits, so each share always moves. The
// budget may thus be exceeded, by one instance for each share.
type share struct {
	size   int64
	active []*instance // in a call or being closed, oldest first
	calls  int

	growing, arriving []*claim // oldest first
}

// shares keeps a plugin's roles apart, so that its stuck handlers hold up none of its guards.
type shares struct{ handlers, guards, subscribers share }

func (s *shares) of(op string) *share {
	switch op {
	case wire.OpGuard:
		return &s.guards
	case wire.OpEvents:
		return &s.subscribers
	}
	return &s.handlers
}

func (s *share) hasClaims() bool { return len(s.growing)+len(s.arriving) > 0 }

func (b *budget) activate(in *instance, s *share) {
	in.share = s
	s.active = append(s.active, in)
	s.size += in.size
	b.active += in.size
}

func (b *budget) deactivate(in *instance) {
	s := in.share
	s.active = without(s.active, in)
	s.size -= in.size
	b.active -= in.size
}

func (p *Pool) withinShare(s *share, more int64) bool {
	others := p.active - s.size
	return s.size+more <= (p.cfg.Memory-others)/2
}

// makeRoom reports whether a share may have more bytes now, and evicts idle instances for them.
func (p *Pool) makeRoom(s *share, more int64, oldest bool) bool {
	if !oldest && !p.withinShare(s, more) {
		return false
	}
	p.evictFor(more)
	return oldest || p.held+more <= p.cfg.Memory
}

// evictFor evicts idle instances until more bytes will fit once they are closed.
func (p *Pool) evictFor(more int64) {
	for p.idle.Len() > 0 && p.held-p.closing+more > p.cfg.Memory {
		p.evict(p.longestIdle())
	}
}

// grow lets an instance that is running count for more bytes.
func (p *Pool) grow(in *instance, more int64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := in.share
	try := func() bool {
		if !p.makeRoom(s, more, s.active[0] == in) {
			return false
		}
		in.size += more
		s.size += more
		p.held += more
		p.active += more
		if in.closing {
			p.closing += more
		}
		return true
	}
	if try() {
		return nil
	}
	return p.await(&in.call, s, &s.growing, try)
}

// claim is a call that waits for room.
type claim struct {
	try     func() bool // takes the room, if there is any
	granted chan struct{}
}

// await queues a claim, and returns once it is granted or the call has ended.
// The caller holds the pool's lock, which is released meanwhile.
func (p *Pool) await(c *call, s *share, queue *[]*claim, try func() bool) error {
	mine := &claim{try, make(chan struct{})}
	if !s.hasClaims() {
		p.claimants = append(p.claimants, s)
	}
	*queue = append(*queue, mine)
	p.mu.Unlock()
	select {
	case <-mine.granted:
	case <-c.context().Done():
	}
	p.mu.Lock()
	select {
	case <-mine.granted:
		return nil
	default:
	}
	*queue = without(*queue, mine)
	p.grantClaims()
	return fmt.Errorf("it was waiting for its earlier calls, as it may have %d at once and a share of the host's %s for WASM: %w",
		p.cfg.Max, sizeText(p.cfg.Memory>>20<<20), c.err())
}

// grantClaims serves the calls that now have room. A new call waits for its share's running ones, and then its turn.
func (p *Pool) grantClaims() {
	for _, s := range p.claimants {
		s.growing = slices.DeleteFunc(s.growing, (*claim).grant)
		for len(s.growing) == 0 && len(s.arriving) > 0 && s.arriving[0].grant() {
			s.arriving[0] = nil
			s.arriving = s.arriving[1:]
		}
	}
	p.claimants = slices.DeleteFunc(p.claimants, func(s *share) bool { return !s.hasClaims() })
}

func (c *claim) grant() bool {
	if !c.try() {
		return false
	}
	close(c.granted)
	return true
}

// Package memo remembers what was worked out from the parts of a prompt, most of
// which the next step sends again.
package memo

import "sync"

const (
	// generation is how many bytes a cache takes in before it forgets what has not
	// been asked for meanwhile. It holds at most about twice that.
	generation = 16 << 20
	entrySize  = 128
)

// Cache maps the hash of an input to a result, and so keeps no input. Its zero value
// is empty. It is safe for concurrent use.
type Cache[V any] struct {
	mu            sync.Mutex
	recent, older map[uint64]entry[V]
	size          int // of recent
}

type entry[V any] struct {
	value V
	size  int
}

// Get returns the result for a key. If it has none, it calls compute, which also
// returns how many bytes its result holds.
func (c *Cache[V]) Get(key uint64, compute func() (V, int)) V {
	c.mu.Lock()
	e, found := c.recent[key]
	if found {
		c.mu.Unlock()
		return e.value
	}
	e, found = c.older[key]
	c.mu.Unlock()
	if !found {
		e.value, e.size = compute()
	}
	if e.size <= generation {
		c.put(key, e)
	}
	return e.value
}

func (c *Cache[V]) put(key uint64, e entry[V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.recent == nil || c.size+e.size > generation {
		c.older, c.recent, c.size = c.recent, map[uint64]entry[V]{}, 0
	}
	c.recent[key] = e
	c.size += e.size + entrySize
}

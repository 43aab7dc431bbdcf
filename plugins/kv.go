package plugins

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/stream"
)

const (
	maxKeySize = 512
	keyCost    = 128 // what an entry takes of the quota beyond its key and value
)

// kvStores holds a store for each plugin, made on first use.
type kvStores struct{ byPlugin sync.Map }

func (k *kvStores) of(plugin string, store stream.Store, session string) *kvStore {
	found, ok := k.byPlugin.Load(plugin)
	if !ok {
		found, _ = k.byPlugin.LoadOrStore(plugin, &kvStore{bucket: store.Bucket(session, "plugin-"+plugin)})
	}
	return found.(*kvStore)
}

// kvStore is a bucket under a quota.
type kvStore struct {
	bucket stream.Bucket

	mu    sync.Mutex
	sizes map[string]int64 // of the values; nil until needed
	used  int64
}

func (c *call) kv(ctx context.Context, s *session, ask wire.Message) (wire.Message, error) {
	v, key := c.version, wire.Field(ask, 2)
	var store *kvStore
	switch m := v.plugin.manager; wire.Field(ask, 1) {
	case wire.ScopeSession:
		store = s.kv.of(v.plugin.name, s.stream.Store(), c.session)
	case wire.ScopeShared:
		if err := c.need(v.Manifest.Permissions.SharedKV, "use the shared store; set permissions.shared_kv = true"); err != nil {
			return nil, err
		}
		store = m.sharedKV.of(v.plugin.name, m.cfg.Store, "")
	default:
		return nil, core.Errorf(core.ErrInvalidArguments, "the scope must be %q or %q", wire.ScopeSession, wire.ScopeShared)
	}
	if len(key) > maxKeySize || !utf8.ValidString(key) {
		return nil, core.Errorf(core.ErrInvalidArguments, "a key must be UTF-8 text of at most %d bytes", maxKeySize)
	}
	switch ask[0] {
	case wire.OpPut:
		// The key is kept, and shares memory with the whole request.
		return nil, store.put(ctx, strings.Clone(key), wire.Field(ask, 3), v.Manifest.Limits.KV)
	case wire.OpDelete:
		return nil, store.delete(ctx, key)
	case wire.OpKeys:
		return store.keys(ctx, key)
	}
	value, err := store.bucket.Get(ctx, key)
	if errors.Is(err, stream.ErrNotFound) {
		return nil, nil
	}
	return wire.Message{string(value)}, err
}

func entryCost(key string, size int64) int64 { return keyCost + int64(len(key)) + size }

// without returns what is used apart from key.
func (k *kvStore) without(key string) int64 {
	if size, ok := k.sizes[key]; ok {
		return k.used - entryCost(key, size)
	}
	return k.used
}

// put stores a value. A quota of zero is none.
func (k *kvStore) put(ctx context.Context, key, value string, quota int64) error {
	if quota == 0 {
		return k.bucket.Put(ctx, key, []byte(value))
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	cost := entryCost(key, int64(len(value)))
	// A value may always shrink, even under a quota that was lowered.
	over := func() bool { return k.without(key)+cost > max(quota, k.used) }
	if k.sizes == nil || over() { // Another host may have made room in a shared store.
		sizes, err := k.bucket.List(ctx)
		if err != nil {
			return err
		}
		k.sizes, k.used = map[string]int64{}, 0
		for key, size := range sizes {
			k.sizes[key], k.used = size, k.used+entryCost(key, size)
		}
	}
	if over() {
		return core.Errorf(core.ErrTooLarge, "the key-value store would be over its quota of %s; delete keys, or raise [limits] kv in %s", sizeText(quota), manifestFile)
	}
	if err := k.bucket.Put(ctx, key, []byte(value)); err != nil {
		k.sizes = nil
		return err
	}
	k.used, k.sizes[key] = k.without(key)+cost, int64(len(value))
	return nil
}

func (k *kvStore) delete(ctx context.Context, key string) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := k.bucket.Delete(ctx, key); err != nil {
		k.sizes = nil
		return err
	}
	k.used = k.without(key)
	delete(k.sizes, key)
	return nil
}

func (k *kvStore) keys(ctx context.Context, prefix string) (keys []string, err error) {
	sizes, err := k.bucket.List(ctx)
	for key := range sizes {
		if strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys, err
}

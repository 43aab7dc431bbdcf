package stream

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/ohfw/ohfw/core"
)

// NewMemoryStore returns a store that lasts as long as the process.
func NewMemoryStore() Store {
	return &memoryStore{logs: map[string]*memoryLog{}, values: map[string]map[string]map[string][]byte{}}
}

type memoryStore struct {
	mu     sync.Mutex
	logs   map[string]*memoryLog
	values map[string]map[string]map[string][]byte // by session, bucket and key
}

type memoryLog struct {
	mu    sync.Mutex
	lines []string
	held  bool
	grew  signal
}

// hold takes a session's log for one writer.
func (l *memoryLog) hold(session string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held {
		return fmt.Errorf("%w: %q is open in this process", ErrLocked, session)
	}
	l.held = true
	return nil
}

func (m *memoryStore) Open(ctx context.Context, session string, replay func(core.Event)) (Log, error) {
	if err := CheckName(session); err != nil {
		return nil, err
	}
	m.mu.Lock()
	if m.logs[session] == nil {
		m.logs[session] = &memoryLog{}
	}
	l := m.logs[session]
	err := l.hold(session)
	m.mu.Unlock()
	if err != nil {
		return nil, err
	}
	for e, err := range m.Read(ctx, session, 0) {
		if err != nil {
			_ = l.Close()
			return nil, err
		}
		replay(e)
	}
	return l, nil
}

func (l *memoryLog) Append(line []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, string(line))
	l.grew.send()
	return nil
}

func (l *memoryLog) Sync() error { return nil }

func (l *memoryLog) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held = false
	return nil
}

// snapshot returns a session's lines, and a channel that closes when there are more.
func (m *memoryStore) snapshot(session string) ([]string, <-chan struct{}, error) {
	m.mu.Lock()
	l := m.logs[session]
	m.mu.Unlock()
	if l == nil {
		return nil, nil, noSession(session)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines, l.grew.wait(), nil
}

func (m *memoryStore) Read(ctx context.Context, session string, from int64) iter.Seq2[core.Event, error] {
	return m.read(ctx, session, from, false)
}

func (m *memoryStore) Follow(ctx context.Context, session string, from int64) iter.Seq2[core.Event, error] {
	return m.read(ctx, session, from, true)
}

func (m *memoryStore) read(ctx context.Context, session string, from int64, follow bool) iter.Seq2[core.Event, error] {
	return sequence(func(yield func(core.Event) bool) error {
		for next := max(from, 0); ctx.Err() == nil; {
			lines, grew, err := m.snapshot(session)
			for ; next < int64(len(lines)); next++ {
				e, err := core.ParseEvent(lines[next])
				if err != nil || !yield(e) {
					return err
				}
			}
			if err != nil || !follow {
				return err
			}
			select {
			case <-grew:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	})
}

func (m *memoryStore) Len(_ context.Context, session string) (int64, error) {
	lines, _, err := m.snapshot(session)
	return int64(len(lines)), err
}

func (m *memoryStore) Sessions(ctx context.Context) ([]Info, error) {
	m.mu.Lock()
	ids := slices.Sorted(maps.Keys(m.logs))
	m.mu.Unlock()
	infos := make([]Info, len(ids))
	for i, id := range ids {
		infos[i] = describe(ctx, m, id)
	}
	return infos, nil
}

func (m *memoryStore) Delete(_ context.Context, session string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.logs[session] == nil {
		return noSession(session)
	}
	if err := m.logs[session].hold(session); err != nil {
		return err
	}
	l := m.logs[session]
	l.mu.Lock()
	l.grew.send() // Its followers find it gone.
	l.mu.Unlock()
	delete(m.logs, session)
	delete(m.values, session)
	return nil
}

func (m *memoryStore) Close() error { return nil }

func (m *memoryStore) Bucket(session, name string) Bucket { return memoryBucket{m, session, name} }

type memoryBucket struct {
	store         *memoryStore
	session, name string
}

func (b memoryBucket) Get(_ context.Context, key string) ([]byte, error) {
	b.store.mu.Lock()
	defer b.store.mu.Unlock()
	value, ok := b.store.values[b.session][b.name][key]
	if !ok {
		return nil, noKey(key)
	}
	return bytes.Clone(value), nil
}

func (b memoryBucket) Put(_ context.Context, key string, value []byte) error {
	if err := CheckName(b.name); err != nil {
		return err
	}
	b.store.mu.Lock()
	defer b.store.mu.Unlock()
	if b.store.values[b.session] == nil {
		b.store.values[b.session] = map[string]map[string][]byte{}
	}
	buckets := b.store.values[b.session]
	if buckets[b.name] == nil {
		buckets[b.name] = map[string][]byte{}
	}
	buckets[b.name][key] = bytes.Clone(value)
	return nil
}

func (b memoryBucket) Delete(_ context.Context, key string) error {
	b.store.mu.Lock()
	defer b.store.mu.Unlock()
	delete(b.store.values[b.session][b.name], key)
	return nil
}

func (b memoryBucket) List(context.Context) (map[string]int64, error) {
	b.store.mu.Lock()
	defer b.store.mu.Unlock()
	sizes := map[string]int64{}
	for key, value := range b.store.values[b.session][b.name] {
		sizes[key] = int64(len(value))
	}
	return sizes, nil
}

package natsstore

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ohfw/ohfw/stream"
)

const (
	keyHeader     = "Ohfw-Key"
	deletedHeader = "Ohfw-Deleted"
	maxKey        = 32 << 10 // A message's headers must stay under 64 KiB.
)

type bucket struct {
	store         *Store
	session, name string
}

// Bucket implements [stream.Store]. A key may have up to 32 KiB. A session's
// buckets can be changed only through the store that has the session open.
func (s *Store) Bucket(session, name string) stream.Bucket { return bucket{s, session, name} }

func (b bucket) check() error {
	if b.session == "" {
		return stream.CheckName(b.name)
	}
	return errors.Join(stream.CheckName(b.session), stream.CheckName(b.name))
}

func (b bucket) subject(last string) string {
	return b.store.valuesOf(b.session, token(b.name), last)
}

// valuesOf returns the subject under which a session's values are, with more tokens.
func (s *Store) valuesOf(session string, tokens ...string) string {
	return s.subject(append([]string{"data", "value", token(session)}, tokens...)...)
}

func isValue(m message) bool { return m.Sequence != 0 && m.Header.Get(deletedHeader) == "" }

func digest(key string) string {
	sum := sha256.Sum256([]byte(key))
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

// parts returns the subject under which every version of a key has its parts.
func (b bucket) parts(key string) string {
	return b.store.partsOf(b.session, "value", token(b.name), digest(key))
}

func (b bucket) current(ctx context.Context, key string) (message, error) {
	if err := b.check(); err != nil {
		return message{}, err
	}
	return b.store.data.last(ctx, b.subject(digest(key)))
}

func (b bucket) Get(ctx context.Context, key string) ([]byte, error) {
	for tried := uint64(0); ; {
		m, err := b.current(ctx, key)
		if err != nil {
			return nil, err
		}
		if !isValue(m) {
			return nil, fmt.Errorf("key %q: %w", key, stream.ErrNotFound)
		}
		value, err := b.store.body(ctx, m)
		if err == nil {
			return value, nil
		}
		if !errors.Is(err, errNoPart) || m.Sequence == tried {
			return nil, fmt.Errorf("key %q: %w", key, err)
		}
		tried = m.Sequence // It may have been replaced meanwhile.
	}
}

func (b bucket) Put(ctx context.Context, key string, value []byte) error {
	if len(key) > maxKey {
		return fmt.Errorf("the key has %d bytes, over the limit of %d", len(key), maxKey)
	}
	_, err := b.write(ctx, key, nats.Header{keyHeader: {base64.StdEncoding.EncodeToString([]byte(key))}}, value)
	return err
}

// Delete writes a mark before it purges, because a purge can have no condition.
func (b bucket) Delete(ctx context.Context, key string) error {
	m, err := b.current(ctx, key)
	if err != nil || m.Sequence == 0 {
		return err
	}
	seq, err := b.write(ctx, key, nats.Header{deletedHeader: {"true"}}, nil)
	if err != nil {
		return err
	}
	return b.store.data.purge(ctx, m.Subject, seq)
}

// A committer keeps the writers of a key apart: a session's writer by its fence,
// and the shared buckets' by the sequence number of the value that they replace.
type committer interface {
	// swap stores m, or returns errConflict, after which no copy of m can arrive.
	swap(ctx context.Context, m *nats.Msg, id string, previous uint64) (uint64, error)
}

// write stores a key's next message, and returns its sequence number.
func (b bucket) write(ctx context.Context, key string, header nats.Header, value []byte) (uint64, error) {
	if err := b.check(); err != nil {
		return 0, err
	}
	var via committer = b.store.data
	if b.session != "" {
		f, err := b.store.enterFence(ctx, b.session)
		if err != nil {
			return 0, err
		}
		defer f.leave()
		via = f
	}
	for {
		m := &nats.Msg{Subject: b.subject(digest(key)), Header: maps.Clone(header), Data: value}
		if seq, err := b.replace(ctx, via, key, m); !errors.Is(err, errConflict) {
			return seq, err
		}
	}
}

// replace swaps the current message for m. Parts that are older than m's can
// then never be named: their writers saw an older value, and will fail.
func (b bucket) replace(ctx context.Context, via committer, key string, m *nats.Msg) (uint64, error) {
	old, err := b.current(ctx, key)
	if err != nil {
		return 0, err
	}
	s, id := b.store, b.store.unique()
	if len(m.Data) <= s.partSize {
		seq, err := via.swap(ctx, m, id, old.Sequence)
		if err == nil && old.Header.Get(partsHeader) != "" {
			s.discard(b.parts(key), seq)
		}
		return seq, err
	}
	under, begun := b.parts(key)+"."+id, time.Now()
	first, err := s.split(ctx, m, m.Data, under)
	if err != nil {
		return 0, err
	}
	seq, err := via.swap(ctx, m, id, old.Sequence)
	if errors.Is(err, errConflict) || errors.Is(err, ErrLost) {
		tidying, cancel := briefly()
		defer cancel()
		_ = s.sweep(tidying, under, func(message) bool { return true })
	}
	if err != nil {
		return 0, err
	}
	// Another value may have come, discarded these parts, and gone; or they were taken for a dead node's.
	if b.session == "" && (old.Sequence == 0 || age(&begun) > orphanAge/2) {
		if part, err := s.data.last(ctx, under+".0"); err == nil && part.Sequence == 0 {
			return 0, errConflict
		}
	}
	if first > 1 {
		s.discard(b.parts(key), first-1)
	}
	return seq, nil
}

func (b bucket) List(ctx context.Context) (map[string]int64, error) {
	if err := b.check(); err != nil {
		return nil, err
	}
	sizes := map[string]int64{}
	for seq := uint64(0); ; {
		m, err := b.store.data.after(ctx, b.subject("*"), seq)
		if err != nil || m.Sequence == 0 {
			return sizes, err
		}
		if seq = m.Sequence; !isValue(m) {
			continue
		}
		key, err := base64.StdEncoding.DecodeString(m.Header.Get(keyHeader))
		if err != nil {
			return nil, fmt.Errorf("message %d of the NATS stream %s has a damaged key: %w", m.Sequence, b.store.data.name, err)
		}
		sizes[string(key)] = int64(sizeOf(m))
	}
}

package natsstore

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/ohfw/ohfw/stream"
)

const (
	keyHeader = "Ohfw-Key"
	maxKey    = 32 << 10 // A message's headers must stay under 64 KiB.
)

type bucket struct {
	store         *Store
	session, name string
}

// Bucket implements [stream.Store]. A key may have up to 32 KiB. If a Put of over
// 256 KiB is cut short by a crash or an outage, the old value stands, and the
// parts so far stay until the key's next such Put or the session's deletion.
func (s *Store) Bucket(session, name string) stream.Bucket { return bucket{s, session, name} }

func (b bucket) check() error {
	if b.session == "" {
		return stream.CheckName(b.name)
	}
	return errors.Join(stream.CheckName(b.session), stream.CheckName(b.name))
}

func (b bucket) subject(last string) string {
	return b.store.subject("data", "value", token(b.session), token(b.name), last)
}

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
		if m.Sequence == 0 {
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
	for {
		if err := b.replace(ctx, key, value); !errors.Is(err, errConflict) {
			return err
		}
	}
}

// replace swaps the current value for another. Parts that are older than the
// new value's can then never be named: their writers saw an older value, and will fail.
func (b bucket) replace(ctx context.Context, key string, value []byte) error {
	old, err := b.current(ctx, key)
	if err != nil {
		return err
	}
	s, id := b.store, b.store.unique()
	m := &nats.Msg{Subject: b.subject(digest(key)), Data: value, Header: nats.Header{keyHeader: {base64.StdEncoding.EncodeToString([]byte(key))}}}
	if len(value) <= s.partSize {
		seq, err := s.data.swap(ctx, m, id, old.Sequence)
		if err != nil || old.Header.Get(partsHeader) == "" {
			return err
		}
		return s.data.purge(ctx, b.parts(key)+".>", seq)
	}
	under := b.parts(key) + "." + id
	first, err := s.split(ctx, m, value, under)
	if err != nil {
		s.discard(under)
		return err
	}
	if _, err = s.data.swap(ctx, m, id, old.Sequence); err != nil {
		if errors.Is(err, errConflict) {
			s.discard(under)
		}
		return err
	}
	if old.Sequence == 0 { // Another value may have come, swept these parts, and gone.
		if part, err := s.data.last(ctx, under+".0"); err == nil && part.Sequence == 0 {
			return errConflict
		}
	}
	if first == 1 {
		return nil
	}
	return s.data.purge(ctx, b.parts(key)+".>", first-1)
}

func (b bucket) Delete(ctx context.Context, key string) error {
	m, err := b.current(ctx, key)
	if err != nil || m.Sequence == 0 {
		return err
	}
	if err := b.store.data.purge(ctx, m.Subject, m.Sequence); err != nil || m.Header.Get(partsHeader) == "" {
		return err
	}
	return b.store.data.purge(ctx, b.parts(key)+".>", m.Sequence)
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
		key, err := base64.StdEncoding.DecodeString(m.Header.Get(keyHeader))
		if err != nil {
			return nil, fmt.Errorf("message %d of the NATS stream %s has a damaged key: %w", m.Sequence, b.store.data.name, err)
		}
		sizes[string(key)], seq = int64(sizeOf(m)), m.Sequence
	}
}

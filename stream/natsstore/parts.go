package natsstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// A body that is too large for one message is stored in parts, and then a
// message that names them commits it. NATS's object store works alike, but
// names its chunks at random, so those of a writer that dies cannot be traced to
// a session. These have subjects under the event or value that they belong to.
const (
	partsHeader = "Ohfw-Parts"
	sizeHeader  = "Ohfw-Size"
)

var errNoPart = errors.New("a part of it is missing from NATS")

// partsOf returns the subject under which a session's parts are, with more tokens.
func (s *Store) partsOf(session string, tokens ...string) string {
	return s.subject(append([]string{"data", "part", token(session)}, tokens...)...)
}

// split stores body in parts under a subject, names them in m, and returns the first one's sequence number.
func (s *Store) split(ctx context.Context, m *nats.Msg, body []byte, under string) (first uint64, err error) {
	for i, part := range slices.Collect(slices.Chunk(body, s.partSize)) {
		seq, err := s.data.put(ctx, &nats.Msg{Subject: under + "." + strconv.Itoa(i), Data: part})
		if err != nil {
			s.discard(under, 0)
			return 0, err
		}
		if i == 0 {
			first = seq
		}
	}
	m.Data = nil
	m.Header.Set(partsHeader, under)
	m.Header.Set(sizeHeader, strconv.Itoa(len(body)))
	return first, nil
}

// discard removes parts that nothing will name, up to seq unless that is 0, if NATS is there to do it.
func (s *Store) discard(under string, seq uint64) {
	ctx, cancel := briefly()
	defer cancel()
	_ = s.data.purge(ctx, under+".>", seq)
}

// orphanAge is when the unnamed parts of a shared value are taken to have lost their writer.
const orphanAge = time.Hour

// sweep removes the parts of values under a subject that their key does not name.
// settled says, from a value's newest part, that it cannot come to be named.
func (s *Store) sweep(ctx context.Context, under string, settled func(newest message) bool) error {
	parts, err := s.data.subjects(ctx, under+".>")
	if err != nil {
		return err
	}
	versions := map[string]bool{}
	for _, part := range parts {
		versions[part[:strings.LastIndexByte(part, '.')]] = true
	}
	for version := range versions {
		t := strings.Split(version, ".") // PREFIX.data.part.SESSION.value.BUCKET.KEY.ID
		if len(t) != 8 {
			continue
		}
		newest, err := s.data.last(ctx, version+".*")
		if err != nil {
			return err
		}
		if newest.Sequence == 0 || !settled(newest) {
			continue
		}
		value, err := s.data.last(ctx, s.valuesOf(t[3], t[5], t[6]))
		if err == nil && value.Header.Get(partsHeader) != version {
			err = s.data.purge(ctx, version+".*", newest.Sequence)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// sweepShared removes what writers of shared values left when they died.
func (s *Store) sweepShared(ctx context.Context, olderThan time.Duration) error {
	now, err := s.data.now(ctx)
	if err != nil {
		return err
	}
	return s.sweep(ctx, s.partsOf("", "value"), func(part message) bool { return now.Sub(part.Time) >= olderThan })
}

func sizeOf(m message) int {
	if size, err := strconv.Atoi(m.Header.Get(sizeHeader)); err == nil {
		return size
	}
	return len(m.Data)
}

// body returns what m holds or names.
func (s *Store) body(ctx context.Context, m message) ([]byte, error) {
	under := m.Header.Get(partsHeader)
	if under == "" {
		return m.Data, nil
	}
	var body []byte
	for i, size := 0, sizeOf(m); len(body) < size; i++ {
		part, err := s.data.last(ctx, fmt.Sprintf("%s.%d", under, i))
		if err != nil {
			return nil, err
		}
		if len(part.Data) == 0 {
			return nil, errNoPart
		}
		body = append(body, part.Data...)
	}
	return body, nil
}

package natsstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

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

// discard removes parts that nothing will name, if NATS is there to do it.
func (s *Store) discard(under string) {
	ctx, cancel := briefly()
	defer cancel()
	_ = s.data.purge(ctx, under+".>", 0)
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

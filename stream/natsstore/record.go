package natsstore

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

// The kinds of record in a session's subject.
const (
	opened = "o"
	event  = "e"
	closed = "c"
)

// A record is a message in a session's subject. Its id is
// WRITER.KIND.COUNT, so the last alone tells the session's owner and length.
type record struct {
	message
	writer string // from Store.unique
	kind   string
	count  int64 // the events so far, including this one
}

func recordID(writer, kind string, count int64) string {
	return writer + "." + kind + "." + strconv.FormatInt(count, 10)
}

func parseRecord(m message) (r record, err error) {
	if fields := strings.Split(idOf(m), "."); len(fields) == 3 {
		r = record{message: m, writer: fields[0], kind: fields[1]}
		if r.count, err = strconv.ParseInt(fields[2], 10, 64); err == nil && r.count >= 0 {
			return r, nil
		}
	}
	return record{}, fmt.Errorf("message %d on the NATS subject %s was not written by ohfw; remove it", m.Sequence, m.Subject)
}

// owner returns the id of the node that held the session after r, or "".
func (r record) owner() string {
	if r.kind == closed {
		return ""
	}
	node, _, _ := strings.Cut(r.writer, "-")
	return node
}

func (s *Store) logOf(session string) string { return s.subject("log", token(session)) }

// tip returns a session's last record, or an error that wraps stream.ErrNotFound.
func (s *Store) tip(ctx context.Context, session string) (record, error) {
	if err := stream.CheckName(session); err != nil {
		return record{}, err
	}
	m, err := s.log.last(ctx, s.logOf(session))
	if err != nil {
		return record{}, err
	}
	if m.Sequence == 0 {
		return record{}, noSession(session)
	}
	return parseRecord(m)
}

func noSession(session string) error {
	return fmt.Errorf("session %q: %w", session, stream.ErrNotFound)
}

func (s *Store) decode(ctx context.Context, r record) (e core.Event, err error) {
	line, err := s.body(ctx, r.message)
	if err == nil {
		e, err = core.ParseEvent(string(line))
	}
	if err != nil {
		return e, fmt.Errorf("session %q, event %d: %w", lastName(r.Subject), r.count-1, err)
	}
	return e, nil
}

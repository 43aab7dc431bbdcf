package natsstore

import (
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ohfw/ohfw/core"
)

// ackWait is how long an append waits before it takes the way that retries.
const ackWait = 500 * time.Millisecond

// acksOf returns the subject on which JetStream acknowledges a node's records
// of a session. Followers listen there too, so waking them costs no message.
func (s *Store) acksOf(node, sessionToken string) string { return s.subject("ack", node, sessionToken) }

func (s *Store) receiveAck(m *nats.Msg) {
	if w := s.writerOf(lastName(m.Subject)); w != nil {
		select {
		case w.acks <- m.Data:
		default:
		}
	}
}

// try publishes a record once, and returns its sequence number, or 0 if its fate is unknown.
func (w *writer) try(m *nats.Msg) uint64 {
	if m.Reply = w.ackSubject; w.store.nc.PublishMsg(m) != nil {
		return 0
	}
	w.timer.Reset(ackWait)
	defer w.timer.Stop()
	for {
		select {
		case text := <-w.acks:
			seq, _ := strconv.ParseUint(core.Object(text).Get("seq"), 10, 64)
			// A refusal has no number, and a late word of an earlier record has an old one.
			if seq == 0 || seq > w.seq {
				return seq
			}
		case <-w.timer.C:
			return 0
		}
	}
}

// announce wakes the followers after a change that was acknowledged elsewhere.
func (w *writer) announce() {
	_ = w.store.nc.Publish(w.ackSubject, fmt.Appendf(nil, `{"seq":%d}`, w.seq))
}

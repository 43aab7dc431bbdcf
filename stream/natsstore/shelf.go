package natsstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A shelf is a JetStream stream. Its methods wait through an outage.
type shelf struct {
	store  *Store
	stream jetstream.Stream
	name   string
}

// A message is one that a shelf holds. The zero message means that there is none.
type message = jetstream.RawStreamMsg

// query is JetStream's request for stored messages.
type query struct {
	Seq      uint64 `json:"seq,omitempty"`
	Last     string `json:"last_by_subj,omitempty"`
	Next     string `json:"next_by_subj,omitempty"`
	Batch    int    `json:"batch,omitempty"`
	MaxBytes int    `json:"max_bytes,omitempty"`
}

const idHeader = "Ohfw-Id"

var errConflict = errors.New("another writer came first")

func (h shelf) last(ctx context.Context, subject string) (message, error) {
	return h.get(ctx, query{Last: subject})
}

// after returns the first message that follows seq and matches subject.
func (h shelf) after(ctx context.Context, subject string, seq uint64) (message, error) {
	return h.get(ctx, query{Next: subject, Seq: seq + 1})
}

// get asks the leader. The client's GetMsg would ask any replica, which may lag.
func (h shelf) get(ctx context.Context, q query) (m message, err error) {
	request, _ := json.Marshal(q)
	err = h.store.retry(ctx, func(ctx context.Context) error {
		reply, err := h.store.nc.RequestWithContext(ctx, "$JS.API.STREAM.MSG.GET."+h.name, request)
		if err != nil {
			return err
		}
		var answer struct {
			Error   *jetstream.APIError
			Message struct {
				Subject    string
				Seq        uint64
				Hdrs, Data []byte
				Time       time.Time
			}
		}
		if err := json.Unmarshal(reply.Data, &answer); err != nil {
			return err
		}
		if answer.Error != nil && answer.Error.ErrorCode != jetstream.JSErrCodeMessageNotFound {
			return answer.Error
		}
		got := answer.Message
		if m = (message{Subject: got.Subject, Sequence: got.Seq, Data: got.Data, Time: got.Time}); len(got.Hdrs) > 0 {
			m.Header, err = nats.DecodeHeadersMsg(got.Hdrs)
		}
		return err
	})
	return m, err
}

// batch returns up to n of the messages that follow seq on a subject, in order
// and without gaps. It returns none only if there is none.
func (h shelf) batch(ctx context.Context, subject string, seq uint64, n int) ([]message, error) {
	if found := h.fromReplica(ctx, query{Next: subject, Seq: seq + 1, Batch: n, MaxBytes: 1 << 20}); len(found) > 0 {
		return found, nil
	}
	m, err := h.after(ctx, subject, seq)
	if m.Sequence == 0 {
		return nil, err
	}
	return []message{m}, err
}

// fromReplica returns as much of a batch as any replica gives without trouble.
func (h shelf) fromReplica(ctx context.Context, q query) (found []message) {
	nc := h.store.nc
	sub, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return nil
	}
	defer func() { _ = sub.Unsubscribe() }()
	request, _ := json.Marshal(q)
	if nc.PublishRequest("$JS.API.DIRECT.GET."+h.name, sub.Subject, request) != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, firstAttempt)
	defer cancel()
	for previous := "0"; ; {
		m, err := sub.NextMsgWithContext(ctx)
		if err != nil || m.Header.Get("Status") != "" || m.Header.Get(jetstream.LastSequenceHeader) != previous {
			return found
		}
		previous = m.Header.Get(jetstream.SequenceHeader)
		seq, err := strconv.ParseUint(previous, 10, 64)
		if err != nil {
			return found
		}
		found = append(found, message{Subject: q.Next, Sequence: seq, Header: m.Header, Data: m.Data})
	}
}

// put stores a message and returns its sequence number.
func (h shelf) put(ctx context.Context, m *nats.Msg) (seq uint64, err error) {
	err = h.store.retry(ctx, func(ctx context.Context) (err error) {
		seq, err = h.store.publish(ctx, m)
		return err
	})
	return seq, err
}

// publish makes one attempt to store a message.
func (s *Store) publish(ctx context.Context, m *nats.Msg) (uint64, error) {
	ack, err := s.js.PublishMsg(ctx, m, jetstream.WithRetryAttempts(0))
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}

// swap stores a message exactly once under a unique id, if the last on its
// subject is still previous. Otherwise it returns errConflict. The condition
// makes the server refuse a duplicate however late it comes, so the id is not
// a Nats-Msg-Id, which every replica would hold in memory.
func (h shelf) swap(ctx context.Context, m *nats.Msg, id string, previous uint64) (uint64, error) {
	stamp(m, id, previous)
	seq, err := h.put(ctx, m)
	if err == nil || codeOf(err) != jetstream.JSErrCodeStreamWrongLastSequence {
		return seq, err
	}
	// What came first may be this message, whose acknowledgement was lost.
	first, err := h.after(ctx, m.Subject, previous)
	if err == nil && idOf(first) != id {
		return 0, errConflict
	}
	return first.Sequence, err
}

func stamp(m *nats.Msg, id string, previous uint64) {
	if m.Header == nil {
		m.Header = nats.Header{}
	}
	m.Header.Set(idHeader, id)
	m.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(previous, 10))
}

func idOf(m message) string { return m.Header.Get(idHeader) }

// purge removes the messages that match subject, up to and including seq, or all if that is 0.
func (h shelf) purge(ctx context.Context, subject string, seq uint64) error {
	options := []jetstream.StreamPurgeOpt{jetstream.WithPurgeSubject(subject)}
	if seq > 0 {
		options = append(options, jetstream.WithPurgeSequence(seq+1))
	}
	return h.store.retry(ctx, func(ctx context.Context) error { return h.stream.Purge(ctx, options...) })
}

// now returns the time by the clock that stamps the shelf's messages.
func (h shelf) now(ctx context.Context) (now time.Time, err error) {
	err = h.inspect(ctx, func(_ context.Context, fresh jetstream.Stream) error {
		now = fresh.CachedInfo().TimeStamp
		return nil
	})
	return now, err
}

// subjects returns the subjects that match filter and have messages.
func (h shelf) subjects(ctx context.Context, filter string) (subjects []string, err error) {
	err = h.inspect(ctx, func(ctx context.Context, fresh jetstream.Stream) error {
		info, err := fresh.Info(ctx, jetstream.WithSubjectFilter(filter))
		if err == nil {
			subjects = slices.Collect(maps.Keys(info.State.Subjects))
		}
		return err
	})
	return subjects, err
}

// inspect passes look a handle of its own, because Info writes to the handle.
func (h shelf) inspect(ctx context.Context, look func(context.Context, jetstream.Stream) error) error {
	return h.store.retry(ctx, func(ctx context.Context) error {
		fresh, err := h.store.js.Stream(ctx, h.name)
		if err != nil {
			return err
		}
		if group := fresh.CachedInfo().Cluster; group != nil && group.Name != "" && group.Leader == "" {
			return fmt.Errorf("the stream has no leader: %w", nats.ErrNoResponders)
		}
		return look(ctx, fresh)
	})
}

package natsstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ohfw/ohfw/core"
)

// MaxPayload is the most bytes in a request to a session's owner, or in its reply.
const MaxPayload = 16 << 20

// ErrNoReply is wrapped by the error of a request that may have reached the
// owner but got no reply, as when the owner died meanwhile.
var ErrNoReply = errors.New("the session's owner did not reply, so the request may or may not have taken effect")

// What one node says to another, on the subject PREFIX.node.ID.VERB.SESSION.
const (
	verbHolds = "holds" // Does this writer of yours hold the session?
	verbBusy  = "busy"  // Are you working on this call?
	verbTaken = "taken" // I have taken the session over.
	verbAsk   = "ask"
	verbAny   = "any" // Will any of you deal with this? Its ID is everyone.
)

const everyone = "all"

const (
	outcomeHeader  = "Ohfw-Outcome"
	outcomeNotHere = "not-here"
	outcomeFailed  = "failed"
	outcomeDeaf    = "deaf"
	callHeader     = "Ohfw-Call"
	timeoutHeader  = "Ohfw-Timeout"
)

// Handler answers a request from [Store.Ask] or [Store.AskAny]. Calls overlap.
// ctx ends at the asker's deadline, or when the store closes. Only an error's
// text reaches the asker, except that ErrNoOwner stays itself.
type Handler func(ctx context.Context, session string, request []byte) (reply []byte, err error)

// Serve sets the handler for requests to this node. Call it before opening sessions.
func (s *Store) Serve(handler Handler) { s.handler.Store(&handler) }

// Ask passes a request to the handler of the node that holds a session, at most
// once, and returns its reply. If the owner is silent, Ask waits until it
// answers or its lease runs out. An error that wraps [ErrNoOwner] means that no
// handler acted, so the caller may open the session itself. One that wraps
// [stream.ErrLocked] means that the owner has no handler. See also [ErrNoReply].
func (s *Store) Ask(ctx context.Context, session string, request []byte) ([]byte, error) {
	if err := checkSize("request", request); err != nil {
		return nil, err
	}
	for {
		node, state, err := s.owner(ctx, session)
		if err != nil {
			return nil, err
		}
		if state == holding {
			if reply, err := s.ask(ctx, node, session, request); !unsent(err) {
				return reply, err
			}
		}
		if err := sleep(ctx, s.cfg.LeaseTimeout/20); err != nil {
			return nil, err
		}
	}
}

// AskAny passes a short request to the handler of every node, this one included,
// whoever holds the session. It reports whether one soon returned without an error.
func (s *Store) AskAny(ctx context.Context, session string, request []byte) bool {
	_, answered := s.probe(ctx, everyone, verbAny, session, string(request))
	return answered
}

// unsent reports whether a request that failed cannot have reached anybody.
func unsent(err error) bool {
	return !errors.Is(err, ErrNoReply) && (errors.Is(err, nats.ErrNoResponders) || errors.Is(err, nats.ErrReconnectBufExceeded))
}

func checkSize(what string, payload []byte) error {
	if len(payload) > MaxPayload {
		return core.Errorf(core.ErrTooLarge, "the %s has %d bytes, over the limit of 16 MiB", what, len(payload))
	}
	return nil
}

func (s *Store) ask(ctx context.Context, node Node, session string, request []byte) ([]byte, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	m, err := s.offer(ctx, request, func() {})
	if err != nil {
		return nil, err
	}
	m.Subject = s.subject("node", node.ID, verbAsk, token(session))
	if deadline, ok := ctx.Deadline(); ok {
		m.Header.Set(timeoutHeader, time.Until(deadline).String())
	}
	call := s.unique()
	m.Header.Set(callHeader, call)
	go func() { cancel(s.watch(ctx, node, session, call)) }()
	reply, err := s.nc.RequestMsgWithContext(ctx, m)
	switch {
	case err == nil:
	case unsent(err):
		return nil, err
	case errors.Is(context.Cause(ctx), ErrNoReply):
		return nil, context.Cause(ctx)
	default:
		return nil, fmt.Errorf("session %q: %w: %w", session, ErrNoReply, err)
	}
	switch reply.Header.Get(outcomeHeader) {
	case outcomeDeaf:
		return nil, fmt.Errorf("%w, which takes no requests", locked(session, node))
	case outcomeNotHere:
		return nil, fmt.Errorf("session %q: %w", session, ErrNoOwner)
	case outcomeFailed:
		return nil, errors.New(string(reply.Data))
	}
	answer, err := s.fetch(ctx, reply)
	if err != nil {
		return nil, fmt.Errorf("%w: %v", ErrNoReply, err)
	}
	return answer, nil
}

// watch returns why a reply can no longer be expected. NATS drops messages
// for a client that is away, so a live owner is asked whether it has the call.
func (s *Store) watch(ctx context.Context, node Node, session, call string) error {
	for doubts := 0; doubts < 2; { // The request or the reply may be on its way.
		if err := sleep(ctx, s.cfg.LeaseTimeout/4); err != nil {
			return err
		}
		if answer, answered := s.probe(ctx, node.ID, verbBusy, session, call); len(answer) > 0 {
			doubts = 0
		} else if answered {
			doubts++
		} else if now, _, err := s.owner(ctx, session); err != nil || now != node {
			break
		}
	}
	return fmt.Errorf("session %q: %w", session, ErrNoReply)
}

// probe asks a node a question. The answer is the node's terms for yes, and empty for no.
func (s *Store) probe(ctx context.Context, node, verb, session, about string) (answer []byte, answered bool) {
	ctx, cancel := context.WithTimeout(ctx, min(s.cfg.LeaseTimeout/4, firstAttempt))
	defer cancel()
	reply, err := s.nc.RequestWithContext(ctx, s.subject("node", node, verb, token(session)), []byte(about))
	if err != nil {
		return nil, false
	}
	return reply.Data, true
}

// receive hears other nodes. It must not block, or this node would seem dead.
func (s *Store) receive(m *nats.Msg) {
	tokens, session := strings.Split(m.Subject, "."), lastName(m.Subject)
	w := s.writerOf(session)
	held := w != nil && w.ctx.Err() == nil
	_, busy := s.calls.Load(string(m.Data))
	switch verb := tokens[len(tokens)-2]; {
	case verb == verbHolds && held && w.id == string(m.Data), verb == verbBusy && busy:
		_ = m.Respond(s.terms())
	case verb == verbHolds, verb == verbBusy:
		_ = m.Respond(nil)
	case verb == verbTaken && held:
		s.spawn(w.doubt)
	case verb == verbAsk && held && !s.serves():
		_ = m.RespondMsg(&nats.Msg{Header: nats.Header{outcomeHeader: {outcomeDeaf}}})
	case verb == verbAsk && held:
		s.calls.Store(m.Header.Get(callHeader), nil)
		go s.answer(m, session)
	case verb == verbAsk:
		_ = m.RespondMsg(refusal(ErrNoOwner))
	case verb == verbAny && s.serves():
		go func() {
			if _, err := s.handle(m, session); err == nil {
				_ = m.Respond(nil)
			}
		}()
	}
}

func refusal(err error) *nats.Msg {
	if errors.Is(err, ErrNoOwner) {
		return &nats.Msg{Header: nats.Header{outcomeHeader: {outcomeNotHere}}}
	}
	return &nats.Msg{Header: nats.Header{outcomeHeader: {outcomeFailed}}, Data: fmt.Appendf(nil, "%.4096v", err)}
}

func (s *Store) answer(m *nats.Msg, session string) {
	defer s.calls.Delete(m.Header.Get(callHeader))
	answer, err := s.handle(m, session)
	ctx, cancel := context.WithTimeout(s.ctx, s.cfg.OutageTimeout)
	defer cancel()
	var reply *nats.Msg
	if err == nil {
		reply, err = s.offer(ctx, answer, cancel)
	}
	if err != nil {
		reply = refusal(err)
	}
	err = s.retry(ctx, func(context.Context) error { return m.RespondMsg(reply) })
	if err == nil && reply.Header.Get(partsHeader) != "" {
		<-ctx.Done()
	}
}

func (s *Store) handle(m *nats.Msg, session string) (reply []byte, err error) {
	handler, ctx := s.handler.Load(), s.ctx
	if timeout, err := time.ParseDuration(m.Header.Get(timeoutHeader)); err == nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	request, err := s.fetch(ctx, m)
	if err != nil {
		return nil, err
	}
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("the owner of session %q panicked: %v", session, value)
		}
	}()
	if reply, err = (*handler)(ctx, session, request); err != nil {
		return nil, err
	}
	return reply, checkSize("reply", reply)
}

// offer returns a message that carries payload. A large one stays here until
// ctx ends, for the receiver to fetch in parts; fetched is called after the last.
func (s *Store) offer(ctx context.Context, payload []byte, fetched func()) (*nats.Msg, error) {
	if len(payload) <= s.partSize {
		return &nats.Msg{Header: nats.Header{}, Data: payload}, nil
	}
	sub, err := s.nc.Subscribe(s.subject("offer", s.unique()), func(m *nats.Msg) {
		if from, err := strconv.Atoi(string(m.Data)); err == nil && from >= 0 && from < len(payload) {
			to := min(from+s.partSize, len(payload))
			if _ = m.Respond(payload[from:to]); to == len(payload) {
				fetched()
			}
		}
	})
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = sub.Unsubscribe() })
	return &nats.Msg{Header: nats.Header{partsHeader: {sub.Subject}, sizeHeader: {strconv.Itoa(len(payload))}}}, nil
}

// fetch returns the payload of a message from offer.
func (s *Store) fetch(ctx context.Context, m *nats.Msg) (payload []byte, err error) {
	source := m.Header.Get(partsHeader)
	if source == "" {
		return m.Data, nil
	}
	for size := min(sizeOf(message{Header: m.Header}), MaxPayload); len(payload) < size && err == nil; {
		err = s.retryFor(ctx, s.cfg.LeaseTimeout, func(ctx context.Context) error {
			part, err := s.nc.RequestWithContext(ctx, source, strconv.AppendInt(nil, int64(len(payload)), 10))
			if err != nil {
				return err
			}
			if payload = append(payload, part.Data...); len(part.Data) == 0 {
				return errNoPart
			}
			return nil
		})
	}
	return payload, err
}

package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/stream/natsstore"
)

const (
	// handover is the pause between attempts while a session changes hands.
	handover = 50 * time.Millisecond
	// A wait is passed to the owner in parts, so that it ends there soon after its client leaves.
	waitPart = 20 * time.Second
	// glance is how long an owner has to report what only it knows.
	glance = 2 * time.Second
)

// A forwarded order is a line of JSON, and then the action's arguments. Its reply
// is a tag, and then the stored event, a value or a refusal.
const (
	tagDone    = '+'
	tagRefused = '-'
)

type refusal struct {
	Status int      `json:"status"`
	Reason *failure `json:"reason"`
}

// Questions for a session's owner, which change nothing.
const (
	verbPresence = "presence"
	verbWait     = "wait"
)

func unknownOutcome(err error) error {
	return failf(http.StatusBadGateway, "outcome_unknown", "the input may or may not have been stored: %v; look at the session's last events before you send it again", err)
}

// ask passes an order to a session's owner, at most once.
func (s *Server) ask(ctx context.Context, id string, o order) ([]byte, error) {
	head, _ := json.Marshal(o)
	reply, err := s.cluster.Ask(ctx, id, append(append(head, '\n'), o.args...))
	var refused refusal
	switch {
	case err != nil:
		return nil, err
	case len(reply) > 0 && reply[0] == tagDone:
		return reply[1:], nil
	case len(reply) > 0 && json.Unmarshal(reply[1:], &refused) == nil && refused.Reason != nil:
		refused.Reason.status = refused.Status
		return nil, refused.Reason
	}
	return nil, fmt.Errorf("%w: its reply cannot be read, so run the same version of ohfw on every node", natsstore.ErrNoReply)
}

// forward has an order carried out once, by the session's owner or else by this
// node. It tries again only when it is certain that nothing was done.
func (s *Server) forward(r *request, o order) (*ohfw.Session, core.Event, error) {
	ctx, cancel := context.WithTimeout(r.Context(), readTimeout)
	defer cancel()
	for {
		if s.live(r.session) == nil {
			switch reply, err := s.ask(ctx, r.session, o); {
			case errors.Is(err, natsstore.ErrNoOwner):
				if s.refer(ctx, r.session) && pause(ctx, handover) {
					continue
				}
			case errors.Is(err, natsstore.ErrNoReply):
				return nil, core.Event{}, unknownOutcome(err)
			case err != nil || len(reply) == 0:
				return nil, core.Event{}, err
			default:
				stored, err := core.ParseEvent(string(reply))
				return nil, stored, err
			}
		}
		// An opening that is cut short would leave a session that was taken over unattended.
		session, stored, err := s.carryOut(context.WithoutCancel(ctx), r.session, s.exists(ctx, r.session), o)
		if session == nil && errors.Is(err, natsstore.ErrUnavailable) {
			go s.startTakeover(r.session) // This node may have claimed it, and then no other looks for it.
		}
		if !elsewhere(err) {
			return session, stored, err
		}
		if !pause(ctx, handover) {
			return nil, stored, failf(http.StatusServiceUnavailable, "unavailable", "no node took the input within %v, and nothing was stored: %v; try again", readTimeout, err)
		}
	}
}

// elsewhere reports whether an order was left undone because another node has the session.
func elsewhere(err error) bool {
	return errors.Is(err, stream.ErrLocked) || errors.Is(err, natsstore.ErrLost)
}

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// applyFenced carries out an order on a session that may have been taken over.
// An error that wraps one of the store's means that nothing was stored.
func (s *Server) applyFenced(session *ohfw.Session, o order) (core.Event, error) {
	if err := session.Stream().Sync(); err != nil {
		return core.Event{}, err
	}
	stored, err := s.apply(session, o)
	if errors.Is(err, natsstore.ErrLost) || errors.Is(err, natsstore.ErrUnavailable) {
		err = unknownOutcome(err)
	}
	return stored, err
}

// answer serves another node's order for a session that this node holds.
func (s *Server) answer(ctx context.Context, id string, payload []byte) ([]byte, error) {
	var o order
	head, args, _ := bytes.Cut(payload, []byte("\n"))
	if err := json.Unmarshal(head, &o); err != nil {
		return nil, err
	}
	if o.Verb == verbAdopt {
		return nil, s.volunteer(ctx, id)
	}
	o.args = core.Object(args)
	reply, err := s.answerOrder(ctx, id, o)
	switch {
	case err == nil:
		return append([]byte{tagDone}, reply...), nil
	case errors.Is(err, natsstore.ErrNoOwner), errors.Is(err, errDraining), elsewhere(err):
		return nil, natsstore.ErrNoOwner
	}
	f := s.explain(&request{Request: &http.Request{Method: "forwarded", Pattern: o.Verb}, session: id}, err)
	return append([]byte{tagRefused}, core.ObjectOf(refusal{f.status, f})...), nil
}

func (s *Server) answerOrder(ctx context.Context, id string, o order) ([]byte, error) {
	if o.Verb != verbPresence && o.Verb != verbWait {
		_, stored, err := s.carryOut(context.WithoutCancel(ctx), id, func() error {
			if s.live(id) == nil {
				return natsstore.ErrNoOwner
			}
			return nil
		}, o)
		if err != nil || o.Verb != verbAppend {
			return nil, err
		}
		return stored.AppendJSON(nil), nil
	}
	session := s.live(id)
	if session == nil {
		return nil, natsstore.ErrNoOwner
	}
	if o.Verb == verbPresence {
		return json.Marshal(s.presenceOf(session))
	}
	status, err := session.Wait(ctx)
	if err != nil {
		return nil, natsstore.ErrNoOwner // The asker goes on waiting, wherever the session is by then.
	}
	return json.Marshal(status)
}

// waitElsewhere waits for the agent of a session that another node had, also
// through a change of owner. It returns nil if ctx ends first.
func (s *Server) waitElsewhere(ctx context.Context, id string) (status *agent.Status) {
	for {
		part, cancel := context.WithTimeout(ctx, waitPart)
		reply, err := s.ask(part, id, order{Verb: verbWait})
		cancel()
		if err == nil && json.Unmarshal(reply, &status) == nil {
			return status
		}
		if errors.Is(err, natsstore.ErrNoOwner) { // The next round finds whoever has it then.
			if f, ok := errors.AsType[*failure](s.adopt(ctx, id)); ok && f.Code == codeOtherWorkspace {
				return nil
			}
		}
		if !pause(ctx, 5*handover) {
			return nil
		}
	}
}

// presence is what only a session's owner knows.
type presence struct {
	Live        bool            `json:"live"`
	Owner       *natsstore.Node `json:"owner,omitempty"`
	Subscribers []stream.Status `json:"subscribers"`
}

func (s *Server) presenceOf(session *ohfw.Session) presence {
	p := presence{Live: true, Subscribers: append([]stream.Status{}, session.Stream().Subscribers()...)}
	if s.cluster != nil {
		p.Owner = new(s.cluster.Node())
	}
	return p
}

// presences returns each session's presence. One whose owner is silent is not live.
func (s *Server) presences(ctx context.Context, ids ...string) []presence {
	ctx, cancel := context.WithTimeout(ctx, glance)
	defer cancel()
	all := make([]presence, len(ids))
	var group errgroup.Group
	group.SetLimit(128)
	for i, id := range ids {
		all[i].Subscribers = []stream.Status{}
		if session := s.live(id); session != nil {
			all[i] = s.presenceOf(session)
		} else if s.cluster != nil {
			group.Go(func() error {
				reply, err := s.ask(ctx, id, order{Verb: verbPresence})
				if err != nil {
					return err
				}
				return json.Unmarshal(reply, &all[i])
			})
		}
	}
	_ = group.Wait()
	return all
}

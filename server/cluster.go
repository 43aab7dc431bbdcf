package server

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/stream/natsstore"
)

// cluster is a store that several servers share. [natsstore.Store] has the contracts.
type cluster interface {
	Node() natsstore.Node
	Serve(natsstore.Handler)
	Ask(ctx context.Context, session string, request []byte) ([]byte, error)
	AskAny(ctx context.Context, session string, request []byte) bool
	Abandoned(ctx context.Context) iter.Seq2[string, error]
	Takeovers(session string) int
	HandOn(session string)
}

var _ cluster = (*natsstore.Store)(nil)

// maxAdoptions is how many sessions a node takes over at once.
const maxAdoptions = 16

// join makes the server a node, if its store is shared, until it drains.
func (s *Server) join() {
	s.member, s.leave = context.WithCancel(context.Background())
	if s.cluster, _ = s.store.(cluster); s.cluster == nil {
		return
	}
	if n := s.host.Settings().NATS; n.URL != "" && !strings.Contains(n.URL, "@") && n.CredentialsFile+n.NKeyFile+n.Token+n.User+n.TLSCert == "" {
		s.cfg.Logger.Warn("NATS asks for no credentials, so commands that reach it could change any session and approve their own actions; set them in nats-server and [nats]")
	}
	s.adoptions = make(chan struct{}, maxAdoptions)
	s.keeper.onOpen = s.opened
	s.keeper.onDrain = func(session *ohfw.Session) {
		if !atRest(session) {
			s.cluster.HandOn(session.ID())
		}
	}
	s.cluster.Serve(s.answer)
	go func() {
		for id, err := range s.cluster.Abandoned(s.member) {
			if err == nil {
				s.startTakeover(id)
			} else if !errors.Is(err, natsstore.ErrUnavailable) { // The store reports an outage.
				s.warn("cannot look for sessions whose owner is gone", "", err)
			}
		}
	}()
}

// opened prepares a session of which this node has become the owner.
func (s *Server) opened(session *ohfw.Session) (stray bool, err error) {
	context.AfterFunc(session.Stream().Context(), func() {
		cause := context.Cause(session.Stream().Context())
		if !errors.Is(cause, stream.ErrClosed) {
			s.keeper.drop(session)
		}
		if errors.Is(cause, natsstore.ErrUnavailable) {
			s.startTakeover(session.ID())
		}
	})
	place, err := s.settleWorkspace(session)
	if err == nil {
		err = s.inherit(session, place)
	}
	switch {
	case err != nil && s.cluster.Takeovers(session.ID()) > 0:
		s.cluster.HandOn(session.ID())
	case err == nil && place == different:
		err = otherWorkspace(session)
	}
	return place == absent, err
}

// startTakeover waits for a turn, and then takes a session over in the background.
func (s *Server) startTakeover(id string) {
	select {
	case s.adoptions <- struct{}{}:
		go func() {
			defer func() { <-s.adoptions }()
			s.takeOver(s.member, id)
		}()
	case <-s.member.Done():
	}
}

func (s *Server) warn(what, id string, err error) {
	s.cfg.Logger.Warn(what, "session", id, "error", s.host.Secrets().Hide(err.Error()))
}

// takeOver opens a session that has lost its owner, unless another node is first. It outlasts an outage.
func (s *Server) takeOver(ctx context.Context, id string) {
	err := s.adopt(ctx, id)
	for errors.Is(err, natsstore.ErrUnavailable) && pause(ctx, time.Second) {
		err = s.adopt(ctx, id)
	}
	if err != nil && ctx.Err() == nil && !elsewhere(err) && !errors.Is(err, stream.ErrNotFound) {
		s.warn("cannot take a session over", id, err)
	}
}

// adopt has a session opened, by a node that has its workspace if there is one.
func (s *Server) adopt(ctx context.Context, id string) error {
	if s.refer(ctx, id) {
		return nil
	}
	return s.open(ctx, id)
}

func (s *Server) open(ctx context.Context, id string) error {
	return s.keeper.use(context.WithoutCancel(ctx), ohfw.SessionConfig{ID: id}, s.exists(ctx, id), func(*ohfw.Session) error { return nil })
}

// inherit settles an agent that was cut short. It goes on only if a server was
// running it, and its workspace is here. Otherwise the log says that it is paused,
// so that no later owner starts it.
func (s *Server) inherit(session *ohfw.Session, place place) error {
	takeovers := s.cluster.Takeovers(session.ID())
	if takeovers > 0 {
		s.cfg.Logger.Info("took a session over", "session", session.ID())
	}
	if session.Status().Cause != agent.CauseInterrupted {
		return nil
	}
	last, err := stream.Tail(session.Stream().Context(), s.store, session.ID(), stream.Query{
		Kinds: []string{core.KindMessage, core.KindChangeAgentState}, Source: core.SourceUser, Limit: 1,
	})
	if err != nil || len(last) > 0 && last[0].Requested() == core.StatePaused {
		return err
	}
	request := func(state core.State, reason string) error {
		_, err := session.Append(core.NewAction(core.SourceUser, core.KindChangeAgentState, core.StateArgs{State: state, Thought: reason}))
		return err
	}
	var reason string
	switch {
	case takeovers == 0:
		return request(core.StatePaused, "The server found the agent interrupted. Resume it to go on.")
	case place != present:
		reason = fmt.Sprintf("The session has lost its owner, and no running node has its workspace %s. Resume it once one has.", session.Workspace())
	case takeovers >= natsstore.MaxTakeovers:
		reason = fmt.Sprintf("The session has lost its owner %d times in a row, and may be the cause. Resume it to go on.", takeovers)
	default:
		if err = request(core.StateRunning, fmt.Sprintf("Resumed after a takeover by %v.", s.cluster.Node())); !errors.Is(err, ohfw.ErrUnguarded) {
			return err
		}
		reason = fmt.Sprintf("The session has changed owners, and %v.", err)
	}
	s.cfg.Logger.Warn("left an agent paused", "session", session.ID(), "reason", reason)
	return request(core.StatePaused, reason)
}

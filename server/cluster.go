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
	Abandoned(ctx context.Context) iter.Seq2[string, error]
	Takeovers(session string) int
	HandOn(session string)
}

var _ cluster = (*natsstore.Store)(nil)

// maxAdoptions is how many sessions a node takes over at once.
const maxAdoptions = 16

// join makes the server a node, if its store is shared, until it drains.
func (s *Server) join() {
	var ctx context.Context
	ctx, s.leave = context.WithCancel(context.Background())
	if s.cluster, _ = s.store.(cluster); s.cluster == nil {
		return
	}
	if n := s.host.Settings().NATS; n.URL != "" && !strings.Contains(n.URL, "@") && n.CredentialsFile+n.NKeyFile+n.Token+n.User+n.TLSCert == "" {
		s.cfg.Logger.Warn("NATS asks for no credentials, so commands that reach it could change any session and approve their own actions; set them in nats-server and [nats]")
	}
	turns := make(chan struct{}, maxAdoptions)
	takeOver := func(id string) {
		select {
		case turns <- struct{}{}:
		case <-ctx.Done():
			return
		}
		go func() {
			defer func() { <-turns }()
			s.takeOver(ctx, id)
		}()
	}
	s.keeper.onOpen = func(session *ohfw.Session) error {
		context.AfterFunc(session.Stream().Context(), func() {
			cause := context.Cause(session.Stream().Context())
			if !errors.Is(cause, stream.ErrClosed) {
				s.keeper.drop(session)
			}
			if errors.Is(cause, natsstore.ErrUnavailable) {
				takeOver(session.ID())
			}
		})
		err := s.inherit(session)
		if err != nil && s.cluster.Takeovers(session.ID()) > 0 {
			s.cluster.HandOn(session.ID())
		}
		return err
	}
	s.keeper.onDrain = func(session *ohfw.Session) {
		if !atRest(session) {
			s.cluster.HandOn(session.ID())
		}
	}
	s.cluster.Serve(s.answer)
	go func() {
		for id, err := range s.cluster.Abandoned(ctx) {
			if err == nil {
				takeOver(id)
			} else if !errors.Is(err, natsstore.ErrUnavailable) { // The store reports an outage.
				s.warn("cannot look for sessions whose owner is gone", "", err)
			}
		}
	}()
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

func (s *Server) adopt(ctx context.Context, id string) error {
	return s.keeper.use(context.WithoutCancel(ctx), ohfw.SessionConfig{ID: id}, s.exists(ctx, id), func(*ohfw.Session) error { return nil })
}

// inherit settles an agent that was cut short. It goes on only if a server was
// running it. Otherwise the log says that it is paused, so that no later owner starts it.
func (s *Server) inherit(session *ohfw.Session) error {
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
	if err != nil || len(last) > 0 && core.State(last[0].Args.String("agent_state")) == core.StatePaused {
		return err
	}
	request := core.StateArgs{State: core.StatePaused}
	switch {
	case takeovers == 0:
		request.Thought = "The server found the agent interrupted. Resume it to go on."
	case takeovers >= natsstore.MaxTakeovers:
		request.Thought = fmt.Sprintf("The session has lost its owner %d times in a row, and may be the cause. Resume it to go on.", takeovers)
		s.cfg.Logger.Warn("left an agent paused", "session", session.ID(), "reason", request.Thought)
	default:
		request = core.StateArgs{State: core.StateRunning, Thought: fmt.Sprintf("Resumed after a takeover by %v.", s.cluster.Node())}
	}
	_, err = session.Append(core.NewAction(core.SourceUser, core.KindChangeAgentState, request))
	return err
}

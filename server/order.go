package server

import (
	"context"
	"time"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
)

// order is input for a session's writer, in a form that can pass between nodes.
type order struct {
	Verb string `json:"verb"`

	// For verbAppend: the user's action.
	Kind    string        `json:"kind,omitempty"`
	Timeout time.Duration `json:"timeout_ns,omitempty"`
	args    core.Object

	// For a decision.
	Action int64  `json:"action,omitempty"`
	Remark string `json:"remark,omitempty"`
}

const (
	verbAppend  = "append"
	verbApprove = "approve"
	verbReject  = "reject"
	verbPause   = "pause"
	verbResume  = "resume"
	verbStop    = "stop"
	verbDrop    = "drop-safeguards"
)

// accept durably appends the user's action to the request's session.
func (s *Server) accept(r *request, action core.Event) (session *ohfw.Session, stored core.Event, err error) {
	if action, err = action.Normalize(); err != nil {
		return nil, action, invalidf("%v", err)
	}
	return s.submit(r, order{Verb: verbAppend, Kind: action.Action, Timeout: action.Timeout, args: action.Args})
}

// submit is the only way from a request to an existing session's writer. It
// returns no session if another node carried the order out.
func (s *Server) submit(r *request, o order) (*ohfw.Session, core.Event, error) {
	if s.cluster != nil {
		return s.forward(r, o)
	}
	return s.carryOut(r.Context(), r.session, s.exists(r.Context(), r.session), o)
}

// exists returns a check that keeps the keeper from creating a session.
func (s *Server) exists(ctx context.Context, id string) func() error {
	return func() error {
		if s.host.Live(id) != nil {
			return nil
		}
		_, err := s.store.Len(ctx, id)
		return err
	}
}

// carryOut applies an order here, opening the session if check allows.
func (s *Server) carryOut(ctx context.Context, id string, check func() error, o order) (session *ohfw.Session, stored core.Event, err error) {
	apply := s.apply
	if s.cluster != nil {
		apply = s.applyFenced
	}
	err = s.keeper.use(ctx, ohfw.SessionConfig{ID: id}, check, func(open *ohfw.Session) (err error) {
		session = open
		stored, err = apply(open, o)
		return err
	})
	return session, stored, err
}

// apply returns the stored event only for verbAppend.
func (s *Server) apply(session *ohfw.Session, o order) (stored core.Event, err error) {
	switch o.Verb {
	case verbAppend:
		return session.Append(core.Event{Source: core.SourceUser, Action: o.Kind, Args: o.args, Timeout: o.Timeout})
	case verbApprove, verbReject:
		return stored, session.Decide(o.Action, o.Verb == verbApprove, o.Remark)
	case verbPause:
		return stored, session.Pause()
	case verbResume:
		return stored, session.Resume()
	case verbStop:
		return stored, session.Stop()
	case verbDrop:
		_, err = session.DropSafeguards()
		return stored, err
	}
	return stored, invalidf("the session's owner does not know the order %.40q; run the same version of ohfw on every node", o.Verb)
}

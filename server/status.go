package server

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

const (
	maxDigests = 64
	maxListed  = 100 // open actions in a status
)

// status is where a session stands.
type status struct {
	ID        string       `json:"id"`
	Events    int64        `json:"events"`
	Updated   time.Time    `json:"updated,omitzero"`
	Task      string       `json:"task,omitempty"`
	Workspace string       `json:"workspace,omitempty"`
	Agent     agent.Status `json:"agent"`
	Open      []openAction `json:"open"`
	// Safeguards are those that the session keeps.
	Safeguards []string `json:"safeguards,omitempty"`
	// Problem says why the session has ended, if the store failed.
	Problem string `json:"problem,omitempty"`
	presence
}

// openAction is an action without an answer.
type openAction struct {
	ID       int64       `json:"id"`
	Action   string      `json:"action"`
	Time     time.Time   `json:"timestamp,omitzero"`
	Question *core.Event `json:"question,omitempty"`
	asked    core.Ref
}

// digest is what a log says up to some event. Each event is read into it once.
type digest struct {
	mu      sync.Mutex
	status  status
	open    map[int64]openAction
	guarded core.Safeguards
}

// digests keeps the digests of recently asked sessions.
type digests struct {
	mu     sync.Mutex
	byID   map[string]*digest
	recent []string // the latest last
}

func (c *digests) of(session string) *digest {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byID == nil {
		c.byID = map[string]*digest{}
	}
	if c.byID[session] == nil {
		c.byID[session] = &digest{}
	}
	c.recent = append(slices.DeleteFunc(c.recent, func(id string) bool { return id == session }), session)
	if len(c.recent) > maxDigests {
		delete(c.byID, c.recent[0])
		c.recent = slices.Delete(c.recent, 0, 1)
	}
	return c.byID[session]
}

// read returns the status that the stored log records.
func (d *digest) read(ctx context.Context, store stream.Store, session string) (status, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	same := false // The session may have been deleted, and made again.
	for e, err := range store.Read(ctx, session, max(d.status.Events-1, 0)) {
		if err != nil {
			return status{}, err
		}
		same = d.status.Events > 0 && e.Time.Equal(d.status.Updated)
		break
	}
	if !same {
		d.status, d.open = status{ID: session, Agent: agent.Status{State: core.StateLoading}}, map[int64]openAction{}
		d.guarded = core.Safeguards{}
	}
	for e, err := range store.Read(ctx, session, d.status.Events) {
		if err != nil {
			return status{}, err
		}
		d.apply(e)
	}
	result := d.status
	result.Open = []openAction{}
	for _, id := range slices.Sorted(maps.Keys(d.open)) {
		if action := d.open[id]; len(result.Open) < maxListed || action.asked.Valid {
			result.Open = append(result.Open, action)
		}
	}
	names, logged := d.guarded.Names()
	if logged {
		result.Safeguards = names
		return result, nil
	}
	var err error
	result.Safeguards, err = stream.UnloggedSafeguards(ctx, store, session)
	return result, err
}

func (d *digest) apply(e core.Event) {
	d.guarded.Apply(e)
	d.status.Events, d.status.Updated = e.ID+1, e.Time
	d.status.Agent.Apply(e)
	byUser := e.Source == core.SourceUser && e.Plugin == ""
	switch about, open := d.open[e.About.ID]; {
	case e.NeedsAnswer():
		d.open[e.ID] = openAction{ID: e.ID, Action: strings.Clone(e.Action), Time: e.Time}
	case e.Action == "" && e.Cause.Valid:
		delete(d.open, e.Cause.ID)
	case byUser && e.Action == core.KindMessage && d.status.Task == "":
		d.status.Task = fmt.Sprintf("%.200s", e.Args.String("content"))
	case !open || !e.About.Valid:
	case asks(e):
		about.asked = core.RefTo(e.ID)
		d.open[about.ID] = about
	case byUser && e.Action == core.KindChangeAgentState:
		about.asked = core.Ref{}
		d.open[about.ID] = about
	}
}

func (s *Server) status(r *request) error {
	result, err := s.digests.of(r.session).read(r.Context(), s.store, r.session)
	if err != nil {
		return err
	}
	for i, action := range result.Open {
		if action.asked.Valid {
			question, err := stream.EventAt(r.Context(), s.store, r.session, action.asked.ID)
			if err != nil {
				return err
			}
			result.Open[i].Question = &question
		}
	}
	if result.Workspace, err = stream.Workspace(r.Context(), s.store, r.session); err != nil {
		return err
	}
	if err := s.faultOf(r.session, result.Events); err != nil {
		result.Problem = s.host.Secrets().Hide(err.Error())
	}
	result.presence = s.presences(r.Context(), r.session)[0]
	return r.reply(http.StatusOK, result)
}

// live returns the session if this host is writing it. It opens nothing.
func (s *Server) live(id string) *ohfw.Session {
	if session := s.host.Live(id); session != nil && session.Stream().Context().Err() == nil {
		return session
	}
	return nil
}

// asks reports whether e is the verdict that holds an action for the user.
func asks(e core.Event) bool { return e.Asks() && e.About.Valid }

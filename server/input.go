package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/trajectory"
)

const maxWait = 3600 // seconds

// waiting returns the context of a wait, which ends early if the server closes.
func (s *Server) waiting(r *request, seconds int64) (context.Context, func()) {
	wait := time.Duration(seconds) * time.Second
	r.allow(wait)
	ctx, cancel := context.WithTimeout(r.Context(), wait)
	detach := context.AfterFunc(s.ended, func() { time.AfterFunc(lastWrite/2, cancel) })
	return ctx, func() {
		detach()
		cancel()
	}
}

// receipt is the response to input.
type receipt struct {
	event            core.Event
	answer, question *core.Event
	agent            *agent.Status
}

// send answers 200 if the outcome has come, and 202 if the input is only stored.
func (c receipt) send(r *request) error {
	status, body := http.StatusAccepted, appendEvent(nil, `{"event":`, c.event)
	switch {
	case c.answer != nil:
		status, body = http.StatusOK, appendEvent(body, `,"answer":`, *c.answer)
	case c.question != nil:
		body = appendEvent(body, `,"question":`, *c.question)
	case c.agent != nil:
		status, body = http.StatusOK, fmt.Appendf(body, `,"agent":%s`, core.ObjectOf(c.agent))
	}
	r.send(status, append(body, "}\n"...))
	return nil
}

func (s *Server) message(r *request) error {
	var body struct {
		Content   string   `json:"content"`
		ImageURLs []string `json:"image_urls"`
	}
	wait := r.number("wait", 0, 0, maxWait)
	switch err := cmp.Or(r.fault, r.decode(&body)); {
	case err != nil:
		return err
	case strings.TrimSpace(body.Content) == "" && len(body.ImageURLs) == 0:
		return invalidf(`the message is empty; send {"content":"TEXT"}`)
	case !s.host.Settings().EventStream.Has(config.SubscriberAgent):
		return failf(http.StatusConflict, "no_agent", `no agent would read the message; add "agent_controller" to [event_stream] subscribers`)
	}
	session, stored, err := s.accept(r, core.NewAction(core.SourceUser, core.KindMessage, core.MessageArgs{Content: body.Content, ImageURLs: body.ImageURLs}))
	if err != nil {
		return err
	}
	result := receipt{event: stored}
	if wait > 0 {
		ctx, cancel := s.waiting(r, wait)
		defer cancel()
		if session == nil {
			result.agent = s.waitElsewhere(ctx, r.session)
		} else if status, err := session.Wait(ctx); err == nil {
			result.agent = &status
		} else if err := lostOutcome(session, stored.ID); err != nil {
			return err
		}
	}
	return result.send(r)
}

func (s *Server) action(r *request) error {
	var body struct {
		Action  string      `json:"action"`
		Args    core.Object `json:"args"`
		Timeout float64     `json:"timeout"`
	}
	wait := r.number("wait", 0, 0, maxWait)
	switch err := cmp.Or(r.fault, r.decode(&body)); {
	case err != nil:
		return err
	case body.Action == "" || len(body.Action) > 64:
		return invalidf(`"action" must name a kind in at most 64 characters, as in {"action":"run","args":{"command":"ls"}}; GET api/kinds lists them`)
	case core.IsReserved(body.Action):
		return invalidf("%q steers the session and is no action to run; use messages, pause, resume, stop, approve, reject or drop-safeguards", body.Action)
	case body.Timeout < 0 || body.Timeout > 1e9:
		return invalidf(`"timeout" must be a number of seconds from 0 to 1e9`)
	}
	action := core.NewAction(core.SourceUser, body.Action, body.Args)
	action.Timeout = time.Duration(body.Timeout * float64(time.Second))
	session, stored, err := s.accept(r, action)
	if err != nil {
		return err
	}
	result := receipt{event: stored}
	if wait > 0 {
		ctx, cancel := s.waiting(r, wait)
		defer cancel()
		// Only the wait ends with ctx. The action is stored, and goes on.
		events := s.store.Follow(ctx, r.session, stored.ID+1)
		if session != nil {
			events = session.Events(ctx, stored.ID+1)
		}
		for e, err := range events {
			if err != nil {
				break // The wait is over, or the session has ended.
			}
			if e.Answers(stored.ID) {
				result.answer = &e
				break
			}
			if asks(e) && e.About.ID == stored.ID {
				result.question = &e
				break
			}
		}
		if err := lostOutcome(session, stored.ID); err != nil && result.answer == nil {
			return err
		}
	}
	return result.send(r)
}

func (s *Server) decide(verb string) func(*request) error {
	return func(r *request) error {
		var body struct {
			Remark string `json:"remark"`
		}
		action := r.eventID()
		if err := cmp.Or(r.fault, r.decode(&body)); err != nil {
			return err
		}
		return s.command(r, order{Verb: verb, Action: action, Remark: body.Remark})
	}
}

func (s *Server) steer(verb string) func(*request) error {
	return func(r *request) error {
		if err := r.decode(&struct{}{}); err != nil {
			return err
		}
		return s.command(r, order{Verb: verb})
	}
}

func (s *Server) command(r *request, o order) error {
	if _, _, err := s.submit(r, o); err != nil {
		return err
	}
	return r.reply(http.StatusAccepted, map[string]bool{"accepted": true})
}

// created is the response that names a new session.
type created struct {
	ID        string `json:"id"`
	Workspace string `json:"workspace,omitempty"`
	Note      string `json:"note,omitempty"`
}

// newID returns the id that a client chose, or else a new one.
func newID(chosen string) (string, error) {
	if chosen == "" {
		return stream.NewID(), nil
	}
	if err := stream.CheckName(chosen); err != nil {
		return "", invalidf("%v", err)
	}
	return chosen, nil
}

func (s *Server) create(r *request) (err error) {
	var body struct {
		ID        string `json:"id"`
		Workspace string `json:"workspace"`
	}
	if err := r.decode(&body); err != nil {
		return err
	}
	if r.session, err = newID(body.ID); err != nil {
		return err
	}
	if body.Workspace != "" {
		if info, err := os.Stat(body.Workspace); err != nil || !info.IsDir() || !filepath.IsAbs(body.Workspace) {
			return invalidf("the workspace %.300q must be the absolute path of a folder on the server; leave it out to use the server's own", body.Workspace)
		}
	}
	made := created{ID: r.session}
	err = s.keeper.use(r.Context(), ohfw.SessionConfig{ID: r.session, Workspace: body.Workspace}, func() error {
		_, err := s.store.Len(r.Context(), r.session)
		if err == nil {
			return fmt.Errorf("session %q: %w", r.session, trajectory.ErrExists)
		} else if !errors.Is(err, stream.ErrNotFound) {
			return err
		}
		if deleted := s.host.Live(r.session); deleted != nil {
			_ = deleted.Close(r.Context()) // It has no log to save.
		}
		return nil
	}, func(session *ohfw.Session) error {
		made.Workspace = session.Workspace()
		return nil
	})
	if err != nil {
		return err
	}
	return r.reply(http.StatusCreated, made)
}

func (s *Server) fork(r *request) error {
	var body struct {
		ID string `json:"id"`
		At *int64 `json:"at"`
	}
	if err := r.decode(&body); err != nil {
		return err
	}
	id, err := newID(body.ID)
	if err != nil {
		return err
	}
	total, err := s.store.Len(r.Context(), r.session)
	if err != nil {
		return err
	}
	at := *cmp.Or(body.At, new(total-1))
	if err := trajectory.Fork(r.Context(), s.store, r.session, id, at); err != nil {
		return err
	}
	note := fmt.Sprintf("This is a fork of %s at event %d. It has the same workspace, whose files are not rewound.", r.session, at)
	return r.reply(http.StatusCreated, created{ID: id, Note: note})
}

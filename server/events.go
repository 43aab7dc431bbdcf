package server

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

const (
	defaultPage = 100
	maxPage     = 1000
	maxCauses   = 25  // in one chain
	maxChain    = 100 // with the verdicts and decisions about them
)

// clipLength returns the number of characters to which texts are cut, or 0, or notes a fault.
func (r *request) clipLength() int { return int(r.number("clip", 0, 32, core.MaxEventSize)) }

// clip cuts each text in e to at most n characters, and marks an event that it changes.
func clip(e core.Event, n int) core.Event {
	if n == 0 || e.Size() <= n {
		return e
	}
	clipped := false
	cut := func(text string) string {
		if len(text) <= n {
			return text
		}
		if start := fmt.Sprintf("%.*s", n, text); len(start) < len(text) {
			clipped = true
			return start + "…"
		}
		return text
	}
	e.Content, e.Args, e.Extras, e.More = cut(e.Content), e.Args.MapText(cut), e.Extras.MapText(cut), e.More.MapText(cut)
	if clipped {
		e.More = e.More.With("clipped", true)
	}
	return e
}

// events sends a page of a log, one event at a time, so that its size costs no memory.
func (s *Server) events(r *request) error {
	q := stream.Query{
		From: r.number("from", 0, 0, anyID), Before: r.number("before", anyID, 0, anyID), Limit: int(r.number("limit", defaultPage, 1, maxPage)),
		Source: core.Source(r.choice("source", "user", "agent", "environment")), Text: r.query.Get("q"),
		Kinds: strings.FieldsFunc(strings.Join(r.query["kind"], ","), func(c rune) bool { return c == ',' || c == ' ' }),
	}
	backward, length := r.choice("direction", "forward", "backward") == "backward", r.clipLength()
	if r.fault != nil {
		return r.fault
	}
	total, err := s.store.Len(r.Context(), r.session)
	if err != nil {
		return err
	}
	q.Before = min(q.Before, total)
	next := core.NoID
	if backward {
		lowest := q.From
		if q, err = s.lastMatches(r.Context(), r.session, q); err != nil {
			return err
		}
		if q.From > lowest {
			next = q.From
		}
	}

	r.w.Header().Set("Content-Type", "application/json")
	out := bufio.NewWriterSize(r, 32<<10)
	_, _ = out.WriteString(`{"events":[`) // Only the client can fail here and below.
	found, rest := 0, core.Object("")
	if q.From < q.Before {
		for e, err := range stream.Search(r.Context(), s.store, r.session, q) {
			if err != nil {
				// The status is sent, and the events before the damage are worth having.
				rest = rest.With("problem", s.explain(r, err).Message)
				break
			}
			line := out.AvailableBuffer()
			if found > 0 {
				line = append(line, ',')
			}
			if _, err := out.Write(clip(e, length).AppendJSON(append(line, '\n'))); err != nil {
				return nil
			}
			if found++; !backward && found == q.Limit && e.ID+1 < q.Before {
				next = e.ID + 1
			}
		}
	}
	if rest = rest.With("total", total); next != core.NoID {
		rest = rest.With("next", next)
	}
	_, _ = fmt.Fprintf(out, "],%s\n", rest[1:])
	_ = out.Flush()
	return nil
}

// lastMatches narrows q to the span of its last q.Limit matches. Unlike
// [stream.Tail] it keeps only their ids, as a page of events may be gigabytes.
func (s *Server) lastMatches(ctx context.Context, session string, q stream.Query) (stream.Query, error) {
	if len(q.Kinds) == 0 && q.Source == "" && q.Text == "" {
		q.From = max(q.From, q.Before-int64(q.Limit))
		return q, nil
	}
	var ids []int64
	for end, size := q.Before, int64(q.Limit); end > q.From && len(ids) < q.Limit; size = min(2*size, 16384) {
		window := q
		window.From, window.Before, window.Limit = max(end-size, q.From), end, 0
		for e, err := range stream.Search(ctx, s.store, session, window) {
			if err != nil {
				return q, err
			}
			ids = append(ids, e.ID)
		}
		end = window.From
	}
	slices.Sort(ids)
	if len(ids) == 0 {
		q.Before = q.From
		return q, nil
	}
	if q.Before = ids[len(ids)-1] + 1; len(ids) >= q.Limit {
		q.From = ids[len(ids)-q.Limit]
	}
	return q, nil
}

// noEvent returns err, or what it means if it says that an event was not found.
func (s *Server) noEvent(r *request, id int64, err error) error {
	if errors.Is(err, stream.ErrNotFound) && s.exists(r.Context(), r.session)() == nil {
		return failf(http.StatusNotFound, "not_found", "session %q has no event %d; its status says how many it has", r.session, id)
	}
	return err
}

func (s *Server) event(r *request) error {
	id, length := r.eventID(), r.clipLength()
	if r.fault != nil {
		return r.fault
	}
	e, err := stream.EventAt(r.Context(), s.store, r.session, id)
	if err != nil {
		return s.noEvent(r, id, err)
	}
	r.send(http.StatusOK, append(appendEvent(nil, "", clip(e, length)), '\n'))
	return nil
}

// chain sends an event, what led to it, and the verdicts, decision and answer of its action.
func (s *Server) chain(r *request) error {
	id, length := r.eventID(), r.clipLength()
	if r.fault != nil {
		return r.fault
	}
	var chain struct {
		Events []core.Event `json:"events"`
		More   bool         `json:"more"`
	}
	for e, err := range stream.Chain(r.Context(), s.store, r.session, id, maxCauses) {
		if err != nil {
			return s.noEvent(r, id, err)
		}
		if chain.Events = append(chain.Events, clip(e, length)); len(chain.Events) > maxChain {
			chain.Events = slices.Delete(chain.Events, 1, 2)
		}
	}
	chain.More = len(chain.Events) > 0 && chain.Events[0].Parent().Valid
	return r.reply(http.StatusOK, chain)
}

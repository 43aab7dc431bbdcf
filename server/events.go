package server

import (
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

// events sends a page of a log, one parcel at a time, so that its size costs no memory.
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
	total, err := s.length(r.Context(), r.session)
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
	var p parcel
	p.addText(`{"events":[`)
	found, separator, rest := 0, "\n", core.Object("")
	for from := q.From; from < q.Before && found < q.Limit; {
		if found > 0 && s.deliver(r.Context(), r, &p) != nil {
			return nil // The response is cut short, as its JSON shows.
		}
		from, err = s.scan(r.Context(), r.session, from, q.Before, func(e core.Event) bool {
			if q.Match(e) {
				p.addText(separator)
				p.addEvent(r.session, e, length, &s.shelf)
				found, separator = found+1, ",\n"
			}
			return found < q.Limit && !p.full()
		})
		if err != nil {
			// The status is sent, and the events before the damage are worth having.
			rest = rest.With("problem", s.explain(r, err).Message)
			break
		}
		if !backward && found == q.Limit && from < q.Before {
			next = from
		}
	}
	if rest = rest.With("total", total); next != core.NoID {
		rest = rest.With("next", next)
	}
	p.addText("]," + string(rest[1:]) + "\n")
	_ = s.deliver(r.Context(), r, &p)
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
		start := max(end-size, q.From)
		for from := start; from < end; {
			var err error
			from, err = s.scan(ctx, session, from, end, func(e core.Event) bool {
				if q.Match(e) {
					ids = append(ids, e.ID)
				}
				return true
			})
			if err != nil {
				return q, err
			}
		}
		end = start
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
	var p parcel
	err := s.inTurn(r.Context(), func() error {
		e, err := stream.EventAt(r.Context(), s.store, r.session, id)
		if err == nil {
			p.addEvent(r.session, e, length, &s.shelf)
		}
		return err
	})
	if err != nil {
		return s.noEvent(r, id, err)
	}
	p.addText("\n")
	r.w.Header().Set("Content-Type", "application/json")
	_ = s.deliver(r.Context(), r, &p) // A response that is cut short is not valid JSON.
	return nil
}

// chain sends an event, what led to it, and the verdicts, decision and answer of its action.
func (s *Server) chain(r *request) error {
	id, length := r.eventID(), r.clipLength()
	if r.fault != nil {
		return r.fault
	}
	links, more, err := s.packChain(r.Context(), r.session, id, length)
	if err != nil {
		return s.noEvent(r, id, err)
	}
	var p parcel
	p.addText(`{"events":[`)
	for i, link := range links {
		if i > 0 {
			p.addText(",")
		}
		p.addParcel(link)
	}
	p.addText(fmt.Sprintf(`],"more":%t}`+"\n", more))
	r.w.Header().Set("Content-Type", "application/json")
	_ = s.deliver(r.Context(), r, &p) // A response that is cut short is not valid JSON.
	return nil
}

// packChain returns a parcel for each event of a chain, and whether more led to the first.
// Once they hold a full parcel's bytes between them, the rest only refer to their events.
func (s *Server) packChain(ctx context.Context, session string, id int64, length int) (links []*parcel, more bool, err error) {
	err = s.inTurn(ctx, func() error {
		size := 0
		for e, err := range stream.Chain(ctx, s.store, session, id, maxCauses) {
			if err != nil {
				return err
			}
			more = more || len(links) == 0 && e.Parent().Valid
			link := &parcel{}
			if size < parcelSize {
				link.addEvent(session, e, length, &s.shelf)
			} else {
				link.addGap(session, clip(e, length), length, &s.shelf)
			}
			links, size = append(links, link), size+len(link.text)
			if len(links) > maxChain {
				links = slices.Delete(links, 1, 2)
			}
		}
		return nil
	})
	return links, more, err
}

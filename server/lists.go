package server

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

func pageOf[T any](all []T, offset, limit int64) []T {
	all = all[min(offset, int64(len(all))):]
	return all[:min(limit, int64(len(all)))]
}

// findSessions returns a page of the sessions whose id or task has some text, newest
// first, and how many there are. Without a text, it summarises only that page.
func (s *Server) findSessions(ctx context.Context, text string, offset, limit int64) ([]ohfw.Summary, int, error) {
	if text != "" {
		found, err := ohfw.Sessions(ctx, s.store)
		found = slices.DeleteFunc(found, func(s ohfw.Summary) bool { return !strings.Contains(strings.ToLower(s.ID+"\n"+s.Task), text) })
		return pageOf(found, offset, limit), len(found), err
	}
	all, err := s.store.Sessions(ctx)
	if err != nil {
		return nil, 0, err
	}
	slices.SortStableFunc(all, func(a, b stream.Info) int { return b.Updated.Compare(a.Updated) })
	var page []ohfw.Summary
	for _, info := range pageOf(all, offset, limit) {
		page = append(page, ohfw.Summarize(ctx, s.store, info))
	}
	return page, len(all), ctx.Err()
}

func (s *Server) sessions(r *request) error {
	offset, limit := r.number("offset", 0, 0, anyID), r.number("limit", defaultPage, 1, maxPage)
	if r.fault != nil {
		return r.fault
	}
	found, total, err := s.findSessions(r.Context(), strings.ToLower(r.query.Get("q")), offset, limit)
	if err != nil {
		return err
	}
	type summary struct {
		ohfw.Summary
		Live bool `json:"live"`
	}
	page, ids := make([]summary, len(found)), make([]string, len(found))
	for i := range found {
		ids[i] = found[i].ID
	}
	for i, p := range s.presences(r.Context(), ids...) {
		page[i] = summary{found[i], p.Live}
	}
	return r.reply(http.StatusOK, map[string]any{"sessions": page, "total": total})
}

func (s *Server) kinds(r *request) error {
	return r.reply(http.StatusOK, map[string]any{"kinds": append([]registry.Kind{}, s.host.Registry().Kinds()...)})
}

func (s *Server) plugins(r *request) error {
	return r.reply(http.StatusOK, map[string]any{"plugins": append([]plugins.Info{}, s.host.Plugins().Plugins()...)})
}

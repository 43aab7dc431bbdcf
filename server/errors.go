package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/stream/natsstore"
	"github.com/ohfw/ohfw/trajectory"
)

// failure is an error as a client gets it.
type failure struct {
	status  int
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (f *failure) Error() string { return f.Message }

func failf(status int, code, format string, args ...any) *failure {
	return &failure{status, code, fmt.Sprintf(format, args...)}
}

func invalidf(format string, args ...any) error {
	return failf(http.StatusBadRequest, "invalid_request", format, args...)
}

var (
	errDraining = failf(http.StatusServiceUnavailable, "draining", "the server is shutting down; try again once it is back")
	errNoRoute  = failf(http.StatusNotFound, "not_found", "there is nothing at this address; openapi.json lists what there is")
)

// explain returns the failure that an error means to the client of r.
func (s *Server) explain(r *request, err error) *failure {
	f, ok := errors.AsType[*failure](err)
	switch {
	case ok:
	case errors.Is(err, stream.ErrNotFound):
		f = failf(http.StatusNotFound, "not_found", "there is no session %q; GET api/sessions lists them, and POST creates one", r.session)
	case errors.Is(err, stream.ErrLocked):
		f = failf(http.StatusConflict, "session_in_use", "%v", err)
	case errors.Is(err, stream.ErrUnfinished):
		f = failf(http.StatusConflict, "session_unfinished", "%v", err)
	case errors.Is(err, trajectory.ErrExists):
		f = failf(http.StatusConflict, "session_exists", "%v", err)
	case errors.Is(err, trajectory.ErrForkPoint):
		f = failf(http.StatusConflict, "invalid_fork_point", "%v", err)
	case errors.Is(err, registry.ErrNotHeld):
		f = failf(http.StatusConflict, "not_held", "%v; the session's status lists the actions that do", err)
	case errors.Is(err, ohfw.ErrUnguarded):
		f = failf(http.StatusConflict, "unguarded", "%v with POST api/sessions/%s/drop-safeguards", err, r.session)
	case errors.Is(err, core.ErrTooLarge):
		f = failf(http.StatusRequestEntityTooLarge, "too_large", "%v", err)
	case errors.Is(err, natsstore.ErrUnavailable):
		f = failf(http.StatusServiceUnavailable, "unavailable", "%v; try again once it is back", err)
	case errors.Is(err, stream.ErrWrite):
		f = failf(http.StatusInsufficientStorage, "store_failed", "%v; look at its last events before you send this again", err)
		s.cfg.Logger.Error("the store failed", "session", r.session, "error", s.host.Secrets().Hide(f.Message))
	case errors.Is(err, stream.ErrClosed):
		f = failf(http.StatusServiceUnavailable, "session_closed", "%v; look at its last events before you send this again", err)
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		f = failf(http.StatusServiceUnavailable, "timeout", "the store did not answer within %v; narrow a search with from and before, or try again", readTimeout)
	default:
		f = failf(http.StatusInternalServerError, "internal", "%v", err)
		s.cfg.Logger.Error("a request failed", "route", r.Method+" "+r.Pattern, "error", s.host.Secrets().Hide(f.Message))
	}
	return &failure{f.status, f.Code, s.host.Secrets().Hide(f.Message)}
}

func (s *Server) refuse(r *request, err error) {
	f := s.explain(r, err)
	if f.status == http.StatusServiceUnavailable {
		r.w.Header().Set("Retry-After", "1")
	}
	_ = r.reply(f.status, map[string]*failure{"error": f}) // A failure always encodes.
}

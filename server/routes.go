package server

import (
	"context"
	"embed"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/stream"
)

// route is one operation of openapi.json. Those under /api need the token.
type route struct {
	method, path string
	query        []string // the parameters that it takes
	handle       func(*request) error
}

const healthPath = "/healthz"

func (s *Server) routes() []route {
	const get, post, session = http.MethodGet, http.MethodPost, "/api/sessions/{session}"
	words := strings.Fields
	return []route{
		{get, healthPath, nil, s.health},
		{get, "/openapi.json", nil, serveFile},
		{get, "/api/kinds", nil, s.kinds},
		{get, "/api/plugins", nil, s.plugins},
		{get, "/api/sessions", words("q offset limit"), s.sessions},
		{post, "/api/sessions", nil, s.create},
		{get, session, nil, s.status},
		{get, session + "/events", words("from before limit direction kind source q clip"), s.events},
		{get, session + "/events/{event}", words("clip"), s.event},
		{get, session + "/events/{event}/chain", words("clip"), s.chain},
		{get, session + "/stream", words("from clip"), s.stream},
		{post, session + "/messages", words("wait"), s.message},
		{post, session + "/actions", words("wait"), s.action},
		{post, session + "/actions/{event}/approve", nil, s.decide(verbApprove)},
		{post, session + "/actions/{event}/reject", nil, s.decide(verbReject)},
		{post, session + "/pause", nil, s.steer(verbPause)},
		{post, session + "/resume", nil, s.steer(verbResume)},
		{post, session + "/stop", nil, s.steer(verbStop)},
		{post, session + "/drop-safeguards", nil, s.steer(verbDrop)},
		{post, session + "/fork", nil, s.fork},
	}
}

func (s *Server) newMux() *http.ServeMux {
	byPath := map[string]map[string]route{}
	page := []route{{http.MethodGet, "/{$}", nil, serveFile}, {http.MethodGet, "/page/{file}", nil, serveFile}}
	for _, rt := range append(s.routes(), page...) {
		if byPath[rt.path] == nil {
			byPath[rt.path] = map[string]route{}
		}
		byPath[rt.path][rt.method] = rt
	}
	byPath["/"] = nil
	mux := http.NewServeMux()
	for pattern, methods := range byPath {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			req := &request{Request: r, w: w}
			if err := s.dispatch(req, methods); err != nil {
				s.refuse(req, err)
			}
		})
	}
	return mux
}

func (s *Server) dispatch(r *request, methods map[string]route) error {
	// A load balancer addresses the health check by any name.
	if r.Pattern != healthPath {
		if err := s.checkOrigin(r); err != nil {
			return err
		}
	}
	rt, ok := methods[r.Method]
	if r.Method == http.MethodHead {
		rt, ok = methods[http.MethodGet]
	}
	switch {
	case methods == nil:
		return errNoRoute
	case !ok:
		allowed := strings.Join(slices.Sorted(maps.Keys(methods)), ", ")
		r.w.Header().Set("Allow", allowed)
		return failf(http.StatusMethodNotAllowed, "method_not_allowed", "this address takes %s, not %.20s", allowed, r.Method)
	case !strings.HasPrefix(rt.path, "/api/"):
		return rt.handle(r)
	}
	if err := s.checkToken(r); err != nil {
		return err
	}
	isStream := strings.HasSuffix(rt.path, "/stream")
	done, err := s.admit(isStream)
	if err != nil {
		return err
	}
	defer done()
	if err := r.read(rt.query); err != nil {
		return err
	}
	if r.session = r.PathValue("session"); r.session != "" {
		if err := stream.CheckName(r.session); err != nil {
			return invalidf("%v", err)
		}
	}
	r.allow(readTimeout)
	if rt.method == http.MethodGet && !isStream {
		ctx, cancel := context.WithTimeout(r.Context(), readTimeout)
		defer cancel()
		r.Request = r.WithContext(ctx)
	}
	if rt.method == http.MethodGet && r.session != "" && s.live(r.session) == nil { // Opening a session checks this too.
		if err := stream.CheckWhole(r.Context(), s.store, r.session); err != nil {
			return err
		}
	}
	return rt.handle(r)
}

// rooted returns r with a path that the mux will not redirect, since a redirect
// from the root would lose the prefix. It returns nil if it has answered r.
func rooted(w http.ResponseWriter, r *http.Request) *http.Request {
	asked, _, _ := strings.Cut(r.RequestURI, "?")
	if r.URL.Path == "" && strings.HasPrefix(asked, "/") && !strings.HasSuffix(asked, "/") {
		// The page's relative addresses need the slash after the prefix.
		w.Header().Set("Location", "./"+path.Base(asked)+"/")
		w.WriteHeader(http.StatusTemporaryRedirect)
		return nil
	}
	if clean := path.Clean("/" + r.URL.Path); clean != r.URL.Path {
		r = r.Clone(r.Context())
		r.URL.Path, r.URL.RawPath = clean, ""
	}
	return r
}

//go:embed openapi.json page/*.html page/*.css page/*.js page/*.svg
var files embed.FS

// The system's own table may lack these, or have them wrong.
func contentType(name string) string {
	return map[string]string{
		".html": "text/html; charset=utf-8", ".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8",
		".svg": "image/svg+xml", ".json": "application/json",
	}[path.Ext(name)]
}

func serveFile(r *request) error {
	name := r.URL.Path[1:]
	if name == "" {
		name = "page/index.html"
	}
	data, err := files.ReadFile(name)
	if err != nil {
		return errNoRoute
	}
	r.w.Header().Set("Content-Type", contentType(name))
	r.w.Write(data)
	return nil
}

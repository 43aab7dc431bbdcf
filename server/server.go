// Package server serves a host's sessions over HTTP: a JSON API, server-sent
// events and a timeline page. docs/http.md and openapi.json describe them.
package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/stream"
)

// DefaultIdleTimeout is the default of [Config.IdleTimeout].
const DefaultIdleTimeout = 15 * time.Minute

const (
	maxRequests = 1024 // streams at once; and other requests, waits included
	ioTimeout   = 30 * time.Second
	readTimeout = time.Minute // for a query of the store
)

// Config says who may use a server. Its zero value follows the host's [server] settings.
type Config struct {
	// Token is what clients must present: at least 12 printable ASCII characters,
	// without spaces. If the settings have none either, [Server.Token] returns a
	// new one. The host masks it like its other secrets.
	Token string
	// AllowedHosts are names, beside loopback's and the settings', that requests
	// may address. A name with a port allows only that port.
	AllowedHosts []string
	// IdleTimeout is how long a session that the server opened stays open with
	// nothing happening in it. Closing it ends its shell and other processes;
	// the next input opens it again. Zero means DefaultIdleTimeout.
	IdleTimeout time.Duration
	// Logger hears of faults that are not the client's. Nil means slog's default.
	Logger *slog.Logger
}

// Server is an [http.Handler]. To mount it under a prefix, wrap it in
// [http.StripPrefix]. It sets its own deadlines for bodies and responses.
type Server struct {
	host     *ohfw.Host
	store    stream.Store
	cfg      Config
	mux      *http.ServeMux
	keeper   *keeper
	openings openings
	digests  digests
	relays   relays
	shelf    shelf
	readers  chan struct{} // one for each turn at the store

	cluster   cluster         // nil unless the store is shared
	member    context.Context // ends when the server stops taking sessions over
	leave     context.CancelFunc
	adoptions chan struct{} // one for each takeover in progress

	ended context.Context // ends streams and waits, once the sessions are closed
	end   context.CancelFunc

	mu             sync.Mutex
	draining       bool
	streams, calls int // in progress; counted apart, so that followers cannot keep input out
	requests       sync.WaitGroup
}

// New returns a server for a host. Close it before the host. On a NATS store it
// is one node of a cluster, and starts to take over the sessions of nodes that are gone.
func New(host *ohfw.Host, cfg Config) (*Server, error) {
	settings := host.Settings().Server
	cfg.Token = cmp.Or(cfg.Token, settings.Token, rand.Text())
	if len(cfg.Token) < 12 || strings.ContainsFunc(cfg.Token, func(c rune) bool { return c <= ' ' || c > '~' }) {
		return nil, errors.New("the server's token must be at least 12 printable ASCII characters, without spaces; leave it out to have one made")
	}
	cfg.AllowedHosts = slices.Concat(cfg.AllowedHosts, settings.AllowedHosts)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())

	s := &Server{host: host, store: host.Store(), cfg: cfg, readers: make(chan struct{}, maxReaders)}
	s.relays.byID = map[string]*relay{}
	host.Secrets().Add(cfg.Token)
	s.ended, s.end = context.WithCancel(context.Background())
	s.openings.waiting = map[string]map[*context.CancelFunc]bool{}
	s.keeper = &keeper{
		host: host, idle: cmp.Or(max(cfg.IdleTimeout, 0), DefaultIdleTimeout), strayIdle: strayIdle, most: maxOpenSessions,
		log: cfg.Logger, opened: s.openings.announce, kept: map[string]*kept{},
	}
	s.mux = s.newMux()
	s.join()
	return s, nil
}

// Token returns what clients must present. The page takes it from an address
// that ends in #token=TOKEN, which browsers send to no server.
func (s *Server) Token() string { return s.cfg.Token }

// ServeHTTP implements [http.Handler].
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	setHeaders(w.Header())
	control := http.NewResponseController(w)
	// A writer that has no deadlines leaves them to its own server.
	_ = control.SetWriteDeadline(time.Now().Add(ioTimeout))
	if r.ContentLength != 0 {
		_ = control.SetReadDeadline(time.Now().Add(ioTimeout))
	}
	if r = rooted(w, r); r != nil {
		s.mux.ServeHTTP(w, r)
	}
}

// admit counts a request in, unless the server is full or draining.
func (s *Server) admit(isStream bool) (done func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	active, what := &s.calls, "requests"
	if isStream {
		active, what = &s.streams, "streams"
	}
	switch {
	case s.draining:
		return nil, errDraining
	case *active >= maxRequests:
		return nil, failf(http.StatusServiceUnavailable, "busy", "%d %s are in progress, which is the limit; end some, or try again", maxRequests, what)
	}
	*active++
	s.requests.Add(1)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		*active--
		s.requests.Done()
	}, nil
}

func (s *Server) health(r *request) error {
	s.mu.Lock()
	draining := s.draining
	s.mu.Unlock()
	if draining {
		return errDraining
	}
	return r.reply(http.StatusOK, map[string]string{"status": "ok"})
}

// Close drains the server. It refuses new requests, and gives running actions
// until ctx ends to finish. It then closes the sessions that it opened, sends
// streams their last events, and waits briefly for the requests in progress. An
// agent at work is left paused, or in a cluster goes on at another node once the
// store has closed. Held actions stay held.
func (s *Server) Close(ctx context.Context) error {
	s.mu.Lock()
	s.draining = true
	s.mu.Unlock()
	s.leave()
	err := s.keeper.close(ctx)
	s.end()

	done := make(chan struct{})
	go func() {
		s.requests.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(2 * lastWrite):
	}
	return err
}

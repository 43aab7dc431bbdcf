package mcp

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/output"
	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/plugins/sdk"
)

const (
	// refreshWait is how long steps wait, once, for a list that a server says has changed.
	refreshWait = 2 * time.Second
	// A server that never started is tried again after firstRetry, and then ever more rarely.
	firstRetry, lastRetry = 5 * time.Second, 5 * time.Minute
	// maxWarnings bounds those that wait to be logged, and maxRemarks those on one server's odd messages.
	maxWarnings, maxRemarks = 100, 20
	maxRemarkLength         = 2000
)

// session is one session's servers.
type session struct {
	Config
	box           *sandbox.Sandbox
	id, workspace string
	output        output.Config
	patience      time.Time // when steps stop waiting for starting servers
	ctx           context.Context
	stop          context.CancelFunc // called under mu, so that no link starts afterwards
	links         sync.WaitGroup

	mu       sync.Mutex
	servers  []*server
	names    names
	changed  chan struct{} // closed, and replaced, when a server's state changes
	warnings []string      // for the next call to log
}

// server is what a session knows of one server. It is guarded by session.mu.
type server struct {
	Server
	link     *link  // the latest, or nil
	tools    []tool // as last listed, kept while the server is down
	listed   bool   // it has listed its tools at some time
	failures int    // failed starts in a row
	retry    time.Time
	remarks  map[string]bool // on its odd messages, so that each is logged once
}

// newSession returns a session that can reach remote servers. The others need its box.
func newSession(cfg Config) *session {
	s := &session{Config: cfg, patience: time.Now().Add(cfg.StartWait), changed: make(chan struct{})}
	s.ctx, s.stop = context.WithCancel(context.Background())
	for _, v := range cfg.Servers {
		s.servers = append(s.servers, &server{Server: v, remarks: map[string]bool{}})
	}
	return s
}

// end closes the session, and waits for its servers to go.
func (s *session) end() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.links.Wait()
}

// update changes the session's state and wakes those who wait on it.
func (s *session) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	close(s.changed)
	s.changed = make(chan struct{})
}

// await waits until done holds or, unless it is zero, the deadline. The caller holds s.mu.
func (s *session) await(ctx context.Context, deadline time.Time, done func() bool) error {
	var expired <-chan time.Time
	for !done() && (deadline.IsZero() || time.Now().Before(deadline)) {
		if expired == nil && !deadline.IsZero() {
			expired = time.After(time.Until(deadline))
		}
		changed := s.changed
		s.mu.Unlock()
		select {
		case <-changed:
		case <-expired:
			expired = nil
		case <-ctx.Done():
		}
		s.mu.Lock()
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}

// connect returns the server's link, starting a new one if it is down. The caller holds s.mu.
func (s *session) connect(v *server) *link {
	if v.link == nil || v.link.ctx.Err() != nil {
		v.link = s.newLink(v)
	}
	return v.link
}

func (v *server) starting() bool {
	return v.link != nil && v.link.client == nil && v.link.failure == nil
}

// settle starts the servers that have never listed their tools, gives them and
// changed lists their bounded time, and names the tools. The caller holds s.mu.
func (s *session) settle(ctx context.Context, call *sdk.Call) error {
	for _, v := range s.servers {
		if !v.listed && !time.Now().Before(v.retry) {
			s.connect(v)
		}
	}
	for _, v := range s.servers {
		if err := s.await(ctx, s.patience, func() bool { return v.listed || v.failures > 0 }); err != nil {
			return err
		}
		l := v.link
		if v.starting() && !v.listed && v.failures == 0 && !l.late {
			l.late = true
			s.warn(v, "is still starting; its tools will be offered when it is ready")
		}
		if l.client != nil && !l.staleSince.IsZero() {
			if err := s.await(ctx, l.staleSince.Add(refreshWait), func() bool { return l.staleSince.IsZero() || l.failure != nil }); err != nil {
				return err
			}
		}
	}
	s.names.assign(s.servers, call.KV())
	s.logWarnings(call)
	return nil
}

// logWarnings logs the remarks that have been kept. The caller holds s.mu.
func (s *session) logWarnings(call *sdk.Call) {
	for _, warning := range s.warnings {
		call.Log(sdk.LevelWarn, warning)
	}
	s.warnings = nil
}

// warn keeps a remark for the log. The caller holds s.mu.
func (s *session) warn(v *server, format string, args ...any) {
	text := s.output.Secrets.Hide(fmt.Sprintf("the MCP server %q ", v.Name) + fmt.Sprintf(format, args...))
	if len(s.warnings) < maxWarnings && !slices.Contains(s.warnings, text) {
		s.warnings = append(s.warnings, text)
	}
}

func (s *session) list(ctx context.Context, call *sdk.Call) ([]core.Tool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.settle(ctx, call); err != nil {
		return nil, err
	}
	return s.names.offered, nil
}

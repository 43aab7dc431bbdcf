// Package plugins loads plugins into a host, and gives them what they were
// granted and no more.
//
// A [Manager] takes plugins that are linked into the program, folders with a
// plugin.toml, and those that were installed. It registers their handlers and
// guards, feeds their subscribers from each session's stream, and serves their
// requests for storage, files, HTTP and events, alike in every runtime.
//
// Package sdk is for writing a plugin.
package plugins

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/plugins/wasm"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

// Config holds what a host lends its plugins. The zero Config works.
type Config struct {
	// Registry receives the handlers and guards.
	Registry *registry.Registry
	// Store keeps the key-value stores that sessions share; by default they are
	// in memory. A session's own are in its stream's store.
	Store stream.Store
	// Sandbox confines process plugins. By default the Manager has its own.
	Sandbox *sandbox.Sandbox
	// CacheDir keeps compiled modules and plugins' descriptions between runs.
	CacheDir string
	// InstallDir holds the installed plugins, a folder each.
	InstallDir string
	// Protected are folders that no grant opens, such as OHFW_HOME. The two
	// above and a file Store's folder always are.
	Protected []string
	// Vet, if set, may refuse the manifest or the entry of a folder that is to be
	// loaded or installed. It gets the file's absolute path.
	Vet func(path string) error
	// Settings holds each plugin's own table, by the plugin's name.
	Settings map[string]map[string]any
	// Secrets are the values that plugins may be granted, by name.
	Secrets map[string]string
	// Mask is hidden in all that plugins log, print and read. Secrets are added to it.
	Mask *stream.Secrets
	// Getenv supplies granted variables and the proxy settings. By default all are empty.
	Getenv func(name string) string
	// Logger gets what plugins log and print. Nil means slog's default.
	Logger *slog.Logger
	// Linked are plugins that only a manifest with runtime = "native" loads.
	Linked []sdk.Plugin
}

// Manager holds the plugins of one host. It is safe for concurrent use.
type Manager struct {
	cfg         Config
	ownsSandbox bool
	pool        *wasm.Pool

	life       context.Context // ends at Close
	end        context.CancelFunc
	background sync.WaitGroup

	mu       sync.Mutex
	plugins  map[string]*plugin
	retiring map[*version]bool // replaced, and finishing their calls
	sessions map[string]*session
	sharedKV kvStores
	warned   sync.Map // the registry's warnings that were logged
}

// closeTimeout bounds a plugin's hooks at the end of a session or of its life.
const closeTimeout = 5 * time.Second

var errClosed = errors.New("the plugin manager is closed")

// New returns a manager with no plugins. It starts nothing.
func New(cfg Config) *Manager {
	cfg.Registry = cmp.Or(cfg.Registry, &registry.Registry{})
	cfg.Logger, cfg.Mask = cmp.Or(cfg.Logger, slog.Default()), cmp.Or(cfg.Mask, &stream.Secrets{})
	cfg.Mask.Add(slices.Collect(maps.Values(cfg.Secrets))...)
	if cfg.Store == nil {
		cfg.Store = stream.NewMemoryStore()
	}
	if cfg.Getenv == nil {
		cfg.Getenv = func(string) string { return "" }
	}
	cfg.Protected = slices.Concat(cfg.Protected, []string{cfg.CacheDir, cfg.InstallDir, storeDir(cfg.Store)})
	cfg.Protected = slices.DeleteFunc(cfg.Protected, func(dir string) bool { return dir == "" })
	m := &Manager{
		cfg: cfg, ownsSandbox: cfg.Sandbox == nil, pool: wasm.NewPool(wasm.PoolConfig{}),
		plugins: map[string]*plugin{}, retiring: map[*version]bool{}, sessions: map[string]*session{},
	}
	if m.ownsSandbox {
		m.cfg.Sandbox = sandbox.New(sandbox.Config{Protected: cfg.Protected, Secrets: cfg.Mask})
	}
	m.life, m.end = context.WithCancel(context.Background())
	return m
}

func storeDir(store stream.Store) string {
	if files, ok := store.(*stream.FileStore); ok {
		return files.Dir()
	}
	return ""
}

// session is what plugins need of one open session.
type session struct {
	stream    *stream.Stream
	workspace string
	kv        kvStores
	lineage   *lineage
	credit    *credit

	mu    sync.Mutex
	ended bool
	feeds map[feedKey]*feed
}

func (s *session) end(ctx context.Context) {
	s.detach()
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	s.credit.save(ctx)
}

// StartSession opens a session's services to plugins, and attaches their
// subscribers, now and as plugins are loaded. Each resumes from its place in the
// log, or else from the first event that was not copied there by a fork or an
// import. Call it before any action runs.
func (m *Manager) StartSession(log *stream.Stream, workspace string) error {
	s := &session{stream: log, workspace: workspace, lineage: newLineage(log), credit: newCredit(log), feeds: map[feedKey]*feed{}}
	m.mu.Lock()
	var err error
	switch {
	case m.life.Err() != nil:
		err = errClosed
	case m.sessions[log.Session()] != nil:
		err = fmt.Errorf("the session %q has been started already", log.Session())
	default:
		m.sessions[log.Session()] = s
	}
	m.mu.Unlock()
	if err != nil {
		return err
	}
	m.warn(m.cfg.Registry)
	for _, p := range m.all() {
		if err := s.attach(p); err != nil {
			m.EndSession(m.life, log.Session())
			return err
		}
	}
	return nil
}

// EndSession lets plugins release what they hold for a session. Call it after
// closing the session's stream, which is when subscribers catch up.
func (m *Manager) EndSession(ctx context.Context, id string) {
	m.mu.Lock()
	s := m.sessions[id]
	delete(m.sessions, id)
	m.mu.Unlock()
	if s != nil {
		s.end(ctx)
	}
	endSession(ctx, id, m.all())
	if m.ownsSandbox {
		m.cfg.Sandbox.EndSession(id)
	}
}

// Restart ends what one plugin runs for a session, as the session's end would.
// Its stored values stay, and its next call starts afresh.
func (m *Manager) Restart(ctx context.Context, session, name string) {
	endSession(ctx, session, slices.DeleteFunc(m.all(), func(p *plugin) bool { return p.name != name }))
}

func endSession(ctx context.Context, id string, plugins []*plugin) {
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	var ending sync.WaitGroup
	for _, p := range plugins {
		v := p.enter()
		ending.Go(func() {
			defer v.calls.Done()
			v.guest.EndSession(ctx, id)
		})
	}
	ending.Wait()
}

// Close closes every plugin, by force once ctx ends or five seconds have passed.
// Their actions fail from then on, and their guards deny.
func (m *Manager) Close(ctx context.Context) error {
	m.mu.Lock()
	m.end()
	versions, sessions := slices.Collect(maps.Keys(m.retiring)), m.sessions
	m.sessions = map[string]*session{}
	for _, p := range m.plugins {
		versions = append(versions, p.version())
	}
	m.mu.Unlock()
	for _, s := range sessions {
		s.end(ctx)
	}
	errs := make([]error, len(versions))
	var closing sync.WaitGroup
	for i, v := range versions {
		closing.Go(func() { errs[i] = v.close(ctx) })
	}
	closing.Wait()
	m.background.Wait()
	if m.ownsSandbox {
		errs = append(errs, m.cfg.Sandbox.Close())
	}
	return errors.Join(errs...)
}

// all returns the plugins, by name.
func (m *Manager) all() []*plugin {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Values(m.plugins), func(a, b *plugin) int { return cmp.Compare(a.name, b.name) })
}

func (m *Manager) session(id string) *session {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.sessions[id]
}

// announce brings the open sessions up to date with a plugin that is new or has changed.
func (m *Manager) announce(p *plugin) error {
	m.mu.Lock()
	sessions := slices.Collect(maps.Values(m.sessions))
	m.mu.Unlock()
	if len(sessions) > 0 {
		m.warn(m.cfg.Registry)
	}
	var errs []error
	for _, s := range sessions {
		errs = append(errs, s.attach(p))
	}
	return errors.Join(errs...)
}

// warn logs each of a registry's warnings once. Plugins load in any order, so a host waits for a session.
func (m *Manager) warn(r *registry.Registry) {
	for _, warning := range r.Warnings() {
		if _, again := m.warned.LoadOrStore(warning, true); !again {
			m.cfg.Logger.Warn(warning)
		}
	}
}

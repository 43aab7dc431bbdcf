// Package sandbox starts every child process of a host: confined by Landlock,
// with an allow-listed environment, and supervised so that neither it nor its
// descendants outlive their session or the host. The program that uses the
// package is never confined. docs/sandbox.md says exactly what is enforced.
package sandbox

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/ohfw/ohfw/internal/output"
	"github.com/ohfw/ohfw/internal/secret"
)

// Config holds a host's settings. The zero Config is a working sandbox.
type Config struct {
	// Disabled starts processes unconfined, on purpose. They are still supervised.
	Disabled bool
	// NoNetwork cuts the network of every confined process, loopback included.
	NoNetwork bool
	// UnixSockets lets commands make Unix sockets where Landlock is too old to confine
	// them. There they can then reach every socket that the user can, such as Docker's.
	UnixSockets bool
	// Read and Write are further files and folders for commands. "~/" is the home folder.
	Read, Write []string
	// PassEnv names further variables of the host that commands get. A name may end in "*".
	PassEnv []string
	// Env holds fixed variables for commands.
	Env map[string]string
	// SecretEnv holds variables for the processes that start with [Options.Secrets].
	// Their values are masked in output.
	SecretEnv map[string]string
	// Secrets are masked in output and spill files. The set may grow later.
	Secrets *secret.Set
	// Protected are folders and files to keep out of reach, such as OHFW_HOME and
	// the store. A workspace that holds one is refused.
	Protected []string
	// Settings are files to keep out of reach too, except in a workspace that holds
	// them, where a [GitWatch] reports their changes. Here and in Protected, devices
	// and pipes, such as /dev/null, are passed over.
	Settings []string
	// CacheDir holds a home folder for each workspace, and SpillDir a folder of
	// long output for each session. Either may lie inside a protected folder.
	// By default they are temporary, and go at Close.
	CacheDir, SpillDir string
}

// Sandbox starts the child processes of one host. It is safe for concurrent use.
type Sandbox struct {
	config Config
	home   string // the user's real home folder, or empty
	abi    int    // the version of Landlock, or 0

	mu       sync.Mutex
	closed   bool
	root     string    // holds everything temporary; made on first use
	janitor  *watchdog // removes root if the host dies
	running  map[*Process]struct{}
	sessions map[string]*session
	places   map[string]*place // by workspace
}

// session is what the sandbox holds for one session.
type session struct {
	temp string
	git  *GitWatch
}

// New returns a sandbox. It starts nothing and writes nothing until first used.
func New(config Config) *Sandbox {
	s := &Sandbox{
		abi:      landlockABI(),
		running:  map[*Process]struct{}{},
		sessions: map[string]*session{},
		places:   map[string]*place{},
	}
	if home, err := os.UserHomeDir(); err == nil {
		s.home = resolve(home)
	}
	config.Read, config.Write = s.absolute(config.Read...), s.absolute(config.Write...)
	config.Protected = slices.DeleteFunc(s.absolute(config.Protected...), isSpecial)
	config.Settings = slices.DeleteFunc(s.absolute(config.Settings...), isSpecial)
	for _, path := range config.Settings { // A command may later point a link elsewhere.
		if target := resolve(path); !slices.Contains(config.Settings, target) {
			config.Settings = append(config.Settings, target)
		}
	}
	for _, dir := range []*string{&config.CacheDir, &config.SpillDir} {
		if *dir != "" {
			*dir = resolve(s.absolute(*dir)[0])
		}
	}
	if config.Secrets == nil {
		config.Secrets = &secret.Set{}
	}
	config.Secrets.Add(slices.Collect(maps.Values(config.SecretEnv))...)
	s.config = config
	return s
}

// Available reports whether this machine can confine processes.
func (s *Sandbox) Available() bool { return s.abi > 0 }

// Confines reports whether processes are confined: the sandbox is available and not disabled.
func (s *Sandbox) Confines() bool { return s.Available() && !s.config.Disabled }

// Offline reports whether the network is to be cut: that was asked for, and the sandbox is not disabled.
func (s *Sandbox) Offline() bool { return s.config.NoNetwork && !s.config.Disabled }

// RefusesUnixSockets reports whether commands cannot make Unix sockets at all; see [Config.UnixSockets].
func (s *Sandbox) RefusesUnixSockets() bool { return s.Confines() && !s.hasUnixSockets(Options{}) }

// Output returns how to bound a session's output: with the host's secrets masked,
// and spilled to a folder that the session's processes may read.
func (s *Sandbox) Output(session string) output.Config {
	s.mu.Lock()
	defer s.mu.Unlock()
	dir, _ := s.folder(s.config.SpillDir, "spill", session) // without one, output is only cut
	return output.Config{Secrets: s.config.Secrets, SpillDir: dir}
}

// folder names the folder for key under base, which defaults to a temporary one.
func (s *Sandbox) folder(base, fallback, key string) (string, error) {
	if base == "" {
		root, err := s.tempRoot()
		if err != nil {
			return "", err
		}
		base = filepath.Join(root, fallback)
	}
	return filepath.Join(base, fmt.Sprintf("%.12x", sha256.Sum256([]byte(key)))), nil
}

var errClosed = errors.New("the sandbox is closed")

func (s *Sandbox) tempRoot() (string, error) {
	if s.closed {
		return "", errClosed
	}
	if s.root == "" {
		root, err := os.MkdirTemp("", "ohfw-")
		if err != nil {
			return "", fmt.Errorf("the sandbox needs a temporary folder; check TMPDIR: %w", err)
		}
		if s.janitor, err = removeAtExit(root); err != nil {
			return "", errors.Join(err, os.Remove(root))
		}
		s.root = resolve(root)
	}
	return s.root, nil
}

func (s *Sandbox) session(id string) *session {
	if s.sessions[id] == nil {
		s.sessions[id] = &session{}
	}
	return s.sessions[id]
}

// EndSession kills the processes of a session and removes its temporary folder.
// It returns the warning about changes to git or the settings that no [GitWatch.Report] has told,
// or "". The session may start other processes later.
func (s *Sandbox) EndSession(id string) (warning string) {
	s.mu.Lock()
	state := s.sessions[id]
	delete(s.sessions, id)
	running := slices.Collect(maps.Keys(s.running))
	s.mu.Unlock()
	for _, p := range running {
		if p.session == id {
			p.Kill()
		}
	}
	if state == nil {
		return ""
	}
	_ = removeAll(state.temp) // Close tries again, and reports
	if state.git == nil {
		return ""
	}
	return state.git.Report()
}

// Close kills every process and removes everything temporary.
func (s *Sandbox) Close() error {
	s.mu.Lock()
	s.closed = true
	running, root, janitor := slices.Collect(maps.Keys(s.running)), s.root, s.janitor
	s.mu.Unlock()
	for _, p := range running {
		p.Kill()
	}
	if root == "" {
		return nil
	}
	defer janitor.fire()
	return removeAll(root)
}

// removeAll also removes read-only folders, such as those of Go's module cache.
func removeAll(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	if root, err := os.OpenRoot(dir); err == nil {
		_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.IsDir() {
				_ = root.Chmod(name, 0o700)
			}
			return nil
		})
		_ = root.Close()
	}
	return os.RemoveAll(dir)
}

// Package sandbox starts every child process of a host. Each is confined by namespaces,
// Landlock and seccomp, and has an allow-listed environment. Neither it nor its descendants
// outlive their session or the host. The program that uses the package is never confined.
// docs/sandbox.md says exactly what is enforced.
package sandbox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/ohfw/ohfw/internal/hosts"
	"github.com/ohfw/ohfw/internal/output"
	"github.com/ohfw/ohfw/internal/secret"
)

// Config holds a host's settings. The zero Config is a working sandbox.
type Config struct {
	// Disabled starts processes unconfined, on purpose. They are still supervised.
	Disabled bool
	// NoNetwork cuts the network of every confined process, loopback included.
	NoNetwork bool
	// OpenNetwork gives commands the host's network. By default they reach only Hosts,
	// the registries in the user's own tool settings, and what Ask allows.
	OpenNetwork bool
	// Hosts are names, addresses and ranges, each with or without a port. A name may start with "*.".
	Hosts []string
	// Ask decides a host that is not open. It may block until ctx ends. Its answer holds until
	// the session ends; after an error it is asked again. Nil refuses.
	Ask func(ctx context.Context, session string, q Question) (bool, error)
	// NoNamespaces confines by Landlock and seccomp alone, as on a machine that refuses namespaces.
	NoNamespaces bool
	// MaxProcesses bounds the processes and threads of a session. The default is 4096.
	MaxProcesses int
	// MaxMemory bounds the bytes of data of each process that a command starts. Zero is no limit.
	MaxMemory int64
	// MaxPrograms bounds the programs that run at once, such as shells. The default is 512.
	MaxPrograms int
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
	home   string   // the user's real home folder, or empty
	abi    int      // the version of Landlock, or 0
	shared []string // where everybody on the machine keeps temporary files

	lookup         func(ctx context.Context, network, host string) ([]netip.Addr, error)
	userProxy      func(*url.URL) (*url.URL, error)
	readRegistries sync.Once
	namespaces     namespaces
	aliases        sync.Map      // from a workspace as it was named to its real path
	slots          chan struct{} // holds a token for each program

	mu       sync.Mutex
	closed   bool
	root     string    // holds everything temporary; made on first use
	janitor  *watchdog // removes root if the host dies
	running  map[*Process]struct{}
	sessions map[string]*session
	places   map[string]*place // by placeKey
	allowed  hosts.Rules
	adopted  Trust
	// gitSettings reads those of the user once for each workspace.
	gitSettings map[string]func() userGit
}

// session is what the sandbox holds for one session.
type session struct {
	temp string
	git  map[string]*GitWatch // by workspace
	gate *gate

	entering sync.Mutex // guards cell
	cell     *cell
}

// New returns a sandbox. It starts nothing and writes nothing until first used.
func New(config Config) *Sandbox {
	s := &Sandbox{
		abi:      landlockABI(),
		shared:   []string{"/tmp", "/var/tmp", "/dev/shm"},
		running:  map[*Process]struct{}{},
		sessions: map[string]*session{},
		places:   map[string]*place{},

		gitSettings: map[string]func() userGit{},
		allowed:     hosts.Rules{}.With(config.Hosts...),
		lookup:      net.DefaultResolver.LookupNetIP,
		userProxy:   hosts.UserProxy(os.Getenv),
		slots:       make(chan struct{}, cmp.Or(config.MaxPrograms, 512)),
	}
	config.MaxProcesses = cmp.Or(config.MaxProcesses, 4096)
	if config.NoNamespaces {
		s.namespaces.refusal = errTurnedOff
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

// Enabled reports whether the sandbox has not been disabled.
func (s *Sandbox) Enabled() bool { return !s.config.Disabled }

// Confines reports whether processes are confined: the sandbox is available and not disabled.
func (s *Sandbox) Confines() bool { return s.Available() && !s.config.Disabled }

// Offline reports whether the network is to be cut: that was asked for, and the sandbox is not disabled.
func (s *Sandbox) Offline() bool { return s.config.NoNetwork && !s.config.Disabled }

// Asks reports whether the network is closed until it is allowed.
func (s *Sandbox) Asks() bool { return s.Confines() && !s.config.NoNetwork && !s.config.OpenNetwork }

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
	return filepath.Join(base, folderName(key)), nil
}

func folderName(key string) string { return fmt.Sprintf("%.12x", sha256.Sum256([]byte(key))) }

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
		s.sessions[id] = &session{git: map[string]*GitWatch{}}
	}
	return s.sessions[id]
}

// EndSession kills the processes of a session and removes its temporary folder.
// It returns the warning about changes to git or the settings that no [GitWatch.Report] has told,
// or "". The session may start other processes later.
func (s *Sandbox) EndSession(id string) (warning string) {
	for _, p := range s.processes(id) {
		p.Kill()
	}
	s.mu.Lock()
	state := s.sessions[id]
	delete(s.sessions, id)
	s.mu.Unlock()
	if state == nil {
		return ""
	}
	if state.gate != nil {
		state.gate.withdraw()
	}
	removeTemp(state.temp)
	for _, watch := range state.git {
		warning += "\n" + watch.end()
	}
	return strings.TrimSpace(warning)
}

func (s *Sandbox) processes(session string) []*Process {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(s.running)), func(p *Process) bool { return p.session != session })
}

// Close kills every process and removes everything temporary.
func (s *Sandbox) Close() error {
	s.mu.Lock()
	s.closed = true
	running, sessions := slices.Collect(maps.Keys(s.running)), slices.Collect(maps.Keys(s.sessions))
	root, janitor := s.root, s.janitor
	s.mu.Unlock()
	for _, p := range running {
		p.Kill()
	}
	for _, id := range sessions {
		s.EndSession(id)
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

package sandbox

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/core"
)

type access int

const (
	list  access = iota // see names
	read                // and read and run files
	write               // and change anything, and use sockets
	share               // make and use files, without seeing names
)

type grant struct {
	Path   string
	Access access
}

// confinement is what holds one process. It is sent to a cell's helper.
type confinement struct {
	Grants      []grant
	Network     network
	UnixSockets bool // it may make them
	Truncates   bool // it may truncate files by name, as Landlock holds that to its grants
	// Attributes lets it change the owners, modes, times and extended attributes of files.
	// Only a view can keep that to the files that it may write.
	Attributes bool
	InCell     bool
	View       view
	// MaxProcesses and MaxMemory are resource limits. Zero leaves the host's own.
	MaxProcesses int
	MaxMemory    int64

	// These are set at its start.
	mounts *os.File // its mount namespace, in a cell
	calls  *os.File // if the host can hold its calls; see watchCalls
}

// policy works out the confinement of one process.
type policy struct {
	confinement
	home, bin string

	workspace string
	hidden    []string // real paths that no wider grant includes
	named     []string // real paths that were asked for, whole or in part
	stubs     []string // files that must seem to be there, if a cover hides them
	links     []string // the names under which they were asked for
}

var (
	systemPaths = strings.Fields(`/bin /sbin /lib /lib32 /lib64 /libx32 /usr /etc /opt /proc /sys /snap /nix/store /gnu/store
		/etc/resolv.conf /run/current-system /home/linuxbrew/.linuxbrew /var/cache/fontconfig /var/lib/dpkg /var/lib/ca-certificates`)
	devicePaths = strings.Fields(`/dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty`)

	// systemSecrets are what root could otherwise read in system folders.
	systemSecrets = strings.Fields(`/etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssl/private /etc/pki/tls/private
		/etc/ssh/ssh_host_rsa_key /etc/ssh/ssh_host_ecdsa_key /etc/ssh/ssh_host_ed25519_key /etc/krb5.keytab /etc/kubernetes /etc/letsencrypt`)
	// credentials, in the home folder, stay hidden when a folder around them is granted.
	credentials = strings.Fields(`.ssh .aws .azure .gnupg .kube .docker .netrc .npmrc .pypirc .git-credentials .password-store
		.cargo/credentials .cargo/credentials.toml .config/gcloud .config/gh .config/git/credentials .gem/credentials .ohfw .openhands`)

	// toolchains are the parts of the home folder that hold programs and no credentials.
	toolchains = strings.Fields(`.cargo/bin .cargo/env .rustup .pyenv .nvm .fnm .volta .bun/bin .deno/bin .asdf .tool-versions .rbenv .rvm
		.sdkman .ghcup .opam .local/share/mise .local/share/uv/python .local/share/uv/tools .local/share/pipx .local/pipx .local/share/fnm
		.cache/ms-playwright`)
	// installations are told by one of these beside their bin folder.
	installationSigns = strings.Fields(`pyvenv.cfg conda-meta pkg/tool lib/node_modules lib/jvm.cfg lib/rustlib`)
	// pathVariables name further toolchains and certificates.
	pathVariables = strings.Fields(`GOROOT JAVA_HOME PYENV_ROOT RUSTUP_HOME NVM_DIR VIRTUAL_ENV CONDA_PREFIX DOTNET_ROOT SSL_CERT_FILE
		SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT CARGO_HTTP_CAINFO`)
)

func (s *Sandbox) policy(o Options, program, temp string, inCell bool) (*policy, error) {
	p := &policy{home: temp, confinement: confinement{
		Network: s.networkFor(o, inCell), UnixSockets: s.hasUnixSockets(o), Truncates: s.abi >= truncateABI, InCell: inCell,
		Attributes:   inCell || needsAttributes(o),
		MaxProcesses: processLimit(s.config.MaxProcesses, inCell),
	}}
	if o.Workspace != "" {
		p.workspace = resolve(o.Workspace)
	}
	s.mu.Lock()
	hidden := slices.Concat(s.absolute(s.root, s.config.CacheDir, s.config.SpillDir), s.inHome(credentials))
	s.mu.Unlock()
	if os.Geteuid() == 0 {
		hidden = append(hidden, systemSecrets...)
	}
	for _, path := range hidden {
		p.hidden = append(p.hidden, resolve(path))
	}
	own := slices.Concat(s.config.Protected, s.config.Settings)
	for _, path := range own {
		// Each may be a link, which must not be replaced either.
		for _, spot := range []string{resolve(path), filepath.Join(resolve(filepath.Dir(path)), filepath.Base(path))} {
			trusted := slices.Contains(s.config.Settings, path) && within(p.workspace, spot)
			if !trusted && !within("/proc", spot) {
				p.hidden = append(p.hidden, spot)
			}
		}
	}

	p.Grants = append(p.Grants, grant{"/etc", list}, grant{temp, write})
	p.allow(write, devicePaths...)
	if inCell {
		p.allow(write, "/dev/ptmx")
		p.Grants = append(p.Grants, grant{"/dev", list}) // There programs look for the name of their terminal.
	}
	p.allow(read, systemPaths...)
	for _, path := range s.toolPaths(program) {
		// A command can plant links in the workspace, so none there widens access.
		target := resolve(path)
		if !within(p.workspace, path) && !within(o.Workspace, path) && !within(target, s.home) && !p.hides(target) {
			p.allow(read, path)
		}
	}
	if target := resolve(program); !p.leaves(o.Workspace, program) {
		p.Grants = append(p.Grants, grant{target, read})
	}
	for access, paths := range map[access][]string{read: o.Read, write: o.Write} {
		for _, path := range paths {
			if path = under(o.Workspace, path); p.leaves(o.Workspace, path) {
				return nil, core.Errorf(core.ErrDenied, "%s is a link that leads out of the workspace, so it cannot be granted", path)
			}
			p.allow(access, path)
		}
	}
	if o.Bare {
		return p, nil
	}

	place, err := s.place(p.workspace, o.Apart)
	if err != nil {
		return nil, err
	}
	p.home, p.MaxMemory = place.home, s.config.MaxMemory
	p.named = append(p.named, p.workspace)
	p.links = append(p.links, s.namesOf(p.workspace)...)
	p.Grants = append(p.Grants, grant{p.workspace, write}, grant{place.home, write}, grant{"/dev/shm", share})
	p.Grants = append(p.Grants, s.repositoryGrants(p.workspace)...)
	p.Grants = append(p.Grants, grant{resolve(s.goDownloads()), read})
	if spill := s.Output(o.Session).SpillDir; spill != "" && os.MkdirAll(spill, 0o700) == nil {
		p.Grants = append(p.Grants, grant{spill, read})
	}
	for access, paths := range map[access][]string{read: s.config.Read, write: s.config.Write} {
		for _, path := range paths {
			p.allowNamed(access, path, own)
		}
	}
	return p, nil
}

// The versions of Landlock from which grants cover truncation and Unix sockets.
const truncateABI, socketsABI = 3, 9

// hasUnixSockets reports whether a process may make Unix sockets. Before socketsABI
// it could connect them to Docker or D-Bus, and have programs run outside the sandbox.
func (s *Sandbox) hasUnixSockets(o Options) bool {
	return s.abi >= socketsABI || !canFilter || o.UnixSockets || s.config.UnixSockets && !o.Bare
}

// needsAttributes reports whether a process cannot do its work without changing modes and times.
func needsAttributes(o Options) bool { return !o.Bare || len(o.Write) > 0 || o.UnixSockets }

// hasMoreSockets reports whether a process may make Unix sockets although commands may not.
func (s *Sandbox) hasMoreSockets(o Options) bool {
	return s.hasUnixSockets(o) && !s.hasUnixSockets(Options{})
}

func (s *Sandbox) inHome(names []string) []string {
	var paths []string
	for _, name := range names {
		if s.home != "" {
			paths = append(paths, filepath.Join(s.home, name))
		}
	}
	return paths
}

// toolPaths returns where the user's programs and their libraries are.
func (s *Sandbox) toolPaths(program string) []string {
	paths := slices.Concat(s.inHome(toolchains), s.inHome([]string{".local/lib"}))
	for _, name := range pathVariables {
		paths = append(paths, filepath.SplitList(os.Getenv(name))...)
	}
	search := filepath.SplitList(os.Getenv("PATH"))
	paths = append(paths, search...)
	for _, bin := range append(search, filepath.Dir(program)) {
		prefix := filepath.Dir(filepath.Clean(bin))
		installed := slices.ContainsFunc(installationSigns, func(sign string) bool { return exists(filepath.Join(prefix, sign)) })
		if installed && prefix != filepath.Join(s.home, ".local") {
			paths = append(paths, prefix)
		}
	}
	return slices.DeleteFunc(paths, func(path string) bool { return !filepath.IsAbs(path) })
}

// leaves reports whether path is in the workspace only by name.
func (p *policy) leaves(workspace, path string) bool {
	return (within(workspace, path) || within(p.workspace, path)) && !within(p.workspace, resolve(path))
}

func (p *policy) hides(path string) bool {
	return slices.ContainsFunc(p.hidden, func(hidden string) bool { return within(hidden, path) })
}

// allowNamed grants a path that the user named, which may be a credential store.
func (p *policy) allowNamed(a access, path string, protected []string) {
	if p.leaves(p.workspace, path) {
		return
	}
	p.links = append(p.links, path)
	path = resolve(path)
	isProtected := slices.ContainsFunc(protected, func(other string) bool { return resolve(other) == path })
	if slices.Contains(p.hidden, path) && !isProtected {
		p.Grants = append(p.Grants, grant{path, a})
	} else {
		p.allow(a, path)
	}
}

// allow grants paths except for what is hidden beneath them. Landlock cannot
// leave out part of a folder, so such a folder is granted entry by entry.
func (p *policy) allow(a access, paths ...string) {
	for _, path := range paths {
		p.links = append(p.links, path)
		p.allowReal(a, resolve(path))
	}
}

func (p *policy) allowReal(a access, path string) {
	if slices.Contains(p.hidden, path) {
		return
	}
	p.named = append(p.named, path)
	var split, hidesFolder bool
	for _, hidden := range p.hidden {
		if within(path, hidden) {
			info, err := os.Stat(hidden)
			split = split || a == write || err == nil
			hidesFolder = hidesFolder || err != nil || info.IsDir()
		}
	}
	if !split {
		p.Grants = append(p.Grants, grant{path, a})
		return
	}
	if !hidesFolder {
		p.Grants = append(p.Grants, grant{path, list})
	}
	for _, entry := range readDir(path) {
		if entry.Type()&fs.ModeSymlink == 0 {
			p.allowReal(a, filepath.Join(path, entry.Name()))
		}
	}
}

package plugins

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/internal/textfile"
	"github.com/ohfw/ohfw/internal/wire"
)

const (
	recordFile   = "grant.json"
	recordFormat = 1
)

// record is what an operator granted, and to which bytes. An installed plugin
// has one beside its manifest.
type record struct {
	Format         int              `json:"format"`
	Digest         string           `json:"entry_sha256"`
	ManifestDigest string           `json:"manifest_sha256"`
	Manifest       Manifest         `json:"manifest"`
	Roles          wire.Description `json:"roles"`
}

func (m *Manager) installedNames() (names []string, err error) {
	if m.cfg.InstallDir == "" {
		return nil, nil
	}
	entries, err := os.ReadDir(m.cfg.InstallDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if !entry.Type().IsRegular() && validName.MatchString(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}

func (m *Manager) installed(name string) *plugin {
	return m.newPlugin(name, Installed, filepath.Join(m.cfg.InstallDir, name))
}

// openInstalled reads only the plugin's record. The version needs no closing until it is used.
func (p *plugin) openInstalled() (*version, error) { return p.readInstalled(false) }

// holdInstalled returns a version that outlasts an upgrade or a removal, though its
// entry is not read before its first use. For that it keeps the entry open.
func (p *plugin) holdInstalled() (*version, error) {
	for {
		before, errBefore := os.Stat(p.dir)
		// On Windows an open file would keep its folder from being replaced.
		v, err := p.readInstalled(runtime.GOOS != "windows")
		if err == nil {
			_ = v.verify() // If it fails, each use tries again and reports it.
		}
		after, errAfter := os.Stat(p.dir)
		if errBefore != nil || errAfter != nil || os.SameFile(before, after) {
			return v, err
		}
		// An upgrade came between, so the files may be of two versions.
		if err == nil {
			v.dropEntry()
		}
	}
}

func (p *plugin) readInstalled(hold bool) (*version, error) {
	var r record
	path := filepath.Join(p.dir, recordFile)
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	switch kind := r.Manifest.Runtime; {
	case r.Format > recordFormat:
		err = fmt.Errorf("the record has format %d, from a newer ohfw, and this one reads format %d", r.Format, recordFormat)
	case errors.Is(err, fs.ErrNotExist):
		err = errors.New("there is no record of what the plugin was granted")
	case err != nil:
	case r.Format != recordFormat || r.Manifest.Name != p.name || r.Manifest.Limits.Timeout <= 0 || r.Manifest.Limits.KV <= 0,
		kind != Native && (kind != WASM && kind != Process || r.Digest == "" || !isLocal(r.Manifest.Entry)):
		err = errors.New("the record is damaged, or belongs to a plugin of another name")
	}
	var v *version
	if err == nil {
		err = (&version{record: r, plugin: p}).checkRoles()
	}
	if err == nil {
		entry := r.Manifest.Runtime.entry(filepath.Join(p.dir, r.Manifest.Entry))
		if hold && r.Manifest.Runtime != Native {
			entry.Held, _ = entry.Open() // If it is missing, its first use says so.
		}
		v, err = p.newVersion(r, entry.Path, entry.Held)
	}
	if err != nil {
		return nil, &ManifestError{Path: path, Cause: fmt.Sprintf("%v; run `ohfw plugin install` again, or `ohfw plugin remove %s`", err, p.name)}
	}
	v.checked = true
	v.verify = untilPassed(func() error {
		path := filepath.Join(p.dir, manifestFile)
		text, err := textfile.Read(path)
		return v.unchanged(path, digestOf(text), v.ManifestDigest, err)
	})
	return v, nil
}

func (v *version) unchanged(path, digest, pinned string, err error) error {
	if err == nil && digest == pinned {
		return nil
	}
	return core.Errorf(core.ErrPluginCrashed, "plugin %q: %v; if you trust the change, install the plugin again", v.plugin.name,
		cmp.Or(err, fmt.Errorf("%s has changed since it was installed: its SHA-256 is %s, not %s", path, digest, pinned)))
}

// untilPassed returns a function that runs check until it has passed once.
func untilPassed(check func() error) func() error {
	var mu sync.Mutex
	return func() (err error) {
		mu.Lock()
		defer mu.Unlock()
		if check != nil {
			if err = check(); err == nil {
				check = nil
			}
		}
		return err
	}
}

// Installed describes the installed plugins, by name, whether or not they are
// loaded. It checks their digests and starts no guest.
func (m *Manager) Installed() ([]Info, error) {
	names, err := m.installedNames()
	var all []Info
	for _, name := range names {
		p := m.installed(name)
		info := Info{Manifest: Manifest{Name: name}, Origin: Installed, Dir: p.dir}
		v, err := p.openInstalled()
		if err == nil {
			info, err = v.info(), v.verify()
		}
		if err == nil && v.Manifest.Runtime != Native {
			var digest string
			digest, err = v.Manifest.Runtime.entry(v.path).Copy(io.Discard)
			err = v.unchanged(v.path, digest, v.Digest, err)
		}
		if err != nil {
			info.Problem = plain.Line(strings.TrimPrefix(err.Error(), fmt.Sprintf("plugin %q: ", name)), maxLine)
		}
		all = append(all, info)
	}
	return all, err
}

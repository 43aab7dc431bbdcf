package plugins

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/atomicfile"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// AddBuiltin is [Manager.Add] for a plugin whose kinds others may replace.
func (m *Manager) AddBuiltin(p sdk.Plugin) error { return m.addLinked(p, Builtin, nil) }

// Add loads a plugin that is linked into the program. It is trusted: it has
// every permission, and no limit but the registry's default deadlines. replaces
// names the built-in kinds that it takes over.
func (m *Manager) Add(p sdk.Plugin, replaces ...string) error {
	return m.addLinked(p, Linked, replaces)
}

func (m *Manager) addLinked(linked sdk.Plugin, origin Origin, replaces []string) error {
	if !validName.MatchString(linked.Name) {
		return fmt.Errorf("a plugin's Name must be %s, not %q", nameRule, linked.Name)
	}
	p := m.newPlugin(linked.Name, origin, "")
	v := &version{record: record{Manifest: Manifest{Name: p.name, Runtime: Native, Replaces: replaces}}, plugin: p, guest: newNative(linked)}
	var err error
	if v.Roles, err = v.describe(m.life); err != nil {
		return err
	}
	return m.register(v)
}

// LoadDir loads the plugin in a folder, and grants what its manifest asks for
// until the Manager closes. What is loaded stays as it is when the files change;
// see [Manager.Reload]. A fault in the folder is a [*ManifestError].
func (m *Manager) LoadDir(ctx context.Context, dir string) error {
	f, err := m.vetted(dir)
	if err != nil {
		return err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	v, err := m.newPlugin(f.Name, Folder, dir).open(ctx, &f)
	if err != nil {
		return err
	}
	if err := m.register(v); err != nil {
		return errors.Join(f.fault(nil, "%v", err), v.close(ctx))
	}
	return nil
}

// vetted reads a folder that [Config.Vet] accepts.
func (m *Manager) vetted(dir string) (folder, error) {
	f, err := readFolder(dir)
	if err != nil || m.cfg.Vet == nil {
		return f, err
	}
	for _, name := range []string{manifestFile, f.Entry} {
		path, err := filepath.Abs(filepath.Join(dir, name))
		if err == nil {
			err = m.cfg.Vet(path)
		}
		if err != nil {
			return f, &ManifestError{Path: path, Cause: err.Error()}
		}
	}
	return f, nil
}

// LoadInstalled loads the installed plugins from their records, reading no
// module and starting no guest. Each is checked against its digests when first
// used: if it has changed, its actions fail and its guards deny. An upgrade or a
// removal is no such change: what was loaded serves until [Manager.Reload].
// One whose name a folder has taken is left out, so load folders first.
func (m *Manager) LoadInstalled() error {
	names, err := m.installedNames()
	if err != nil {
		return err
	}
	for _, name := range names {
		if other := m.plugin(name); other != nil && other.origin == Folder {
			m.cfg.Logger.Info("a folder stands in for the installed plugin", "plugin", name, "dir", other.dir)
			continue
		}
		// Without its record, nobody knows whether the plugin is a guard.
		v, err := m.installed(name).holdInstalled()
		if err != nil {
			return err
		}
		if err := m.register(v); err != nil {
			v.dropEntry()
			return &ManifestError{Path: v.plugin.dir, Cause: fmt.Sprintf("%v, or run `ohfw plugin remove %s`", err, name)}
		}
	}
	return nil
}

func (m *Manager) plugin(name string) *plugin {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.plugins[name]
}

// register makes v's plugin, which is new, one of the Manager's.
func (m *Manager) register(v *version) error {
	p := v.plugin
	p.granted, p.current = v.record, v
	m.mu.Lock()
	err := errClosed
	if m.life.Err() == nil {
		if err = m.cfg.Registry.Add(v.registration()); err == nil {
			m.plugins[p.name] = p
		}
	}
	m.mu.Unlock()
	if err != nil {
		return err
	}
	return m.announce(p)
}

// open reads, checks and describes what is in a folder now. The version holds
// its own copy of the entry.
func (p *plugin) open(ctx context.Context, f *folder) (*version, error) {
	r := record{Format: recordFormat, Manifest: f.Manifest, ManifestDigest: digestOf(f.text)}
	path := ""
	if f.Runtime != Native {
		var err error
		if path, err = f.entryPath(); err != nil {
			return nil, err
		}
		if r.Digest, err = f.Runtime.entry(path).Copy(io.Discard); err != nil {
			return nil, f.fault(at("entry"), "plugin %q: %v", f.Name, err)
		}
	}
	v, err := p.newVersion(r, path, nil)
	if err != nil {
		return nil, f.fault(at("entry"), "%v", err)
	}
	if err = v.load(ctx); err == nil {
		v.Roles, err = v.recallRoles(ctx)
	}
	if err == nil {
		err = v.checkRoles()
	}
	if err != nil {
		_ = v.close(ctx) // Nothing was started.
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, f.fault(at("entry"), "%v", err)
	}
	return v, nil
}

func digestOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// recallRoles returns the description that is kept under the entry's digest,
// asking the guest if there is none.
func (v *version) recallRoles(ctx context.Context) (roles wire.Description, err error) {
	cache := v.plugin.manager.cfg.CacheDir
	if cache == "" || v.Digest == "" {
		return v.describe(ctx)
	}
	path := filepath.Join(cache, "descriptions", v.Digest+"."+string(v.Manifest.Runtime)+".json")
	if text, err := os.ReadFile(path); err == nil && json.Unmarshal(text, &roles) == nil && roles.API == wire.API {
		return roles, nil
	}
	if roles, err = v.describe(ctx); err == nil && os.MkdirAll(filepath.Dir(path), 0o700) == nil {
		_ = atomicfile.Write(path, []byte(core.ObjectOf(roles)), 0o600) // A cache only saves time.
	}
	return roles, err
}

const maxDescriptionSize = 1 << 20

// describe asks the guest for its roles, granting it nothing.
func (v *version) describe(ctx context.Context) (roles wire.Description, err error) {
	if len(v.Manifest.Permissions.Env) > 0 {
		bare := v.record
		bare.Manifest.Permissions = Permissions{}
		if v, err = v.plugin.newVersion(bare, v.path, nil); err != nil {
			return roles, err
		}
		defer func() { err = cmp.Or(err, v.close(ctx)) }()
		if err := v.load(ctx); err != nil {
			return roles, err
		}
	}
	limited, cancel := v.limitToDescribe(ctx)
	defer cancel()
	reply, err := v.guest.Call(limited, wire.Request(wire.OpDescribe, "", "", ""), func(context.Context, wire.Message) wire.Message {
		return wire.Fail(core.Errorf(core.ErrDenied, "a plugin has no services while it describes itself"))
	})
	if err != nil {
		return roles, err
	}
	reply, err = wire.Open(reply)
	if text := wire.Field(reply, 0); err == nil && len(text) > maxDescriptionSize {
		err = errors.New("its description is over the limit of 1 MiB; shorten its schemas and texts")
	} else if err == nil {
		err = json.Unmarshal([]byte(text), &roles)
	}
	if err != nil {
		return roles, fmt.Errorf("plugin %q cannot describe itself: %w", v.plugin.name, err)
	}
	v.Roles = roles
	return roles, v.checkRoles()
}

// checkRoles checks what the registry does not.
func (v *version) checkRoles() error {
	fault := func(format string, args ...any) error {
		return fmt.Errorf("plugin %q: %s", v.plugin.name, fmt.Sprintf(format, args...))
	}
	roles := v.Roles
	if roles.API != wire.API {
		return fault("it is built for api %d, and this ohfw has api %d; rebuild it with this version's SDK", roles.API, wire.API)
	}
	if !v.plugin.trusted() && len(roles.Handlers)+len(roles.Guards)+len(roles.Subscribers) == 0 {
		return fault("it has no handler, guard or subscriber; in Go, call sdk.Register from init, not from main")
	}
	for _, list := range [][]wire.Role{roles.Guards, roles.Subscribers} {
		names := map[string]bool{}
		for _, role := range list {
			if role.Name != "" && !validName.MatchString(role.Name) || names[role.Name] {
				return fault("each guard and subscriber needs a name of its own, of %s; %.80q is not one", nameRule, role.Name)
			}
			names[role.Name] = true
			if i := slices.IndexFunc(role.Kinds, func(kind string) bool { return !validKind.MatchString(kind) }); i >= 0 {
				return fault("%q lists %.80q, which is not a kind; list none to get every kind", role.Name, role.Kinds[i])
			}
		}
	}
	return nil
}

// linked finds the plugin that a native manifest names.
func (m *Manager) linked(name string) (sdk.Plugin, error) {
	var names []string
	for _, p := range m.cfg.Linked {
		if p.Name == name {
			return p, nil
		}
		names = append(names, p.Name)
	}
	return sdk.Plugin{}, fmt.Errorf(`no plugin named %q is linked into this program (it has: %s); link it in, or set runtime to "wasm" or "process"`,
		name, cmp.Or(strings.Join(names, ", "), "none"))
}

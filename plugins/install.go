package plugins

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/ohfw/ohfw/internal/atomicfile"
	"github.com/ohfw/ohfw/internal/suggest"
	"github.com/ohfw/ohfw/registry"
)

// Errors of [Manager.Install] and [Manager.Remove].
var (
	ErrDeclined     = errors.New("the plugin was not installed, because what it asks for was declined")
	ErrNotInstalled = errors.New("no such plugin is installed")
)

// Offer is a plugin that asks to be installed. [Info.Asks] says all that it asks for.
type Offer struct {
	Info
	// Previous is the version that it would replace, if any, and More is what
	// it asks for beyond that version's grant.
	Previous *Info
	More     []string
}

// put returns nil if confirm agrees to the offer.
func (o Offer) put(confirm func(Offer) (bool, error)) error {
	if agreed, err := confirm(o); err != nil || !agreed {
		return cmp.Or(err, ErrDeclined)
	}
	return nil
}

// Install copies a plugin's manifest and entry, from a folder or a .tar.gz, into
// Config.InstallDir, pins their digests and precompiles. It first asks confirm,
// unless the plugin is an upgrade that asks for nothing more. Until then, the
// plugin runs only to describe itself, with no grant at all. A process that no
// sandbox would confine is offered twice: first, without its roles, before it runs.
//
// The change is atomic. It takes effect at [Manager.LoadInstalled] or
// [Manager.Reload]. A fault in the source is a [*ManifestError].
func (m *Manager) Install(ctx context.Context, source string, confirm func(Offer) (bool, error)) (Info, error) {
	staging, err := m.scratchDir()
	if err != nil {
		return Info{}, err
	}
	defer os.RemoveAll(staging)
	v, err := m.stage(ctx, source, staging, confirm)
	if err != nil {
		return Info{}, err
	}
	offer := Offer{Info: v.info()}
	previous, _ := m.installed(offer.Name).openInstalled() // A damaged one has no grant.
	if previous != nil {
		offer.Previous, offer.More = new(previous.info()), v.beyond(&previous.record)
	}
	if err := m.checkClashes(v); err != nil {
		return Info{}, &ManifestError{Path: source, Cause: err.Error()}
	}
	if previous == nil || len(offer.More) > 0 {
		if err := offer.put(confirm); err != nil {
			return Info{}, err
		}
	}
	text, err := json.MarshalIndent(v.record, "", "  ")
	if err == nil {
		err = atomicfile.Write(filepath.Join(staging, recordFile), append(text, '\n'), 0o600)
	}
	if err != nil {
		return Info{}, err
	}
	return v.info(), m.locked(ctx, func() error {
		if err := m.checkClashes(v); err != nil { // Another may have been installed meanwhile.
			return &ManifestError{Path: source, Cause: err.Error()}
		}
		return swapIn(staging, offer.Dir)
	})
}

// stage copies a plugin into staging and inspects the copy, which nobody else can change.
func (m *Manager) stage(ctx context.Context, source, staging string, confirm func(Offer) (bool, error)) (_ *version, err error) {
	dir, packed := source, false
	if info, err := os.Stat(source); err == nil && info.Mode().IsRegular() {
		unpacked, err := m.scratchDir()
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(unpacked)
		if dir, err = unpack(ctx, source, unpacked); err != nil {
			return nil, &ManifestError{Path: source, Cause: err.Error()}
		}
		packed = true
	}
	defer func() {
		if fault, ok := errors.AsType[*ManifestError](err); ok {
			places := strings.NewReplacer(staging, source, dir, source)
			fault.Path, fault.Cause = places.Replace(fault.Path), places.Replace(fault.Cause)
			if before, _, ok := strings.Cut(fault.Cause, "is not built;"); ok && packed {
				fault.Cause = before + "is not in the archive as a regular file; build it before packing"
			}
		}
	}()
	f, err := m.vetted(dir)
	if err == nil {
		err = f.copyTo(staging)
	}
	if err != nil {
		return nil, err
	}
	f.dir = staging
	p := m.installed(f.Name)
	if unread := (&version{record: record{Manifest: f.Manifest}, plugin: p}).info(); unread.Unconfined {
		if err := (Offer{Info: unread}).put(confirm); err != nil {
			return nil, err
		}
	}
	v, err := p.open(ctx, &f)
	if err != nil {
		return nil, err
	}
	return v, v.close(ctx)
}

// copyTo copies the manifest and the entry, which are all that a host uses.
func (f *folder) copyTo(dir string) error {
	root, err := os.OpenRoot(f.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if _, err := root.Stat(manifestFile); err != nil {
		return f.fault(nil, "%v; put the manifest within the plugin's folder", err)
	}
	if f.Runtime != Native {
		if _, err := f.entryPath(); err != nil {
			return err
		}
		entry, err := root.ReadFile(f.Entry)
		if err != nil {
			return err
		}
		target := filepath.Join(dir, f.Entry)
		if err := cmp.Or(os.MkdirAll(filepath.Dir(target), 0o700), atomicfile.Write(target, entry, 0o700)); err != nil {
			return err
		}
	}
	return atomicfile.Write(filepath.Join(dir, manifestFile), f.text, 0o600)
}

// checkClashes refuses a plugin that would keep a host from starting: one that
// clashes with the program's own plugins, or with those installed. It logs what a host would warn of.
func (m *Manager) checkClashes(v *version) error {
	var trial registry.Registry
	for _, p := range m.all() {
		if p.trusted() {
			_ = trial.Add(p.version().registration())
		}
	}
	names, err := m.installedNames()
	for _, name := range names {
		if name == v.plugin.name {
			continue
		}
		if strings.EqualFold(name, v.plugin.name) {
			return fmt.Errorf("the names %q and %q differ only in letter case; remove the one that is installed", name, v.plugin.name)
		}
		if other, err := m.installed(name).openInstalled(); err == nil {
			_ = trial.Add(other.registration()) // A clash among the others is not this plugin's.
		}
	}
	if err := cmp.Or(err, trial.Add(v.registration())); err != nil {
		return err
	}
	m.warn(&trial)
	return nil
}

// Remove uninstalls a plugin. Hosts that are running keep what they have loaded
// of it, and its key-value data stays with the sessions.
func (m *Manager) Remove(name string) error {
	names, err := m.installedNames()
	if err != nil {
		return err
	}
	if !slices.Contains(names, name) {
		if near := suggest.Closest(name, names); near != "" {
			return fmt.Errorf("%q: %w; did you mean %q?", name, ErrNotInstalled, near)
		}
		return fmt.Errorf("%q: %w; `ohfw plugin list` shows those that are", name, ErrNotInstalled)
	}
	trash, err := m.scratchDir()
	if err != nil {
		return err
	}
	err = m.locked(m.life, func() error { return os.Rename(filepath.Join(m.cfg.InstallDir, name), filepath.Join(trash, name)) })
	return errors.Join(err, os.RemoveAll(trash))
}

const scratchPrefix = ".scratch-"

// scratchDir makes a hidden folder beside the installed plugins, and clears away
// those that crashes left long ago.
func (m *Manager) scratchDir() (string, error) {
	if m.cfg.InstallDir == "" {
		return "", errors.New("this host has no folder for installed plugins; set Config.InstallDir")
	}
	if err := os.MkdirAll(m.cfg.InstallDir, 0o700); err != nil {
		return "", err
	}
	entries, _ := os.ReadDir(m.cfg.InstallDir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasPrefix(entry.Name(), scratchPrefix) && time.Since(info.ModTime()) > 24*time.Hour {
			_ = os.RemoveAll(filepath.Join(m.cfg.InstallDir, entry.Name()))
		}
	}
	return os.MkdirTemp(m.cfg.InstallDir, scratchPrefix)
}

// locked durably makes a change to the installed plugins, one process at a time.
func (m *Manager) locked(ctx context.Context, change func() error) error {
	lock := flock.New(filepath.Join(m.cfg.InstallDir, ".lock"))
	defer lock.Close()
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return fmt.Errorf("locking %s: %w", lock.Path(), err)
	}
	if err := change(); err != nil {
		return err
	}
	return atomicfile.SyncDir(m.cfg.InstallDir)
}

// swapIn moves the folder staging to target. What was there is gone, or at staging.
func swapIn(staging, target string) error {
	if _, err := os.Lstat(target); errors.Is(err, fs.ErrNotExist) {
		return os.Rename(staging, target)
	}
	if exchange(staging, target) == nil {
		return nil
	}
	aside := staging + "-old"
	if err := os.Rename(target, aside); err != nil {
		return err
	}
	if err := os.Rename(staging, target); err != nil {
		return errors.Join(err, os.Rename(aside, target))
	}
	return os.RemoveAll(aside)
}

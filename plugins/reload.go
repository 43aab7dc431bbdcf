package plugins

import (
	"context"
	"fmt"
	"strings"

	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/internal/wire"
)

// Reload replaces a plugin by what is in its folder now, if that has changed.
// The new version starts before the old one stops. Calls in flight finish, and
// subscribers keep their place. If the new version cannot start, or asks for
// more than was granted when the plugin was loaded, the old one goes on serving.
func (m *Manager) Reload(ctx context.Context, name string) error {
	p := m.plugin(name)
	if p == nil || p.dir == "" {
		return fmt.Errorf("no plugin named %q was loaded from a folder or installed, so none can be reloaded", name)
	}
	_, err := p.reload(ctx)
	return err
}

func (p *plugin) reload(ctx context.Context) (changed bool, err error) {
	p.reloading.Lock()
	defer p.reloading.Unlock()
	old := p.version()
	v, err := p.reopen(ctx)
	if err == nil {
		if changed = v.Digest != old.Digest || v.ManifestDigest != old.ManifestDigest; changed {
			err = p.swap(ctx, old, v)
		}
		if (!changed || err != nil) && v.guest != old.guest {
			_ = v.close(ctx) // It never served.
		}
	}
	if err != nil {
		return false, p.failed(fmt.Errorf("plugin %q was not reloaded, and goes on as it was: %w", p.name, err))
	}
	return changed, p.manager.announce(p)
}

func (p *plugin) reopen(ctx context.Context) (*version, error) {
	if p.origin == Installed {
		return p.holdInstalled()
	}
	f, err := readFolder(p.dir)
	if err != nil {
		return nil, err
	}
	if f.Name != p.name {
		return nil, f.fault(at("name"), "the name is now %q; start ohfw again to load it under that name", f.Name)
	}
	return p.open(ctx, &f)
}

// swap starts v, and puts it in the place of old.
func (p *plugin) swap(ctx context.Context, old, v *version) error {
	if more := v.beyond(&p.granted); len(more) > 0 {
		return fmt.Errorf("it now asks to %s; a reload never widens a grant, so start ohfw again to grant that", strings.Join(more, "; "))
	}
	if v.Manifest.Runtime == Native && old.Manifest.Runtime == Native {
		v.guest = old.guest // Only its manifest can change.
	}
	if err := v.start(ctx); err != nil {
		return fmt.Errorf("the new version does not start: %w", err)
	}

	m := p.manager
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.life.Err() != nil {
		return errClosed
	}
	// Calls that the registry admits from here on wait for p.mu, and so find v.
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := m.cfg.Registry.Replace(v.registration()); err != nil {
		return err
	}
	if p.current = v; v.guest != old.guest {
		m.retiring[old] = true
		m.background.Go(func() { m.retire(old) })
	}
	return nil
}

// retire closes a version once its calls are over.
func (m *Manager) retire(v *version) {
	idle := make(chan struct{})
	go func() {
		v.calls.Wait()
		close(idle)
	}()
	select {
	case <-idle:
	case <-m.life.Done():
		return // Close closes it.
	}
	if err := v.close(context.Background()); err != nil {
		v.plugin.out.log.Warn("the old version did not close cleanly", "error", plain.Line(v.plugin.out.hide(err.Error()), maxLine))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.retiring, v)
}

// Start starts a loaded plugin now, instead of at its first use.
func (m *Manager) Start(ctx context.Context, name string) error {
	p := m.plugin(name)
	if p == nil {
		return fmt.Errorf("no plugin named %q is loaded", name)
	}
	v := p.enter()
	defer v.calls.Done()
	return v.start(ctx)
}

func (v *version) start(ctx context.Context) error {
	if err := v.load(ctx); err != nil {
		return err
	}
	ctx, cancel := v.limitToStart(ctx)
	defer cancel()
	_, err := v.call(ctx, &call{}, wire.Request(wire.OpStart, "", "", ""))
	return err
}

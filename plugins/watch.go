package plugins

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/ohfw/ohfw/internal/plain"
)

// WatchConfig says what [Manager.Watch] does.
type WatchConfig struct {
	// Build rebuilds a folder's plugin when its source changes, as [Build] does.
	Build bool
	// OnReload, if set, hears of each reload, and of each build or reload that
	// failed. The logger always does. It must not close the Manager.
	OnReload func(name string, err error)
}

// settle is how long files must stay as they are before they are used.
const settle = 100 * time.Millisecond

// Watch reloads each plugin that is loaded now whenever its files change. It
// returns once it is watching, and goes on until ctx ends or the Manager closes.
func (m *Manager) Watch(ctx context.Context, cfg WatchConfig) error {
	files, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watching plugins: %w", err)
	}
	w := &watcher{WatchConfig: cfg, files: files, plugins: slices.DeleteFunc(m.all(), func(p *plugin) bool { return p.dir == "" })}
	for _, p := range w.plugins {
		if err == nil {
			err = w.add(p)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.life.Err() != nil {
		err = errClosed
	}
	if err != nil {
		_ = files.Close()
		return fmt.Errorf("watching plugins: %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	unwatch := context.AfterFunc(m.life, cancel)
	m.background.Go(func() {
		defer files.Close()
		defer cancel()
		defer unwatch()
		w.run(ctx)
	})
	return nil
}

type watcher struct {
	WatchConfig
	files   *fsnotify.Watcher
	plugins []*plugin
}

func (w *watcher) builds(p *plugin) bool { return w.Build && p.origin == Folder }

// add watches a plugin's folders, and the one above, in case its own is replaced whole.
func (w *watcher) add(p *plugin) error {
	_ = w.files.Add(filepath.Dir(p.dir))
	_ = w.files.Add(filepath.Dir(p.version().path))
	if !w.builds(p) {
		return w.files.Add(p.dir)
	}
	return filepath.WalkDir(p.dir+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		switch name := filepath.Base(path); {
		case err != nil || !entry.IsDir():
			return nil
		case filepath.Clean(path) != p.dir && (strings.HasPrefix(name, ".") || name == "target" || name == "node_modules"):
			return fs.SkipDir
		}
		return w.files.Add(path)
	})
}

func isSource(path string) bool {
	name := filepath.Base(path)
	return !strings.HasPrefix(name, ".") && slices.Contains([]string{".go", ".mod", ".rs", ".toml"}, filepath.Ext(name))
}

func (w *watcher) run(ctx context.Context) {
	pending := map[*plugin]bool{} // whether its source has changed
	var settled <-chan time.Time
	note := func(p *plugin, source bool) {
		pending[p], settled = pending[p] || source && w.builds(p), time.After(settle)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case err := <-w.files.Errors:
			for _, p := range w.plugins {
				p.out.log.Debug("changes to its files were lost", "error", err)
				note(p, true)
			}
		case change := <-w.files.Events:
			for _, p := range w.plugins {
				name, err := filepath.Rel(p.dir, change.Name)
				if err != nil || !filepath.IsLocal(name) || change.Op == fsnotify.Chmod {
					continue
				}
				info, _ := os.Stat(change.Name)
				isFolder := info != nil && info.IsDir()
				if isFolder || isSource(name) || filepath.ToSlash(name) == p.version().Manifest.Entry {
					note(p, isFolder || isSource(name))
				}
			}
		case <-settled:
			for p, source := range pending {
				w.update(ctx, p, source)
			}
			clear(pending)
		}
	}
}

func (w *watcher) update(ctx context.Context, p *plugin, build bool) {
	_ = w.add(p) // There may be new folders. If its own is gone, the reload says so.
	var err error
	if f := (builder{folder: folder{dir: p.dir}}); build && f.compiler() != nil {
		err = p.failed(BuildBeside(ctx, p.dir, p.manager.cfg.Sandbox))
	}
	changed := false
	if err == nil {
		changed, err = p.reload(ctx)
	}
	switch {
	case ctx.Err() != nil || err == nil && !changed:
		return
	case err != nil:
		p.out.log.Error(plain.Text(p.out.hide(err.Error())))
	default:
		p.out.log.Info("reloaded", "version", p.version().Manifest.Version)
	}
	if w.OnReload != nil {
		w.OnReload(p.name, err)
	}
}

package sandbox

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync"
)

// place is what the commands of one workspace share.
type place struct {
	once sync.Once
	err  error
	home string // their home folder, which holds their caches
	bin  string // a folder that goes first on their PATH, if any
}

func placeKey(workspace, apart string) string { return workspace + "\x00" + apart }

// place returns the commands' place in a workspace, or that of a program that is kept apart.
func (s *Sandbox) place(workspace, apart string) (*place, error) {
	key := placeKey(workspace, apart)
	s.mu.Lock()
	home, err := s.folder(s.config.CacheDir, "cache", key)
	if err == nil && s.places[key] == nil {
		s.places[key] = &place{home: home}
	}
	p := s.places[key]
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(p.home, 0o700); err != nil {
		return nil, fmt.Errorf("making the workspace's cache folder: %w", err)
	}
	p.once.Do(func() { p.err = s.furnish(p, workspace) })
	return p, p.err
}

// furnish links the user's toolchains into a workspace's home folder, and gives it
// their git identity and mirrors. Commands write that folder, so all goes through a Root, and
// what they have put in the way is theirs to keep.
func (s *Sandbox) furnish(p *place, workspace string) error {
	root, err := os.OpenRoot(p.home)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, name := range toolchains {
		if target := filepath.Join(s.home, name); s.home != "" && exists(target) {
			_ = root.MkdirAll(filepath.Dir(name), 0o700)
			_ = root.Symlink(target, name)
		}
	}
	files := s.gitFiles(workspace)
	maps.Copy(files, s.mirrorFiles())
	for name, text := range files {
		_ = root.MkdirAll(filepath.Dir(name), 0o700)
		_ = root.Remove(name)
		if f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o700); err == nil {
			_, _ = f.WriteString(text)
			_ = f.Close()
		}
	}
	if files[subfolderBin+"/git"] != "" {
		p.bin = filepath.Join(p.home, subfolderBin)
		s.refreshIndex(workspace)
	}
	return nil
}

package sandbox

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"sync"
)

// place is what the commands of one workspace share.
type place struct {
	once sync.Once
	err  error
	home string // their home folder, which holds their caches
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
	user := s.userGit(workspace)
	files := s.mirrorFiles()
	files[".config/git/config"] = user.config + "[include]\n\tpath = " + filepath.Base(pinnedConfig) + "\n"
	files[".config/git/ignore"] = readSmall(user.ignores)
	for name, text := range files {
		replaceFile(root, name, text)
	}
	if s.isSubfolder(workspace) {
		s.refreshIndex(workspace)
	}
	return nil
}

// replaceFile gives a file in a home folder its text, in one step.
func replaceFile(home *os.Root, name, text string) {
	if readSmall(filepath.Join(home.Name(), name)) == text {
		return
	}
	fresh := name + "." + rand.Text()
	_ = home.MkdirAll(filepath.Dir(name), 0o700)
	if home.WriteFile(fresh, []byte(text), 0o700) != nil || home.Rename(fresh, name) != nil {
		_ = home.Remove(fresh)
	}
}

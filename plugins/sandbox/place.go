package sandbox

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// place is what the commands of one workspace share.
type place struct {
	once   sync.Once
	err    error
	home   string // their home folder, which holds their caches
	grants []grant
}

// place returns the commands' place in a workspace, or that of a program that is kept apart.
func (s *Sandbox) place(workspace, apart string) (*place, error) {
	key := workspace + "\x00" + apart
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
// their git identity. Commands write that folder, so all goes through a Root, and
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
	config, ignores := s.gitSettings(workspace)
	for name, text := range map[string]string{".config/git/config": config, ".config/git/ignore": readSmall(ignores)} {
		_ = root.MkdirAll(filepath.Dir(name), 0o700)
		_ = root.Remove(name)
		if f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
			_, _ = f.WriteString(text)
			_ = f.Close()
		}
	}
	p.grants = append(s.repositoryGrants(workspace), grant{s.goDownloads(), read})
	return nil
}

// gitSettings returns the harmless part of the user's git settings as they apply
// in the workspace, and the path of their list of ignored files.
func (s *Sandbox) gitSettings(workspace string) (config, ignores string) {
	ignores = filepath.Join(s.home, ".config", "git", "ignore")
	git, err := exec.LookPath("git")
	if err != nil || within(workspace, resolve(git)) {
		return "", ignores
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	const keys = `^(user\.(name|email)|init\.defaultbranch|core\.(autocrlf|eol|excludesfile)|pull\.(rebase|ff)|safe\.directory)$`
	out, _ := exec.CommandContext(ctx, git, "-C", workspace, "config", "--show-scope", "-z", "--get-regexp", keys).Output()
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	for pair := range slices.Chunk(strings.Split(string(out), "\x00"), 2) {
		if len(pair) < 2 || pair[0] != "global" {
			continue
		}
		key, value, _ := strings.Cut(pair[1], "\n")
		if section, name, _ := strings.Cut(key, "."); name != "excludesfile" {
			config += fmt.Sprintf("[%s]\n\t%s = \"%s\"\n", section, name, quote.Replace(value))
		} else if value != "" {
			ignores = s.absolute(value)[0]
		}
	}
	return config, ignores
}

// projectFiles are what tools look for in the folders above the one they run in.
var projectFiles = strings.Fields(`.git .gitignore .gitattributes .gitmodules .editorconfig go.mod go.sum go.work go.work.sum
	Cargo.toml Cargo.lock rust-toolchain.toml package.json tsconfig.json pyproject.toml pytest.ini setup.cfg tox.ini conftest.py
	.python-version .tool-versions`)

// repositoryGrants lets git work in a worktree, a submodule, or a subfolder of a
// repository, without opening the repository's other files.
func (s *Sandbox) repositoryGrants(workspace string) []grant {
	repo := s.repositoryAround(workspace)
	var grants []grant
	if repo.common != "" && !within(workspace, repo.common) {
		if _, err := s.Check(repo.common); err == nil {
			grants = append(grants, grant{repo.common, write})
		}
	}
	if repo.top == "" || repo.top == workspace {
		return grants
	}
	grants = append(grants, grant{repo.top, list})
	dirs := pathsIn(readSmall(filepath.Join(repo.top, ".gitmodules")), "path", repo.top) // git opens each one's .git
	for dir := filepath.Dir(workspace); within(repo.top, dir); dir = filepath.Dir(dir) {
		dirs = append(dirs, dir)
	}
	for _, dir := range dirs {
		for _, name := range projectFiles {
			path := filepath.Join(resolve(dir), name)
			if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && within(repo.top, path) {
				grants = append(grants, grant{path, read})
			}
		}
	}
	return grants
}

// repository locates a git repository. common, which holds its objects, hooks and
// config, is empty unless the repository really belongs to the folder top.
type repository struct{ top, common string }

// repositoryAround finds the repository that dir is in. One that spans the home
// folder, as for dotfiles, does not count.
func (s *Sandbox) repositoryAround(dir string) repository {
	for top := dir; !within(top, s.home) && top != filepath.Dir(top); top = filepath.Dir(top) {
		dotGit := filepath.Join(top, ".git")
		info, err := os.Lstat(dotGit)
		if err != nil {
			continue
		}
		if info.IsDir() {
			return repository{top, dotGit}
		}
		// A command can write this pointer, so believe only a target that points back.
		own := gitDir(top)
		back := under(own, strings.TrimSpace(readSmall(filepath.Join(own, "gitdir"))))
		modules, _, isModule := strings.Cut(own, "/.git/modules/")
		switch {
		case within(top, own):
		case filepath.Base(filepath.Dir(own)) == "worktrees" && back == dotGit:
			return repository{top, filepath.Dir(filepath.Dir(own))}
		case isModule && within(modules, top) && slices.Contains(gitValues(own, "worktree", own), top):
			return repository{top, own}
		}
		return repository{top: top}
	}
	return repository{}
}

// gitDir returns the folder that top's .git is or points to.
func gitDir(top string) string {
	dir := filepath.Join(top, ".git")
	if target, ok := strings.CutPrefix(readSmall(dir), "gitdir:"); ok {
		return resolve(under(top, strings.TrimSpace(target)))
	}
	return dir
}

// gitValues returns the paths, starting at base, that a key has in a git folder's config.
func gitValues(dir, key, base string) []string {
	return pathsIn(readSmall(filepath.Join(dir, "config")), key, base)
}

func pathsIn(config, key, base string) []string {
	var paths []string
	for line := range strings.Lines(config) {
		if name, value, _ := strings.Cut(line, "="); strings.EqualFold(strings.TrimSpace(name), key) {
			paths = append(paths, under(base, strings.Trim(value, " \t\r\n\"")))
		}
	}
	return paths
}

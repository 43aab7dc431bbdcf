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

// gitTimeout bounds a run of git for the sandbox's own ends.
const gitTimeout = 10 * time.Second

// userGit is the harmless part of the user's git settings, as they apply in a workspace.
type userGit struct {
	config  string // as a file
	ignores string // the path of their list of ignored files
	hooks   string // their core.hooksPath
}

func (s *Sandbox) userGit(workspace string) userGit {
	s.mu.Lock()
	read := s.gitSettings[workspace]
	if read == nil {
		read = sync.OnceValue(func() userGit { return s.readUserGit(workspace) })
		s.gitSettings[workspace] = read
	}
	s.mu.Unlock()
	return read()
}

func (s *Sandbox) readUserGit(workspace string) userGit {
	user := userGit{ignores: filepath.Join(s.home, ".config", "git", "ignore")}
	ctx, cancel := context.WithTimeout(context.Background(), gitTimeout)
	defer cancel()
	const keys = `^(user\.(name|email)|init\.defaultbranch|core\.(autocrlf|eol|excludesfile|hookspath)|pull\.(rebase|ff)|safe\.directory)$`
	out, _ := s.Trust(workspace).Command(ctx, "git", "-C", workspace, "config", "--show-scope", "-z", "--get-regexp", keys).Output()
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	for pair := range slices.Chunk(strings.Split(string(out), "\x00"), 2) {
		if len(pair) < 2 || pair[0] != "global" && pair[0] != "system" {
			continue
		}
		key, value, _ := strings.Cut(pair[1], "\n")
		switch section, name, _ := strings.Cut(key, "."); {
		case name == "hookspath":
			user.hooks = s.expand(value)
		case name != "excludesfile":
			user.config += fmt.Sprintf("[%s]\n\t%s = \"%s\"\n", section, name, quote.Replace(value))
		case value != "":
			user.ignores = s.absolute(value)[0]
		}
	}
	return user
}

// confinedGit runs git on a repository that commands can write, and returns what it prints.
// It may read the git folder, and whatever else the options grant.
func (s *Sandbox) confinedGit(top string, o Options, args ...string) (string, error) {
	dir := gitDir(top)
	git, err := s.Trust(top).LookPath("git")
	if err != nil {
		return "", err
	}
	common := under(dir, strings.TrimSpace(readSmall(filepath.Join(dir, "commondir"))))
	cmd := exec.Command(git, append([]string{"-c", "core.fsmonitor=false", "--git-dir", dir, "--work-tree", "."}, args...)...)
	out := &boundedText{}
	cmd.Stdout = out
	if slices.Contains(o.Read, top) {
		cmd.Dir = top
	}
	o.Bare, o.Read = true, append(o.Read, dir, common)
	p, err := s.Start(cmd, o)
	if err != nil {
		return "", err
	}
	defer time.AfterFunc(gitTimeout, p.Kill).Stop()
	err = p.Wait()
	return out.text.String(), err
}

// refreshIndex serves a workspace that is a subfolder. Git reads a file whose time in the
// index is in doubt, as after a clone, and takes one that it cannot read for changed.
func (s *Sandbox) refreshIndex(workspace string) {
	if repo := s.repositoryAround(workspace); repo.common != "" {
		o := Options{Read: []string{repo.top}, Write: []string{repo.common}}
		_, _ = s.confinedGit(repo.top, o, "-c", "core.hooksPath="+os.DevNull, "update-index", "-q", "--ignore-submodules", "--refresh")
	}
}

// boundedText takes at most maxListing bytes.
type boundedText struct{ text strings.Builder }

const maxListing = 256 << 20

func (b *boundedText) Write(p []byte) (int, error) {
	if b.text.Len()+len(p) > maxListing {
		return 0, os.ErrInvalid
	}
	return b.text.Write(p)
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
	dirs := s.pathsIn(readSmall(filepath.Join(repo.top, ".gitmodules")), "path", repo.top) // git opens each one's .git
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
		case isModule && within(modules, top) && slices.Contains(s.pathsIn(readSmall(filepath.Join(own, "config")), "worktree", own), top):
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

// pathsIn returns the paths, starting at base, that a key has in the text of a config file.
func (s *Sandbox) pathsIn(config, key, base string) []string {
	var paths []string
	for line := range strings.Lines(config) {
		name, value, _ := strings.Cut(line, "=")
		name = name[strings.LastIndex(name, "]")+1:] // A key may follow its section on one line.
		value = strings.TrimSpace(value)
		if quoted, ok := strings.CutPrefix(value, `"`); ok {
			value, _, _ = strings.Cut(quoted, `"`)
		} else if comment := strings.IndexAny(value, "#;"); comment >= 0 {
			value = strings.TrimSpace(value[:comment])
		}
		if strings.EqualFold(strings.TrimSpace(name), key) && value != "" {
			paths = append(paths, under(base, s.expand(value)))
		}
	}
	return paths
}

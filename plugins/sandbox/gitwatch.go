package sandbox

import (
	"fmt"
	"hash/maphash"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// GitWatch notices changes to git's hooks and config, which Landlock cannot keep
// from a command, and which git would later run outside the sandbox. It covers
// the repository around the workspace, those directly inside it, and their submodules.
// It does the same for the files of [Config.Settings] that are in the workspace.
type GitWatch struct {
	workspace string
	top       string // of the repository around the workspace
	settings  []string
	seed      maphash.Seed

	mu    sync.Mutex
	files map[string]fingerprint
}

type fingerprint struct {
	mode fs.FileMode
	size int64
	hash uint64
}

// WatchGit returns the session's watch over a workspace that passed
// [Sandbox.Check]. Call it before an action, and [GitWatch.Report] after it.
func (s *Sandbox) WatchGit(session, workspace string) *GitWatch {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.session(session)
	if state.git == nil || state.git.workspace != workspace {
		state.git = &GitWatch{workspace: workspace, top: s.repositoryAround(workspace).top, seed: maphash.MakeSeed()}
		state.git.settings = slices.DeleteFunc(slices.Clone(s.config.Settings), func(path string) bool { return !Holds(workspace, path) })
		state.git.files = state.git.scan()
	}
	return state.git
}

// Report returns a warning that names what has changed since the last report, or "".
// written are paths in the workspace that the caller knows it has changed. They
// are judged even in repositories that the watch does not cover.
func (w *GitWatch) Report(written ...string) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	before := w.files
	w.files = w.scan()
	var git, settings []string
	for _, files := range []map[string]fingerprint{before, w.files} {
		for path := range files {
			switch name := strings.TrimPrefix(path, w.workspace+string(filepath.Separator)); {
			case before[path] == w.files[path]:
			case slices.Contains(w.settings, path):
				settings = append(settings, name)
			default:
				git = append(git, name)
			}
		}
	}
	for _, path := range written {
		if ControlsGit(w.workspace, path) {
			git = append(git, path)
		}
	}
	return strings.TrimSpace(warning(gitChanged, git...) + "\n" + warning(settingsChanged, settings...))
}

// ControlsGit reports whether writing a path, which starts at the workspace, could
// make git run a program later: it leads into any .git, or to the hooks or
// included config of the workspace's repository.
func ControlsGit(workspace, path string) bool {
	workspace = resolve(workspace)
	path = resolve(under(workspace, path))
	name := strings.TrimPrefix(path, workspace)
	if slices.Contains(strings.Split(strings.ToLower(filepath.ToSlash(name)), "/"), ".git") {
		return true
	}
	dir := resolve(gitDir(workspace))
	controlling := slices.Concat(gitValues(dir, "hooksPath", workspace), gitValues(dir, "path", dir), []string{filepath.Join(dir, "hooks")})
	return slices.ContainsFunc(controlling, func(other string) bool { return within(resolve(other), path) })
}

const (
	gitChanged      = "[Warning: git's hooks or config changed: %s. Git obeys these outside the sandbox too, so the user should review them.]"
	settingsChanged = "[Warning: ohfw's settings changed: %s. They control the sandbox at the next start, so the user should review them.]"
)

// warning fills in a format with the names of paths. For none, it returns "".
func warning(format string, paths ...string) string {
	if paths = slices.Compact(slices.Sorted(slices.Values(paths))); len(paths) == 0 {
		return ""
	}
	names := fmt.Sprintf("%q", paths[:min(len(paths), 10)])
	if names = names[1 : len(names)-1]; len(paths) > 10 {
		names += fmt.Sprintf(" and %d more", len(paths)-10)
	}
	return fmt.Sprintf(format, names)
}

func (w *GitWatch) scan() map[string]fingerprint {
	s := gitScan{w.seed, map[string]fingerprint{}}
	for _, path := range w.settings {
		s.file(path)
	}
	s.repository(w.workspace)
	if w.top != "" && w.top != w.workspace {
		s.repository(w.top)
	}
	for _, entry := range readDir(w.workspace) {
		if entry.IsDir() && entry.Name() != ".git" {
			s.repository(filepath.Join(w.workspace, entry.Name()))
		}
	}
	return s.files
}

type gitScan struct {
	seed  maphash.Seed
	files map[string]fingerprint
}

// file records a file that is not a folder, and returns its text.
func (s gitScan) file(path string) string {
	info, err := os.Stat(path)
	if err != nil || info.IsDir() {
		return ""
	}
	text := readSmall(path)
	s.files[path] = fingerprint{info.Mode(), info.Size(), maphash.String(s.seed, text)}
	return text
}

func (s gitScan) repository(top string) {
	dotGit := filepath.Join(top, ".git")
	if !exists(dotGit) {
		return
	}
	s.file(dotGit)
	dir := gitDir(top)
	s.folder(dir, top, 0)
	if common := strings.TrimSpace(s.file(filepath.Join(dir, "commondir"))); common != "" {
		s.folder(under(dir, common), top, 0)
	}
}

// folder records a git folder, or a folder on the way to those of submodules.
func (s gitScan) folder(dir, top string, depth int) {
	config := s.file(filepath.Join(dir, "config")) + "\n" + s.file(filepath.Join(dir, "config.worktree"))
	for _, included := range pathsIn(config, "path", dir) {
		config += "\n" + s.file(included)
	}
	for _, hooks := range append(pathsIn(config, "hooksPath", top), filepath.Join(dir, "hooks")) {
		for _, entry := range readDir(hooks) {
			if !strings.HasSuffix(entry.Name(), ".sample") {
				s.file(filepath.Join(hooks, entry.Name()))
			}
		}
	}
	if depth == 0 || exists(filepath.Join(dir, "HEAD")) {
		dir = filepath.Join(dir, "modules")
	}
	for _, entry := range readDir(dir) {
		if entry.IsDir() && depth < 8 {
			s.folder(filepath.Join(dir, entry.Name()), top, depth+1)
		}
	}
}

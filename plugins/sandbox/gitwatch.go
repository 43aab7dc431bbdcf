package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// GitWatch looks after git's hooks and config, which git would later obey outside the sandbox.
// With namespaces, it keeps commands from changing those of the repositories that it found at
// first. It notices every other change. It covers the repository around the workspace, those directly
// inside it, and all that their indexes link to. It also watches the files of [Config.Settings] in the workspace.
type GitWatch struct {
	box       *Sandbox
	session   string
	workspace string

	mu        sync.Mutex
	scanner   *gitScanner // nil until the first scan
	files     map[string]fingerprint
	worktrees []string
	guard     guard
	guarding  bool // a process has been given the guard's pins
}

// WatchGit returns the session's watch over a workspace that passed
// [Sandbox.Check]. Call it before an action, and [GitWatch.Report] after it.
func (s *Sandbox) WatchGit(session, workspace string) *GitWatch {
	s.mu.Lock()
	state := s.session(session)
	w := state.git[workspace]
	if w == nil {
		w = &GitWatch{box: s, session: session, workspace: workspace}
		state.git[workspace] = w
	}
	s.mu.Unlock()
	w.begin()
	w.mendPins()
	return w
}

func (w *GitWatch) begin() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.scanner != nil {
		return
	}
	if w.box.Confines() { // Its folder tells later hosts not to trust the programs in this workspace.
		_, _ = w.box.place(w.workspace, "")
	}
	repo := w.box.repositoryAround(w.workspace)
	w.scanner = newGitScanner(w.box, w.workspace, repo.top)
	found := w.scanner.scan()
	w.files, w.worktrees = found.files, found.worktrees
	w.guard = guard{writable: w.box.absolute(w.workspace, repo.common), controls: found.controls}
}

// Report returns a warning that names what has changed since the last report, or "".
func (w *GitWatch) Report() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	before, found := w.files, w.scanner.scan()
	var undone []string
	for _, path := range found.redirects {
		if _, old := before[path]; !old && w.remove(path) {
			undone = append(undone, w.name(path))
		}
	}
	if undone != nil {
		found = w.scanner.scan()
	}
	w.files, w.worktrees = found.files, found.worktrees
	var git, settings []string
	for _, files := range []map[string]fingerprint{before, w.files} {
		for path := range files {
			switch {
			case before[path] == w.files[path]:
			case slices.Contains(w.scanner.settings, path):
				settings = append(settings, w.name(path))
			default:
				git = append(git, w.name(path))
			}
		}
	}
	warnings := []string{warning(gitRedirected, undone...), warning(gitChanged, git...), warning(settingsChanged, settings...)}
	return strings.Join(slices.DeleteFunc(warnings, func(text string) bool { return text == "" }), "\n")
}

func (w *GitWatch) name(path string) string {
	return strings.TrimPrefix(path, w.workspace+string(filepath.Separator))
}

// remove removes a file that a confined command could have made.
func (w *GitWatch) remove(path string) bool {
	if !w.box.Confines() {
		return false
	}
	for _, dir := range w.guard.writable {
		name, inside := Locate(dir, filepath.Dir(path))
		if !inside {
			continue
		}
		if root, err := os.OpenRoot(dir); err == nil {
			defer root.Close()
			return root.Remove(filepath.Join(name, filepath.Base(path))) == nil
		}
	}
	return false
}

// end returns the last report.
func (w *GitWatch) end() string {
	w.begin()
	return w.Report()
}

// Controls reports whether writing a path, which starts at the workspace, could make git run a
// program later: it leads into any .git, or to the hooks or config of a repository that is watched.
func (w *GitWatch) Controls(path string) bool {
	path = resolve(under(w.workspace, path))
	name := filepath.ToSlash(strings.TrimPrefix(path, w.workspace))
	if slices.Contains(strings.Split(strings.ToLower(name), "/"), ".git") {
		return true
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.scanner.scan().controls, func(c control) bool {
		target := resolve(c.path)
		return within(target, path) && !within(target, w.workspace)
	})
}

const (
	gitRedirected   = "[Removed: %s. Such a file makes git take its hooks and config from another folder, outside the sandbox too.]"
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

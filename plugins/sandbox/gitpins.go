package sandbox

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// control is a file or folder through which git can be made to run a program.
type control struct {
	path string
	// ifMissing says what must stand in its place, since only what exists can be mounted.
	ifMissing placeholder
	owner     string // the git folder that obeys it
}

type placeholder int

const (
	nothing placeholder = iota
	emptyFile
	emptyFolder
)

// guard keeps commands from changing the controls of the repositories that a session found at its start.
// It needs namespaces. A repository that commands make themselves can only be watched.
type guard struct {
	writable []string // the real folders in which commands could change a control
	controls []control
	pins     []bind
	pinned   []os.FileInfo // for each pin, the file that was mounted
}

// stale reports whether a pin has come off, as happens when the user's own git replaces a file.
func (g *guard) stale() bool {
	for i, pin := range g.pins {
		now, _ := os.Lstat(pin.Path)
		stillMissing := now == nil && g.pinned[i] == nil
		if !stillMissing && !os.SameFile(now, g.pinned[i]) {
			return true
		}
	}
	return false
}

// refresh makes the placeholders that are missing, and works out the pins.
func (g *guard) refresh() {
	readOnly := map[string]bool{}
	for _, c := range g.controls {
		target := resolve(c.path)
		if slices.ContainsFunc(g.writable, func(dir string) bool { return within(target, dir) }) {
			continue // Hooks at the top of a workspace cannot be told from the work.
		}
		if exists(filepath.Join(c.owner, "HEAD")) {
			g.makePlaceholder(target, c.ifMissing)
		}
		for _, step := range steps(c.path) {
			if g.needsPin(step, target) {
				readOnly[step] = readOnly[step] || step == target
			}
		}
	}
	g.pins, g.pinned = nil, nil
	for path, flag := range readOnly {
		g.pins = append(g.pins, bind{path, flag})
	}
	slices.SortFunc(g.pins, func(a, b bind) int { return strings.Compare(a.Path, b.Path) })
	for _, pin := range g.pins {
		info, _ := os.Lstat(pin.Path)
		g.pinned = append(g.pinned, info)
	}
}

// needsPin reports whether a command could swap a step on the way to a control. The folders above a
// nested repository are left alone: files could not be renamed out of them, and a new repository is only watched anyway.
func (g *guard) needsPin(step, target string) bool {
	inside := slices.ContainsFunc(g.writable, func(dir string) bool { return within(dir, step) && dir != step })
	rest, above := strings.CutPrefix(target+"/", step+"/")
	return inside && (!above || !strings.Contains("/"+rest, "/.git/"))
}

// makePlaceholder leaves it there for good, as another session may have it mounted.
func (g *guard) makePlaceholder(path string, kind placeholder) {
	i := slices.IndexFunc(g.writable, func(dir string) bool { return within(dir, path) })
	if kind == nothing || i < 0 || exists(path) {
		return
	}
	root, err := os.OpenRoot(g.writable[i])
	if err != nil {
		return
	}
	defer root.Close()
	name, _ := filepath.Rel(g.writable[i], path)
	if kind == emptyFolder {
		_ = root.MkdirAll(name, 0o755) // Where the host cannot make it, a command cannot either.
	} else {
		_ = makeFile(root, name)
	}
}

// pins returns what a new process of the session must have mounted. It also returns the
// .git files of the worktrees, which git would forget if a private /tmp hid them.
func (w *GitWatch) pins() (pins []bind, worktrees []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.guarding {
		w.guarding = true
		w.guard.refresh()
	}
	return w.guard.pins, w.worktrees
}

// mendPins puts back, in the session's processes, the pins that have come off.
func (w *GitWatch) mendPins() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.guarding || !w.guard.stale() {
		return
	}
	w.guard.refresh()
	for _, p := range slices.Concat(w.box.processes(w.session), w.box.processes("")) {
		pinned, ok := p.program.(interface{ pin([]bind) error })
		if ok && p.pinnedIn == w.workspace && pinned.pin(w.guard.pins) != nil {
			p.Kill()
		}
	}
}

// pinnedNames returns the last part of each path that a session cannot change, in lower case.
func (s *Sandbox) pinnedNames(session string) (names []string) {
	var watches []*GitWatch
	s.mu.Lock()
	if state := s.sessions[session]; state != nil {
		watches = slices.Collect(maps.Values(state.git))
	}
	s.mu.Unlock()
	for _, w := range watches {
		w.mu.Lock()
		for _, pin := range w.guard.pins {
			names = append(names, strings.ToLower(filepath.Base(pin.Path)))
		}
		w.mu.Unlock()
	}
	return names
}

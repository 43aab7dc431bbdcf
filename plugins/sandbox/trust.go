package sandbox

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/core"
)

// Trust tells which programs the host may run unconfined: those that no command could have written.
type Trust struct {
	writable  []string // real folders
	cacheDirs []string // each has a folder for every workspace in which an agent has worked
}

// Trust returns the judge of programs for a host that works in these workspaces. It also
// distrusts the paths of [Config.Write], and every workspace in which an agent worked before.
func (s *Sandbox) Trust(workspaces ...string) Trust {
	if s.config.Disabled {
		return Trust{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	paths := slices.Concat(workspaces, s.config.Write, []string{s.root, s.config.CacheDir})
	for key := range s.places {
		workspace, _, _ := strings.Cut(key, "\x00")
		paths = append(paths, workspace)
	}
	t := Trust{slices.Clone(s.adopted.writable), slices.Concat(s.adopted.cacheDirs, s.absolute(s.config.CacheDir))}
	for _, path := range s.absolute(paths...) {
		path = resolve(path)
		if !within(path, s.home) && path != filepath.Dir(path) { // Those are never workspaces.
			t.writable = append(t.writable, path)
		}
	}
	return t
}

// Adopt makes the sandbox distrust what another does.
func (s *Sandbox) Adopt(t Trust) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.adopted = t
}

// Exposes reports whether a command could have written a path, or any link on the way to it.
func (t Trust) Exposes(path string) bool {
	return !filepath.IsAbs(path) || slices.ContainsFunc(steps(path), t.couldWrite)
}

func (t Trust) couldWrite(step string) bool {
	isInside := func(dir string) bool { return within(dir, step) }
	wasWorkspace := func(cache string) bool { return exists(filepath.Join(cache, folderName(placeKey(step, "")))) }
	return slices.ContainsFunc(t.writable, isInside) || slices.ContainsFunc(t.cacheDirs, wasWorkspace)
}

// Check refuses a program that a command could have written.
func (t Trust) Check(program string) error {
	if t.Exposes(under(".", program)) {
		return core.Errorf(core.ErrDenied,
			"%s would have more rights than a command, and a command could have written it; install it outside the workspace", program)
	}
	return nil
}

// searchLists are the variables through which a program finds other programs and its libraries.
var searchLists = strings.Fields(`PATH LD_LIBRARY_PATH PYTHONPATH NODE_PATH
	GOROOT VIRTUAL_ENV CONDA_PREFIX JAVA_HOME RUSTUP_HOME PYENV_ROOT`)

// clean takes the folders that commands can write out of an environment's search lists.
func (t Trust) clean(env []string) (cleaned []string) {
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		if !slices.Contains(searchLists, name) {
			cleaned = append(cleaned, entry)
		} else if kept := slices.DeleteFunc(filepath.SplitList(value), t.Exposes); len(kept) > 0 {
			cleaned = append(cleaned, name+"="+strings.Join(kept, string(filepath.ListSeparator)))
		}
	}
	return cleaned
}

// LookPath is [exec.LookPath], but passes over what a command could have written.
func (t Trust) LookPath(name string) (string, error) {
	if filepath.Base(name) != name {
		return name, t.Check(name)
	}
	var failure error = &exec.Error{Name: name, Err: exec.ErrNotFound}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		path, err := exec.LookPath(under(".", filepath.Join(dir, name)))
		if err != nil || !filepath.IsAbs(dir) {
			continue
		}
		if failure = t.Check(path); failure == nil {
			return path, nil
		}
	}
	return "", failure
}

// Command is [exec.CommandContext] for a program that the host runs unconfined. Neither that
// program nor those that it starts are found in a folder that commands can write.
func (t Trust) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	path, err := t.LookPath(name)
	cmd := exec.CommandContext(ctx, cmp.Or(path, name), args...)
	cmd.Err = err
	cmd.Env = t.clean(os.Environ())
	return cmd
}

package sandbox

import (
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
	writable []string // real folders
	cacheDir string   // has a folder for each workspace in which commands have run
}

// Trust returns the judge of programs for a host that works in these workspaces. It also
// distrusts the paths of [Config.Write], and every workspace in which commands ran before.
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
	t := Trust{cacheDir: s.config.CacheDir}
	for _, path := range s.absolute(paths...) {
		if path = resolve(path); !within(path, s.home) { // The home folder is never a workspace.
			t.writable = append(t.writable, path)
		}
	}
	return t
}

// exposes reports whether a command could have written a path, or any link on the way to it.
func (t Trust) exposes(path string) bool {
	if !filepath.IsAbs(path) {
		return true
	}
	return slices.ContainsFunc(steps(path), func(step string) bool {
		return slices.ContainsFunc(t.writable, func(dir string) bool { return within(dir, step) }) ||
			t.cacheDir != "" && exists(filepath.Join(t.cacheDir, folderName(placeKey(step, ""))))
	})
}

// Check refuses a program that a command could have written.
func (t Trust) Check(program string) error {
	if t.exposes(under(".", program)) {
		return core.Errorf(core.ErrDenied,
			"%s is not run outside the sandbox, because a command could have written it; install it outside the workspace", program)
	}
	return nil
}

// searchLists are the variables through which a program finds other programs and its libraries.
var searchLists = strings.Fields(`PATH LD_LIBRARY_PATH PYTHONPATH NODE_PATH GOROOT VIRTUAL_ENV CONDA_PREFIX JAVA_HOME RUSTUP_HOME PYENV_ROOT`)

// clean takes the folders that commands can write out of an environment's search lists.
func (t Trust) clean(env []string) []string {
	env = slices.Clone(env)
	for i, entry := range env {
		if name, value, _ := strings.Cut(entry, "="); slices.Contains(searchLists, name) {
			kept := slices.DeleteFunc(filepath.SplitList(value), t.exposes)
			env[i] = name + "=" + strings.Join(kept, string(filepath.ListSeparator))
		}
	}
	return env
}

// LookPath is [exec.LookPath], but passes over what a command could have written.
func (t Trust) LookPath(name string) (string, error) {
	if filepath.Base(name) != name {
		return name, t.Check(name)
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		path, err := exec.LookPath(filepath.Join(dir, name))
		if err == nil && !t.exposes(path) {
			return path, nil
		}
	}
	return "", &exec.Error{Name: name, Err: exec.ErrNotFound}
}

// Command is [exec.CommandContext] for a program that the host runs unconfined. Neither that
// program nor those that it starts are found in a folder that commands can write.
func (t Trust) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	path, err := t.LookPath(name)
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Err = err
	cmd.Env = t.clean(os.Environ())
	return cmd
}

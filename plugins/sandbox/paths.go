package sandbox

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/ohfw/ohfw/core"
)

// Check returns the real path of a workspace in which shell and file actions may
// run. Otherwise it fails with [core.ErrDenied]: the folder is not on this
// machine, or, unless the sandbox is disabled, it holds the home folder or
// overlaps a protected path.
func (s *Sandbox) Check(workspace string) (string, error) {
	if workspace == "" {
		return "", core.Errorf(core.ErrDenied, "this session has no workspace; give it one with --workspace")
	}
	dir := resolve(workspace)
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return "", core.Errorf(core.ErrDenied,
			"the workspace %s does not exist as a folder on this machine; create it, or name another with --workspace", workspace)
	}
	if s.config.Disabled {
		return dir, nil
	}
	const remedy = "; use a project folder as the workspace (--workspace)"
	if within(dir, s.home) {
		return "", core.Errorf(core.ErrDenied,
			"the workspace %s contains the home folder, and the sandbox cannot leave out part of a workspace"+remedy, workspace)
	}
	for _, path := range s.config.Protected {
		if Holds(dir, path) {
			return "", core.Errorf(core.ErrDenied,
				"the workspace %s contains %s, which holds ohfw's settings, credentials or store, and the sandbox cannot leave out "+
					"part of a workspace; keep it outside the workspace, or name another with --workspace. A settings file may stay "+
					"if its keys and tokens move to variables such as LLM_API_KEY", workspace, path)
		} else if within(resolve(path), dir) {
			return "", core.Errorf(core.ErrDenied, "the workspace %s lies inside %s, which holds ohfw's settings or store"+remedy, workspace, path)
		}
	}
	if workspace != dir {
		s.aliases.Store(workspace, dir)
	}
	return dir, nil
}

// namesOf returns the other paths by which a workspace has been named.
func (s *Sandbox) namesOf(workspace string) (names []string) {
	for name, dir := range s.aliases.Range {
		if dir == workspace {
			names = append(names, name.(string))
		}
	}
	return names
}

// Holds reports whether the real folder dir holds path, or a link on the way to it.
func Holds(dir, path string) bool {
	for ; !within(dir, resolve(path)); path = filepath.Dir(path) {
		if path == filepath.Dir(path) {
			return false
		}
	}
	return true
}

// within reports whether path is dir or lies beneath it. Both are clean and absolute.
func within(dir, path string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && dir != "" && (rest == "" || os.IsPathSeparator(rest[0]) || os.IsPathSeparator(dir[len(dir)-1]))
}

// Locate returns where path, which starts at the real folder dir, leads once
// links are followed, relative to dir. It reports false if that is outside dir.
// Links can change afterwards, so open the result through an [os.Root].
func Locate(dir, path string) (name string, ok bool) {
	name, err := filepath.Rel(dir, resolve(under(dir, path)))
	return name, err == nil && filepath.IsLocal(name)
}

// resolve returns the absolute path without links, even if its end does not exist.
func resolve(path string) string {
	links := 40
	return follow(under(".", path), &links)
}

func follow(path string, links *int) string {
	parent := filepath.Dir(path)
	if parent == path {
		return path
	}
	parent = follow(parent, links)
	path = filepath.Join(parent, filepath.Base(path))
	if target, err := os.Readlink(path); err == nil && *links > 0 {
		*links--
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			return resolved
		}
		return follow(under(parent, target), links)
	}
	return path
}

// under returns path as seen from dir.
func under(dir, path string) string {
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}

// absolute expands "~" in paths, and leaves out empty ones.
func (s *Sandbox) absolute(paths ...string) []string {
	var all []string
	for _, path := range paths {
		if path != "" {
			all = append(all, under(".", s.expand(path)))
		}
	}
	return all
}

func (s *Sandbox) expand(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return s.home + path[1:]
	}
	return path
}

// steps returns the real path of each folder, link and file that is passed on the way to a path.
func steps(path string) (passed []string) {
	const maxLinks = 40
	path = under(".", path)
	at := filepath.VolumeName(path) + string(filepath.Separator)
	names := strings.Split(filepath.ToSlash(path[len(at):]), "/")
	for links := 0; len(names) > 0 && links < maxLinks; {
		next := filepath.Join(at, names[0])
		names = names[1:]
		passed = append(passed, next)
		target, err := os.Readlink(next)
		if err != nil {
			at = next
			continue
		}
		links++
		if filepath.IsAbs(target) {
			at = filepath.VolumeName(target) + string(filepath.Separator)
			target = target[len(at):]
		}
		names = append(strings.Split(filepath.ToSlash(target), "/"), names...)
	}
	return passed
}

// isSpecial reports whether path is a device, a pipe or a socket.
func isSpecial(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir() && !info.Mode().IsRegular()
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// readSmall returns the start of a regular file, or "". A command may have put
// anything at the path, so it neither blocks nor reads without end.
func readSmall(path string) string { return readUpTo(path, maxSmall) }

const (
	maxSmall   = 1 << 20
	maxEntries = 10_000
)

func readUpTo(path string, limit int64) string {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	data := make([]byte, min(info.Size(), limit))
	n, _ := io.ReadFull(f, data)
	return string(data[:n])
}

// readDir lists a folder in no order, and returns nothing for anything else.
func readDir(path string) []os.DirEntry {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	entries, _ := f.ReadDir(maxEntries)
	return entries
}

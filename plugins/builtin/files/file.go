package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/atomicfile"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

// Limits on the size of a file, and on the length of its path.
const (
	maxRead = 64 << 20
	maxEdit = 16 << 20
	maxPath = 4096
)

// file is a path that has been confined to a root.
type file struct {
	root *os.Root
	name string // in root, with no links on the way
	path string // as the action gave it

	exists bool
	info   fs.FileInfo
	text   string
}

// open confines a path to the workspace or, for reading, to the session's spill files.
func (a *action) open(path string, reading bool) (*file, error) {
	if path == "" || len(path) > maxPath || strings.Contains(path, "\x00") {
		return nil, invalid("path must name a file, in at most %d bytes and without NUL", maxPath)
	}
	dir := a.workspace
	name, ok := sandbox.Locate(dir, path)
	if !ok && reading && filepath.IsAbs(path) && a.output.SpillDir != "" {
		dir = a.output.SpillDir
		name, ok = sandbox.Locate(dir, path)
	}
	if !ok || strings.HasPrefix(path, "~/") {
		return nil, core.Errorf(core.ErrDenied, "%s leads outside the workspace; file actions are confined to %s", path, a.workspace)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	return &file{root: root, name: name, path: path}, nil
}

// load reads a regular file. For a folder, or if nothing is there, it reads nothing.
func (f *file) load(limit int64) (err error) {
	if f.info, err = f.root.Stat(f.name); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if f.exists = true; err != nil || f.info.IsDir() {
		return f.failed(err)
	}
	special := invalid("%s is a pipe, socket or device; file actions work on regular files", f.path)
	if !f.info.Mode().IsRegular() {
		return special
	}
	// The file can be swapped for a pipe meanwhile, so do not block, and look again.
	in, err := f.root.OpenFile(f.name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return f.failed(err)
	}
	defer in.Close()
	if f.info, err = in.Stat(); err != nil || !f.info.Mode().IsRegular() {
		return special
	}
	var text strings.Builder
	if f.info.Size() <= limit {
		text.Grow(int(f.info.Size()))
		_, err = io.Copy(&text, io.LimitReader(in, limit+1))
	}
	if max(f.info.Size(), int64(text.Len())) > limit {
		return core.Errorf(core.ErrTooLarge, "%s is over the limit of %d MiB for this action; use shell tools such as sed or grep", f.path, limit>>20)
	}
	f.text = text.String()
	return f.failed(err)
}

// save replaces the file in one step, keeping its mode, owner and extended attributes.
func (f *file) save(text string) error {
	if f.exists {
		// Renaming would get around the file's own permissions.
		probe, err := f.root.OpenFile(f.name, os.O_WRONLY|syscall.O_NONBLOCK, 0)
		if errors.Is(err, fs.ErrPermission) {
			return f.failed(err)
		}
		_ = probe.Close()
	} else if err := f.root.MkdirAll(filepath.Dir(f.name), 0o777); err != nil {
		return f.failed(err)
	}
	return f.failed(atomicfile.WriteIn(f.root, f.name, []byte(text), 0o666))
}

// failed words an error of the system for the path that the action gave.
func (f *file) failed(err error) error {
	errno, ok := errors.AsType[syscall.Errno](err)
	switch {
	case err == nil:
		return nil
	case !ok || errors.Is(err, fs.ErrPermission): // a Root's own errors are about leaving it
		return core.Errorf(core.ErrDenied, "%s: %v", f.path, err)
	case errno == syscall.ENOTDIR, errno == syscall.EEXIST, errno == syscall.ELOOP, errno == syscall.ENAMETOOLONG:
		return invalid("%s: %v", f.path, errno)
	}
	return fmt.Errorf("%s: %w", f.path, errno)
}

func (f *file) missing() error {
	return invalid("%s does not exist; relative paths start at %s", f.path, f.root.Name())
}

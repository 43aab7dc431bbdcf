package plugins

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/atomicfile"
	"github.com/ohfw/ohfw/internal/secret"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

const maxDirEntries = 100_000

// covers reports whether a clean, relative path is one of grants or lies beneath one.
func covers(grants []string, name string) bool {
	name = filepath.ToSlash(name)
	return slices.ContainsFunc(grants, func(grant string) bool {
		return grant == "." || name == grant || strings.HasPrefix(name, grant+"/")
	})
}

// file answers the requests about workspace files. It decides on the path that
// all links lead to, and then opens that path without following any.
func (c *call) file(op, path, data string) (wire.Message, error) {
	cfg := &c.version.plugin.manager.cfg
	workspace, name, err := c.locate(path, op == wire.OpWriteFile)
	if err != nil {
		return nil, err
	}
	folder, base := filepath.Dir(name), filepath.Base(name)
	if op == wire.OpReadDir {
		folder = name
	}
	dir, err := openFolder(workspace, folder, op == wire.OpWriteFile)
	var reply wire.Message
	if err == nil {
		defer dir.Close()
		switch op {
		case wire.OpReadDir:
			reply, err = listFolder(dir)
		case wire.OpWriteFile:
			err = writeFile(dir, base, data, cfg.Mask)
		default:
			if data, err = readFile(dir, base); !c.version.plugin.trusted() {
				data = cfg.Mask.Hide(data)
			}
			reply = wire.Message{data}
		}
	}
	if op == wire.OpReadFile && errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return reply, nil
}

// locate returns the real workspace and the real path in it, if the plugin may use that.
func (c *call) locate(path string, write bool) (workspace, name string, err error) {
	cfg, granted := &c.version.plugin.manager.cfg, &c.version.Manifest.Permissions
	verb, grants := "write", granted.Write
	if !write {
		verb, grants = "read", slices.Concat(granted.Read, granted.Write)
	}
	if err := c.need(len(grants) > 0, "%s %.200q; add the path to permissions.%[1]s", verb, path); err != nil {
		return "", "", err
	}
	if len(path) > 4096 {
		return "", "", core.Errorf(core.ErrInvalidArguments, "a path may have at most 4096 bytes")
	}
	if workspace, err = cfg.Sandbox.Check(c.workspace); err != nil {
		return "", "", err
	}
	name, inside := sandbox.Locate(workspace, path)
	if !inside {
		return "", "", core.Errorf(core.ErrDenied, "%q leads out of the workspace, which permissions.%s cannot grant", path, verb)
	}
	leads := ""
	if !filepath.IsAbs(path) && filepath.Clean(path) != name {
		leads = fmt.Sprintf(", which leads to %q", name)
	}
	if err := c.need(covers(grants, name), "%s %q%s; add the path to permissions.%[1]s", verb, path, leads); err != nil {
		return "", "", err
	}
	for _, protected := range cfg.Protected {
		protected, _ = filepath.Abs(protected)
		if resolved, err := filepath.EvalSymlinks(protected); err == nil {
			protected = resolved
		}
		if _, inside := sandbox.Locate(protected, filepath.Join(workspace, name)); inside {
			return "", "", core.Errorf(core.ErrDenied, "%q is among ohfw's settings or store, which no permission opens", path)
		}
	}
	if write && cfg.Sandbox.WatchGit(c.session, workspace).Controls(name) {
		return "", "", core.Errorf(core.ErrDenied, "%q is among git's own files or hooks, which would run outside the sandbox; no permission opens them", path)
	}
	return workspace, name, nil
}

var errSwapped = core.Errorf(core.ErrDenied, "it is a link, or changed while it was opened")

// openFolder opens a folder in the workspace, following no link.
func openFolder(workspace, name string, create bool) (*os.Root, error) {
	dir, err := os.OpenRoot(workspace)
	for part := range strings.SplitSeq(name, string(filepath.Separator)) {
		if err != nil {
			break
		}
		parent := dir
		if create {
			_ = parent.Mkdir(part, 0o777) // Opening it reports what matters.
		}
		dir, err = openChild(parent, part)
		_ = parent.Close()
	}
	return dir, err
}

func openChild(parent *os.Root, name string) (*os.Root, error) {
	named, err := parent.Lstat(name)
	if err != nil {
		return nil, err
	}
	if !named.IsDir() {
		return nil, syscall.ENOTDIR
	}
	dir, err := parent.OpenRoot(name)
	if err != nil {
		return nil, err
	}
	if opened, err := dir.Stat("."); err != nil || !os.SameFile(named, opened) {
		return nil, errors.Join(errSwapped, dir.Close())
	}
	return dir, nil
}

var errSpecial = core.Errorf(core.ErrInvalidArguments, "it is not a regular file")

func readFile(dir *os.Root, name string) (string, error) {
	named, err := dir.Lstat(name)
	if err != nil {
		return "", err
	}
	if !named.Mode().IsRegular() {
		return "", errSpecial
	}
	file, err := dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if opened, err := file.Stat(); err != nil || !os.SameFile(named, opened) {
		return "", errSwapped
	}
	return readBounded(file, named.Size(), "the file")
}

func writeFile(dir *os.Root, name, data string, mask *secret.Set) error {
	switch old, err := dir.Lstat(name); {
	case err != nil:
	case !old.Mode().IsRegular():
		return errSpecial
	case old.Mode()&0o200 == 0: // Renaming would get around that.
		return core.Errorf(core.ErrDenied, "the file is read-only")
	case strings.Contains(data, secret.Mask):
		if text, err := readFile(dir, name); err != nil || mask.In(text) {
			return core.Errorf(core.ErrDenied, "writing it would put the placeholder %s over the secret that it stands for", secret.Mask)
		}
	}
	return atomicfile.WriteIn(dir, name, []byte(data), 0o666)
}

func listFolder(dir *os.Root) (wire.Message, error) {
	file, err := dir.Open(".")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	entries, err := file.ReadDir(maxDirEntries + 1)
	if len(entries) > maxDirEntries {
		return nil, core.Errorf(core.ErrTooLarge, "the folder is over the limit of %d entries", maxDirEntries)
	} else if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return wire.DirNames(entries), nil
}

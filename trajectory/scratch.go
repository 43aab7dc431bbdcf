package trajectory

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/ohfw/ohfw/plugins/sandbox"
)

// Scratch is a temporary copy of a workspace, with nothing in it that leads back
// to the original: links into that point into the copy, and a git worktree or
// submodule becomes a repository of its own.
type Scratch struct {
	Dir string

	original, parent string
}

// NewScratch copies the folder original. Sockets, pipes and devices are left out.
func NewScratch(ctx context.Context, original string) (s *Scratch, err error) {
	if original, err = filepath.Abs(original); err == nil {
		original, err = filepath.EvalSymlinks(original)
	}
	if err != nil {
		return nil, err
	}
	temp, err := filepath.EvalSymlinks(os.TempDir())
	if err != nil {
		return nil, err
	}
	// Replays of one workspace share a path if they can, and so the sandbox's caches.
	s = &Scratch{original: original, parent: filepath.Join(temp, fmt.Sprintf("ohfw-replay-%.6x", sha256.Sum256([]byte(original))))}
	if os.Mkdir(s.parent, 0o700) != nil {
		if s.parent, err = os.MkdirTemp(temp, "ohfw-replay-"); err != nil {
			return nil, err
		}
	}
	// The name goes into commands in the place of another, which may not be quoted.
	s.Dir = filepath.Join(s.parent, unsafeInName.ReplaceAllString(filepath.Base(original), "_"))
	if err := s.copyTree(ctx, original, s.Dir); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot copy the workspace: %w", err), s.Close())
	}
	return s, nil
}

var unsafeInName = regexp.MustCompile(`[^\pL\pN._+-]`)

// Close removes the copy.
func (s *Scratch) Close() error {
	if root, err := os.OpenRoot(s.parent); err == nil {
		_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.IsDir() {
				_ = root.Chmod(name, 0o700) // If this fails, so does the removal.
			}
			return nil
		})
		_ = root.Close()
	}
	return os.RemoveAll(s.parent)
}

func (s *Scratch) copyTree(ctx context.Context, from, to string) error {
	info, err := os.Lstat(from)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, fs.ErrNotExist) && from != s.original, from == s.parent:
		return nil
	case err != nil:
		return err
	case info.Mode()&fs.ModeSymlink != 0:
		return s.copyLink(from, to)
	case info.IsDir():
		err = s.copyFolder(ctx, from, to)
	case !info.Mode().IsRegular():
		return nil
	case info.Name() == ".git":
		return s.copyGitPointer(ctx, from, to)
	default:
		err = copyFile(from, to)
	}
	if err != nil {
		return err
	}
	return errors.Join(os.Chmod(to, info.Mode().Perm()), os.Chtimes(to, info.ModTime(), info.ModTime()))
}

func (s *Scratch) copyFolder(ctx context.Context, from, to string) error {
	entries, err := os.ReadDir(from)
	if err = errors.Join(err, os.MkdirAll(to, 0o700)); err != nil {
		return err
	}
	git := filepath.Base(to) == ".git"
	for _, entry := range entries {
		// These lead to other worktrees and to a shared repository.
		if name := entry.Name(); !git || name != "worktrees" && name != "commondir" && name != "gitdir" {
			if err := s.copyTree(ctx, filepath.Join(from, name), filepath.Join(to, name)); err != nil {
				return err
			}
		}
	}
	config := filepath.Join(to, "config")
	if info, err := os.Lstat(config); git && err == nil && info.Mode().IsRegular() {
		return os.WriteFile(config, []byte(gitPlacement.ReplaceAllString(readText(config), "")), 0o600)
	}
	return nil
}

// gitPlacement matches the settings that would tie a repository to another folder, or to none.
var gitPlacement = regexp.MustCompile(`(?im)^[ \t]*(?:worktree[ \t]*=[ \t]*(.*)|bare[ \t]*=[ \t]*true.*)$`)

func copyFile(from, to string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	_ = os.Remove(to) // A worktree's own files replace those of its repository.
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}

// locate returns where a path in a link or pointer in dir leads, and its place
// in the copy if that is inside the original.
func (s *Scratch) locate(dir, path string) (target, copied string) {
	if target = path; !filepath.IsAbs(path) {
		target = filepath.Join(dir, path)
	}
	resolved, inside := sandbox.Locate(s.original, target)
	if inside {
		copied = filepath.Join(s.Dir, resolved)
	}
	return filepath.Clean(target), copied
}

// stays reports whether a relative path in dir never leaves the original.
func (s *Scratch) stays(dir, path string) bool {
	base, err := filepath.Rel(s.original, dir)
	return err == nil && !filepath.IsAbs(path) && filepath.IsLocal(filepath.Join(base, path))
}

func (s *Scratch) copyLink(from, to string) error {
	link, err := os.Readlink(from)
	if err != nil {
		return err
	}
	if dir := filepath.Dir(from); !s.stays(dir, link) {
		target, copied := s.locate(dir, link)
		link = cmp.Or(copied, target)
	}
	_ = os.Remove(to)
	return os.Symlink(link, to)
}

// copyGitPointer copies a .git file, or the repository that it names.
func (s *Scratch) copyGitPointer(ctx context.Context, from, to string) error {
	top := filepath.Dir(from)
	pointer, isPointer := strings.CutPrefix(readText(from), "gitdir:")
	pointer = strings.TrimSpace(pointer)
	if !isPointer || s.stays(top, pointer) && !strings.Contains(filepath.ToSlash(pointer), "/worktrees/") {
		return copyFile(from, to)
	}
	// A command can write a pointer, so only a repository that points back is copied.
	own, _ := s.locate(top, pointer)
	leadsTo := func(path, want string) bool {
		target, _ := s.locate(own, strings.Trim(path, " \t\r\n\""))
		resolved, _ := filepath.EvalSymlinks(target)
		return path != "" && resolved == want
	}
	own, err := filepath.EvalSymlinks(own)
	if err != nil {
		return nil
	}
	common, mine := own, false
	if filepath.Base(filepath.Dir(own)) == "worktrees" {
		common, mine = filepath.Dir(filepath.Dir(own)), leadsTo(readText(filepath.Join(own, "gitdir")), from)
	}
	for _, m := range gitPlacement.FindAllStringSubmatch(readText(filepath.Join(own, "config")), -1) {
		mine = mine || common == own && leadsTo(m[1], top)
	}
	if _, around := sandbox.Locate(common, top); !mine || around || !exists(filepath.Join(common, "objects")) {
		return nil
	}
	if err := s.copyFolder(ctx, common, to); err != nil || common == own {
		return err
	}
	return s.copyFolder(ctx, own, to)
}

// readText returns the text of a small regular file, or "".
func readText(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > 1<<20 {
		return ""
	}
	data, _ := os.ReadFile(path)
	return string(data)
}

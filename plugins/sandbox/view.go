package sandbox

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// view is how the file system looks to a process in namespaces. All of it is read-only,
// which also refuses what Landlock cannot, such as chmod. The mounts here are laid over that.
type view struct {
	// Covers are private folders that stand in for shared ones, such as /tmp.
	Covers []cover
	// Binds are what the process may write, and what a cover would hide from it. Parents come first.
	Binds []bind
	// Pins cannot be renamed or removed. Parents come first.
	Pins []bind
	// Terminal is the path of the process's terminal, if it has one.
	Terminal string
}

type cover struct{ Path, Source string }

// bind mounts a path on itself.
type bind struct {
	Path     string
	ReadOnly bool
}

// coversOf returns the folder that holds the covers which go with a temporary folder.
// It is not inside that one, where a command could swap a cover for a link.
func coversOf(temp string) string { return temp + ".shared" }

func removeTemp(temp string) {
	if temp != "" {
		_ = removeAll(temp) // Close tries again, and reports
		_ = removeAll(coversOf(temp))
	}
}

// arrangeView works out the mounts that follow from the grants, and makes their mount points.
func (p *policy) arrangeView(cmd *exec.Cmd, program, temp string, sharedFolders []string) error {
	for _, shared := range sharedFolders {
		if path := resolve(shared); p.mayCover(path) {
			p.View.Covers = append(p.View.Covers, cover{path, filepath.Join(coversOf(temp), strings.ReplaceAll(shared[1:], "/", "-"))})
		}
	}
	open := inheritedFiles(cmd)
	var binds []bind
	for _, g := range p.Grants {
		info, err := os.Stat(g.Path)
		switch {
		case err != nil, g.Access == list:
		case slices.ContainsFunc(open, func(f os.FileInfo) bool { return os.SameFile(f, info) }):
			if strings.HasPrefix(g.Path, "/dev/pts/") {
				p.View.Terminal = g.Path
			}
		case info.Mode()&os.ModeDevice != 0, within("/dev/pts", g.Path): // A read-only mount does not keep anybody from using a device.
		case slices.ContainsFunc(p.View.Covers, func(c cover) bool { return c.Path == g.Path }):
		case g.Access != read || p.View.coverOf(resolve(g.Path)) != nil:
			binds = append(binds, bind{resolve(g.Path), g.Access == read})
		}
	}
	p.View.Binds = outermost(binds)
	standIns := append(slices.Clip(p.stubs), resolve(cmd.Dir))
	for _, b := range p.View.Binds {
		standIns = append(standIns, b.Path)
	}
	for _, c := range p.View.Covers {
		if err := c.furnish(standIns, append(p.links, program, cmd.Dir)); err != nil {
			return fmt.Errorf("making the sandbox's own %s: %w", c.Path, err)
		}
		p.Grants = append(p.Grants, grant{c.Source, write})
	}
	return nil
}

// mayCover reports whether a shared folder can be private. The right to use it extends to
// all that is mounted within, so it cannot hold a folder whose names alone may be seen.
func (p *policy) mayCover(shared string) bool {
	listed := slices.ContainsFunc(p.Grants, func(g grant) bool { return g.Access == list && within(shared, g.Path) })
	return exists(shared) && !listed && !slices.Contains(p.named, shared)
}

func (v *view) coverOf(path string) *cover {
	i := slices.IndexFunc(v.Covers, func(c cover) bool { return within(c.Path, path) })
	if i < 0 {
		return nil
	}
	return &v.Covers[i]
}

// inheritedFiles returns the files that cmd's process starts with. It needs no path to them.
func inheritedFiles(cmd *exec.Cmd) (infos []os.FileInfo) {
	stdout, _ := cmd.Stdout.(*os.File)
	for _, f := range append(slices.Clip(cmd.ExtraFiles), stdout) {
		if info, err := f.Stat(); err == nil {
			infos = append(infos, info)
		}
	}
	return infos
}

// outermost sorts binds, and leaves out those that add nothing to one around them.
func outermost(binds []bind) (kept []bind) {
	slices.SortFunc(binds, func(a, b bind) int {
		switch {
		case a.Path != b.Path || a.ReadOnly == b.ReadOnly:
			return cmp.Compare(a.Path, b.Path)
		case a.ReadOnly:
			return 1
		}
		return -1
	})
	for _, b := range binds {
		includes := func(outer bind) bool { return within(outer.Path, b.Path) && (b.ReadOnly || !outer.ReadOnly) }
		if !slices.ContainsFunc(kept, includes) {
			kept = append(kept, b)
		}
	}
	return kept
}

// furnish gives a cover empty stand-ins for real paths, such as mount points, and the links
// by which granted paths are known. Commands write a cover, so all goes through a Root.
func (c cover) furnish(standIns, links []string) error {
	if err := os.MkdirAll(c.Source, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(c.Source)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, path := range standIns {
		name, inside := strings.CutPrefix(path, c.Path+"/")
		if !inside {
			continue
		}
		if err := makeLike(root, name, path); err != nil {
			return err
		}
	}
	for _, path := range links {
		name, inside := strings.CutPrefix(path, c.Path+"/")
		if target := resolve(path); inside && target != path {
			_ = root.MkdirAll(filepath.Dir(name), 0o700)
			_ = root.Symlink(target, name) // It may be there already.
		}
	}
	return nil
}

// makeLike makes an empty folder if the original is a folder, and otherwise an empty file.
func makeLike(root *os.Root, name, original string) error {
	if info, err := os.Stat(original); err == nil && info.IsDir() {
		return root.MkdirAll(name, 0o700)
	}
	return makeFile(root, name)
}

// makeFile makes an empty file, unless something has that name.
func makeFile(root *os.Root, name string) error {
	if err := root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	f, err := root.OpenFile(name, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o644)
	if os.IsExist(err) {
		return nil
	}
	if err != nil {
		return err
	}
	return f.Close()
}

package sandbox

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// The functions here run in the helper, on a thread that is thrown away.

// newTerminals returns a file system of pseudo-terminals that is not mounted yet.
func newTerminals() (int, error) {
	config, err := unix.Fsopen("devpts", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(config)
	if err := errors.Join(unix.FsconfigSetString(config, "ptmxmode", "0666"), unix.FsconfigCreate(config)); err != nil {
		return -1, err
	}
	return unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC)
}

// enter gives the calling thread a mount namespace of its own, with this view.
func (v *view) enter(terminals int) error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	// The copies are made while their originals are writable and in sight.
	type mount struct {
		tree int
		at   string
	}
	var mounts []mount
	defer func() {
		for _, m := range mounts {
			_ = unix.Close(m.tree)
		}
	}()
	add := func(source bind, at string) error {
		tree, err := source.copy()
		if err == nil {
			mounts = append(mounts, mount{tree, at})
		}
		return err
	}
	var err error
	for _, c := range v.Covers {
		err = errors.Join(err, add(bind{Path: c.Source}, c.Path))
	}
	for _, b := range v.Binds {
		err = errors.Join(err, add(b, b.Path))
	}
	if v.Terminal != "" && exists(console) { // There, programs find a name for their terminal.
		err = errors.Join(err, add(bind{v.Terminal, true}, console))
	}
	if err := errors.Join(err, makeReadOnly(unix.AT_FDCWD, "/"), attach(terminals, "/dev/pts")); err != nil {
		return err
	}
	for _, m := range mounts {
		if err := attach(m.tree, m.at); err != nil {
			return err
		}
	}
	return pin(v.Pins)
}

const console = "/dev/console"

// locate opens a path without following any link, which a command could have planted.
// A link at the path's end is itself opened.
func locate(path string) (int, error) {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &how)
	if err != nil {
		return -1, fmt.Errorf("%s: %w", path, err)
	}
	return fd, nil
}

// copy returns a detached copy of the mounts at and below the path.
func (b bind) copy() (int, error) {
	source, err := locate(b.Path)
	if err != nil {
		return -1, err
	}
	defer unix.Close(source)
	tree, err := unix.OpenTree(source, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE)
	if err != nil {
		return -1, fmt.Errorf("copying the mount of %s: %w", b.Path, err)
	}
	if !b.ReadOnly {
		return tree, nil
	}
	if err := makeReadOnly(tree, ""); err != nil {
		_ = unix.Close(tree)
		return -1, err
	}
	return tree, nil
}

func makeReadOnly(dir int, path string) error {
	return unix.MountSetattr(dir, path, unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}

func attach(tree int, path string) error {
	target, err := locate(path)
	if err != nil {
		return err
	}
	defer unix.Close(target)
	if err := unix.MoveMount(tree, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH); err != nil {
		return fmt.Errorf("mounting %s: %w", path, err)
	}
	return nil
}

// pin mounts each path on itself, unless it is mounted so already, or is gone.
func pin(pins []bind) error {
	for _, b := range pins {
		var stat unix.Statx_t
		if unix.Statx(unix.AT_FDCWD, b.Path, unix.AT_SYMLINK_NOFOLLOW, 0, &stat) != nil {
			continue
		}
		isMount := stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
		if isMount && (!b.ReadOnly || isReadOnly(b.Path)) {
			continue
		}
		tree, err := b.copy()
		if err != nil {
			return err
		}
		err = attach(tree, b.Path)
		_ = unix.Close(tree)
		if err != nil {
			return err
		}
	}
	return nil
}

func isReadOnly(path string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && stat.Flags&unix.ST_RDONLY != 0
}

// pinIn adds pins to the mount namespace of a process that is running.
func pinIn(namespace int, pins []bind) (err error) {
	onSpareThread(func() {
		err = errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(namespace, unix.CLONE_NEWNS))
		if err == nil {
			err = pin(pins)
		}
	})
	return err
}

//go:build linux || darwin

package server

import (
	"crypto/rand"
	"io/fs"
	"syscall"

	"golang.org/x/sys/unix"
)

// identify marks a folder that has no mark yet, if its file system allows.
func identify(path string, info fs.FileInfo) folder {
	const attribute = "user.ohfw.workspace"
	f := folder{Path: path}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		f.Inode = stat.Ino
	}
	_ = unix.Setxattr(path, attribute, []byte(rand.Text()), unix.XATTR_CREATE)
	mark := make([]byte, 64)
	if n, err := unix.Getxattr(path, attribute, mark); err == nil {
		f.Mark = string(mark[:n])
	}
	return f
}

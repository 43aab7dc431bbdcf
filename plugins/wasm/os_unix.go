//go:build unix

package wasm

import (
	"io/fs"
	"os"
	"syscall"
)

// reserve maps the whole limit outside Go's heap. Pages cost nothing until they are
// touched, growing copies nothing, and release gives them back at once.
func (m *memory) reserve(limit int64) error {
	mapped, err := syscall.Mmap(-1, 0, int(limit), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	m.bytes, m.limit = mapped[:0], limit
	return err
}

func (m *memory) release() {
	if m.bytes != nil {
		_ = syscall.Munmap(m.bytes[:cap(m.bytes)])
	}
	m.bytes = nil
}

// isPrivate reports whether only this user can change a folder's contents.
func isPrivate(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Geteuid() && info.Mode().Perm()&0o022 == 0
}

//go:build unix

package wasm

import (
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// reserve maps the whole limit outside Go's heap. Only what grow has made
// writable counts against the process's limits, growing copies nothing, and release gives it all back at once.
func (m *memory) reserve(limit int64) error {
	mapped, err := syscall.Mmap(-1, 0, int(limit), syscall.PROT_NONE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	m.bytes, m.limit = mapped[:0], limit
	return err
}

func (m *memory) grow(size int) error {
	if size > len(m.bytes) {
		if err := unix.Mprotect(m.bytes[len(m.bytes):size], unix.PROT_READ|unix.PROT_WRITE); err != nil {
			return err
		}
		m.bytes = m.bytes[:size]
	}
	return nil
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

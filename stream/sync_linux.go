package stream

import (
	"os"
	"syscall"
)

// syncData makes a file's content and length durable, but not its times.
func syncData(f *os.File) error {
	return os.NewSyscallError("fdatasync", syscall.Fdatasync(int(f.Fd())))
}

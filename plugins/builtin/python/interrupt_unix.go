//go:build unix

package python

import "syscall"

// interrupt signals the whole process group, as a terminal does, because a cell
// may be waiting for a command.
func interrupt(pid int) {
	if pid > 0 {
		_ = syscall.Kill(-pid, syscall.SIGINT)
	}
}

//go:build unix

package python

import (
	"os"
	"syscall"
)

// interrupt signals the whole process group, as a terminal does, because a cell
// may be waiting for a command.
func interrupt(p *os.Process) { _ = syscall.Kill(-p.Pid, syscall.SIGINT) }

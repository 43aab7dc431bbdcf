//go:build !unix

package python

import "os"

func interrupt(p *os.Process) { _ = p.Signal(os.Interrupt) }

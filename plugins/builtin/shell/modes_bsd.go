//go:build unix && !linux

package shell

import "golang.org/x/sys/unix"

const getModes, setModesAndFlush = unix.TIOCGETA, unix.TIOCSETAF

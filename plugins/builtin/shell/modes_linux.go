package shell

import "golang.org/x/sys/unix"

const getModes, setModesAndFlush = unix.TCGETS, unix.TCSETSF

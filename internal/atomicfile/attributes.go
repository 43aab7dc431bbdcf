//go:build linux || darwin

package atomicfile

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// keepAttributes gives f the extended attributes of a file under root, as far as this user may.
func keepAttributes(f *os.File, root *os.Root, name string) {
	old, err := root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer old.Close()
	from := int(old.Fd())
	names, _ := sized(func(p []byte) (int, error) { return unix.Flistxattr(from, p) })
	for attribute := range strings.SplitSeq(string(names), "\x00") {
		switch attribute {
		case "", "security.capability", "security.ima", "security.evm": // These vouch for the old content.
			continue
		}
		if value, ok := sized(func(p []byte) (int, error) { return unix.Fgetxattr(from, attribute, p) }); ok {
			_ = unix.Fsetxattr(int(f.Fd()), attribute, value, 0)
		}
	}
}

// sized returns the bytes of a call that gives their number when it has no buffer.
func sized(get func([]byte) (int, error)) ([]byte, bool) {
	n, err := get(nil)
	if err != nil || n == 0 {
		return nil, err == nil
	}
	p := make([]byte, n)
	if n, err = get(p); err != nil {
		return nil, false
	}
	return p[:n], true
}

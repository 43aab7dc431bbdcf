//go:build unix

package sandbox

import (
	"io/fs"

	"golang.org/x/sys/unix"
)

// stamp returns a fingerprint without reading the file. No program can set a file's time of change.
func stamp(path string) fingerprint {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return fingerprint{}
	}
	return fingerprint{fs.FileMode(stat.Mode), stat.Size, uint64(stat.Ctim.Nano()) ^ stat.Ino}
}

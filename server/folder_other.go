//go:build !linux && !darwin

package server

import "io/fs"

// identify knows a folder only by its path.
func identify(path string, _ fs.FileInfo) folder { return folder{Path: path} }

// Package atomicfile replaces files so that a crash leaves the old or the new.
package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// Write durably replaces the file at path. While it works, there is a
// temporary file beside path whose name starts with a dot.
func Write(path string, data []byte, mode fs.FileMode) error {
	return WriteFunc(path, mode, func(file *os.File) error {
		_, err := file.Write(data)
		return err
	})
}

// WriteFunc is like [Write], with the content that fill writes.
func WriteFunc(path string, mode fs.FileMode, fill func(*os.File) error) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".tmp-*")
	if err != nil {
		return err
	}
	if err = errors.Join(fill(file), file.Chmod(mode), file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// SyncDir makes the names in a folder durable.
func SyncDir(path string) error {
	if runtime.GOOS == "windows" { // It cannot sync a folder.
		return nil
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

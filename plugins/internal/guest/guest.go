// Package guest holds what the WASM and process hosts do alike: reading a plugin's
// entry, quoting its last words, and wording their errors.
package guest

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/ohfw/ohfw/core"
)

// Entry is a plugin's module or program.
type Entry struct {
	What   string // "module" or "program"
	Path   string
	Digest string // if set, the SHA-256 that the file must have, in hex, with or without "sha256:"
	Limit  int64  // bytes
	// Held, if set, was opened at Path. It is read instead once Path is replaced or removed.
	Held *os.File
}

// Open opens the file at Path, if it is a regular one.
func (e Entry) Open() (*os.File, error) {
	info, err := os.Stat(e.Path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New(e.Path + " is not a regular file")
	}
	return os.Open(e.Path)
}

// Copy writes the file to w and returns the SHA-256 of those very bytes, in hex.
// After an error, what w has received must not be used.
func (e Entry) Copy(w io.Writer) (digest string, err error) {
	file, err := e.Open()
	if err == nil {
		defer file.Close()
	}
	if e.Held != nil && !sameFile(file, e.Held) {
		if _, err := e.copyFile(io.Discard, e.Held); err == nil {
			return e.copyFile(w, e.Held)
		}
	}
	if err != nil {
		return "", Crashed("its %s cannot be read: %v; build it, or correct entry in its plugin.toml", e.What, err)
	}
	return e.copyFile(w, file)
}

// sameFile is false if either file is nil.
func sameFile(a, b *os.File) bool {
	first, errFirst := a.Stat()
	second, errSecond := b.Stat()
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

func (e Entry) copyFile(w io.Writer, file *os.File) (digest string, err error) {
	info, err := file.Stat()
	if err != nil {
		return "", Crashed("its %s cannot be copied: %v", e.What, err)
	}
	if info.Size() > e.Limit {
		return "", core.Errorf(core.ErrTooLarge, "%s is %d bytes, over the limit of %d MiB for a %s; build it smaller, without debug information",
			e.Path, info.Size(), e.Limit>>20, e.What)
	}
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(hash, w), io.NewSectionReader(file, 0, info.Size())); err != nil {
		return "", Crashed("its %s cannot be copied: %v", e.What, err)
	}
	digest = hex.EncodeToString(hash.Sum(nil))
	if want := strings.TrimPrefix(e.Digest, "sha256:"); want != "" && !strings.EqualFold(want, digest) {
		return "", Crashed("%s has changed: its SHA-256 is %s, not %s; if you trust the change, install the plugin again", e.Path, digest, want)
	}
	return digest, nil
}

// Named puts a plugin's name before err, which may be nil.
func Named(plugin string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("plugin %q: %w", plugin, err)
}

// Crashed returns an error with the id [core.ErrPluginCrashed].
func Crashed(format string, args ...any) error {
	return core.Errorf(core.ErrPluginCrashed, format, args...)
}

// TooLarge returns the error for a message that no frame can hold.
func TooLarge(what string, size int) error {
	return core.Errorf(core.ErrTooLarge, "%s is %d bytes, over the limit of 16 MiB for one event; send less", what, size)
}

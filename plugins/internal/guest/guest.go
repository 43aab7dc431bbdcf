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
}

// Copy writes the file to w and returns the SHA-256 of those very bytes, in hex.
// After an error, what w has received must not be used.
func (e Entry) Copy(w io.Writer) (digest string, err error) {
	var file *os.File
	info, err := os.Stat(e.Path)
	switch {
	case err != nil:
	case !info.Mode().IsRegular():
		err = errors.New(e.Path + " is not a regular file")
	case info.Size() > e.Limit:
		return "", core.Errorf(core.ErrTooLarge, "%s is %d bytes, over the limit of %d MiB for a %s; build it smaller, without debug information",
			e.Path, info.Size(), e.Limit>>20, e.What)
	default:
		file, err = os.Open(e.Path)
	}
	if err != nil {
		return "", Crashed("its %s cannot be read: %v; build it, or correct entry in its plugin.toml", e.What, err)
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(hash, w), io.LimitReader(file, info.Size())); err != nil {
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

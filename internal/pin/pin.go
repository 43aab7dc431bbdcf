// Package pin notices that a settings file changed while commands could write it.
// A pin is the file's digest, kept in OHFW_HOME, which they cannot reach.
package pin

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/ohfw/ohfw/internal/atomicfile"
)

func pinOf(home, path string) string {
	return filepath.Join(home, "pins", fmt.Sprintf("%.12x", sha256.Sum256([]byte(path))))
}

// digest returns nil for what cannot be read, or is no longer a file.
func digest(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return nil
	}
	return hash.Sum(nil)
}

// Hold pins the file at an absolute path. release removes the pin if the file is
// unchanged, so that the user's later edits need no review.
func Hold(home, path string) (release func() error, err error) {
	pin, was := pinOf(home, path), digest(path)
	write := func() error {
		return errors.Join(os.MkdirAll(filepath.Dir(pin), 0o700), atomicfile.Write(pin, was, 0o600))
	}
	return func() error {
		if !bytes.Equal(digest(path), was) {
			return write() // Another host may have released it meanwhile.
		}
		return os.RemoveAll(pin)
	}, write()
}

// Check fails if the file differs from its pin.
func Check(home, path string) error {
	pin := pinOf(home, path)
	was, err := os.ReadFile(pin)
	if err == nil && !bytes.Equal(digest(path), was) { // Where a pin cannot be read, Hold cannot write one.
		return fmt.Errorf("it changed while an agent's commands could write it; undo that, or review it and then delete %s", pin)
	}
	return nil
}

// Package pin notices that a file which grants rights changed while commands could write it.
// A pin is the file's digest, kept in OHFW_HOME, which they cannot reach.
package pin

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/internal/atomicfile"
)

func pinOf(home, key string) string {
	return filepath.Join(home, "pins", fmt.Sprintf("%.12x", sha256.Sum256([]byte(key))))
}

// pinsOf returns the pins of a path as it is written, where a command could put a
// link, and of where it leads, which the user may reach another way.
func pinsOf(home, path string) []string {
	target, _ := filepath.EvalSymlinks(path)
	return slices.Compact([]string{pinOf(home, path), pinOf(home, cmp.Or(target, path))})
}

// changed ends the name of a pin that refuses some content, at whatever path.
const changed = ".changed"

// against returns the pins that may refuse a file, and its digest.
func against(home, path string) (pins []string, now []byte) {
	now = digest(path)
	return append(pinsOf(home, path), pinOf(home, string(now))+changed), now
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

// Pin is a file that is being held.
type Pin struct {
	home, path string
	was        []byte
	files      []string
}

// Hold pins the file at an absolute path.
func Hold(home, path string) (*Pin, error) {
	p := &Pin{home, path, digest(path), pinsOf(home, path)}
	return p, p.write(p.files)
}

func (p *Pin) write(files []string) error {
	err := os.MkdirAll(filepath.Dir(files[0]), 0o700)
	for _, file := range files {
		err = errors.Join(err, atomicfile.Write(file, p.was, 0o600))
	}
	return err
}

// Release removes the pin if the file is unchanged, so that the user's later edits
// need no review. Otherwise it pins the new content too, wherever that is moved.
func (p *Pin) Release() error {
	now := digest(p.path)
	switch {
	case bytes.Equal(now, p.was):
		return p.Remove()
	case now != nil:
		p.files = append(p.files, pinOf(p.home, string(now))+changed)
	}
	return p.write(p.files) // Another host may have removed them meanwhile.
}

// Remove accepts the file as it is, and forgets earlier changes to it that were undone.
func (p *Pin) Remove() error {
	dir := filepath.Dir(p.files[0])
	undone, _ := fs.Glob(os.DirFS(dir), "*"+changed)
	for _, name := range undone {
		if was, _ := os.ReadFile(filepath.Join(dir, name)); bytes.Equal(was, p.was) {
			p.files = append(p.files, filepath.Join(dir, name))
		}
	}
	return remove(p.files)
}

// Forget accepts a file that nobody holds as it is.
func Forget(home, path string) error {
	pins, _ := against(home, path)
	return remove(pins)
}

func remove(pins []string) (err error) {
	for _, file := range pins {
		err = errors.Join(err, os.RemoveAll(file))
	}
	return err
}

// Check fails if the file differs from a pin.
func Check(home, path string) error {
	if pins, _ := os.ReadDir(filepath.Join(home, "pins")); len(pins) == 0 { // Where they cannot be read, Hold cannot write one.
		return nil
	}
	pins, now := against(home, path)
	broken := slices.DeleteFunc(pins, func(file string) bool {
		was, err := os.ReadFile(file)
		return err != nil || bytes.Equal(now, was)
	})
	if len(broken) > 0 {
		return fmt.Errorf("it changed while an agent's commands could write it; undo that, or review it and then delete %s", strings.Join(broken, " "))
	}
	return nil
}

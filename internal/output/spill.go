package output

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// Caps on spill files. The oldest files of a folder make room for new ones.
const (
	maxSpill    = 32 << 20
	maxSpillDir = 256 << 20
)

// spill is the file that holds the whole of one text.
type spill struct {
	file   *os.File
	size   int
	capped bool
	err    error
}

func newSpill(dir string) *spill {
	s := &spill{}
	if dir == "" {
		return s
	}
	if s.err = os.MkdirAll(dir, 0o700); s.err == nil {
		prune(dir)
		s.file, s.err = os.CreateTemp(dir, time.Now().UTC().Format("output-20060102-150405.000-*.txt"))
	}
	return s
}

func prune(dir string) {
	entries, _ := os.ReadDir(dir)
	total := int64(maxSpill)
	for _, entry := range slices.Backward(entries) {
		info, err := entry.Info()
		if ours, _ := filepath.Match("output-*.txt", entry.Name()); !ours || err != nil {
			continue
		}
		if total += info.Size(); total > maxSpillDir {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}

func (s *spill) write(text string) {
	if s.file == nil || s.err != nil || s.capped {
		return
	}
	if room := maxSpill - s.size; len(text) > room {
		text, s.capped = text[:room], true
	}
	s.size += len(text)
	_, s.err = s.file.WriteString(text)
}

// close returns a clause that says where the text is.
func (s *spill) close() string {
	if s.file != nil {
		s.err = errors.Join(s.err, s.file.Close())
	}
	switch {
	case s.err != nil:
		return fmt.Sprintf("; they could not be saved: %v", s.err)
	case s.file == nil:
		return ""
	case s.capped:
		return fmt.Sprintf("; the first %d MiB are in %s", maxSpill>>20, s.file.Name())
	}
	return "; the whole text is in " + s.file.Name()
}

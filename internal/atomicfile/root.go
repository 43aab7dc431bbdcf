package atomicfile

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// WriteIn is like [Write] for a file under root. A file that exists keeps its
// mode, owner and extended attributes; a new one gets mode, less the umask.
func WriteIn(root *os.Root, name string, data []byte, mode fs.FileMode) error {
	old, _ := root.Stat(name)
	if old != nil {
		mode = 0o600
	}
	temp := filepath.Join(filepath.Dir(name), ".tmp-"+rand.Text())
	file, err := root.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil && old != nil {
		keepOwner(file, old)
		keepAttributes(file, root, name)
		err = file.Chmod(old.Mode())
	}
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = root.Rename(temp, name)
	}
	if err != nil {
		_ = root.Remove(temp)
	}
	return err
}

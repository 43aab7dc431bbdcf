package stream

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/ohfw/ohfw/internal/atomicfile"
)

// Bucket implements [Store].
func (s *FileStore) Bucket(session, name string) Bucket {
	if session == "" {
		return fileBucket{filepath.Join(s.dir, ".shared", name), CheckName(name)}
	}
	return fileBucket{filepath.Join(s.dir, session, "data", name), errors.Join(CheckName(session), CheckName(name))}
}

// fileBucket keeps each value in a file named by its key's digest. The first
// line of the file is the key, quoted.
type fileBucket struct {
	dir string
	err error
}

func (b fileBucket) path(key string) string {
	digest := sha256.Sum256([]byte(key))
	return filepath.Join(b.dir, hex.EncodeToString(digest[:16]))
}

func (b fileBucket) Get(_ context.Context, key string) ([]byte, error) {
	if b.err != nil {
		return nil, b.err
	}
	data, err := os.ReadFile(b.path(key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, noKey(key)
	}
	_, value, _ := bytes.Cut(data, []byte{'\n'})
	return value, err
}

func (b fileBucket) Put(_ context.Context, key string, value []byte) error {
	if b.err != nil {
		return b.err
	}
	if err := os.MkdirAll(b.dir, 0o700); err != nil {
		return err
	}
	return atomicfile.Write(b.path(key), append([]byte(strconv.Quote(key)+"\n"), value...), 0o600)
}

func (b fileBucket) Delete(_ context.Context, key string) error {
	if b.err != nil {
		return b.err
	}
	if err := os.Remove(b.path(key)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return atomicfile.SyncDir(b.dir)
}

func (b fileBucket) List(context.Context) (map[string]int64, error) {
	if b.err != nil {
		return nil, b.err
	}
	entries, err := os.ReadDir(b.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	sizes := map[string]int64{}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") { // a write in progress
			continue
		}
		path := filepath.Join(b.dir, entry.Name())
		if key, size, err := readKey(path); err == nil {
			sizes[key] = size
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	return sizes, nil
}

func readKey(path string) (key string, size int64, err error) {
	file, err := os.Open(path)
	if err != nil {
		return "", 0, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", 0, err
	}
	line, err := bufio.NewReader(file).ReadString('\n')
	if err != nil {
		return "", 0, err
	}
	key, err = strconv.Unquote(line[:len(line)-1])
	return key, info.Size() - int64(len(line)), err
}

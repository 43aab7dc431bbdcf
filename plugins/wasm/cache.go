package wasm

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/ohfw/ohfw/internal/atomicfile"
	"github.com/ohfw/ohfw/plugins/internal/guest"
	"github.com/ohfw/ohfw/plugins/wasm/internal/compiler"
)

// maxCached is how many modules the cache keeps. Each rebuild of a plugin adds one, of about 20 MB for Go.
const maxCached = 50

// cacheEntry is the file that holds what was compiled from one module. The empty entry stands for no cache.
type cacheEntry string

func openCache(cacheDir, name string) (cacheEntry, error) {
	if cacheDir == "" {
		return "", nil
	}
	dir := filepath.Join(cacheDir, "wasm")
	_ = os.MkdirAll(dir, 0o700)
	info, err := os.Stat(dir)
	if err != nil || !info.IsDir() {
		return "", nil
	}
	if !isPrivate(info) {
		return "", guest.Crashed("the cache %s holds native code, but another user can write to it; remove it", dir)
	}
	return cacheEntry(filepath.Join(dir, name)), nil
}

// load returns the cached module, and marks it as used. It fails if that is missing or damaged.
func (e cacheEntry) load(runtime *compiler.Runtime) (compiler.Module, error) {
	file, err := os.Open(string(e))
	if err != nil {
		return compiler.Module{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return compiler.Module{}, err
	}
	_ = os.Chtimes(string(e), time.Time{}, time.Now())
	return runtime.Load(file, info.Size())
}

// store keeps an archive for later runs. A cache that cannot be written only costs time.
func (e cacheEntry) store(archive []byte) {
	if e != "" && atomicfile.Write(string(e), archive, 0o600) == nil {
		prune(filepath.Dir(string(e)))
	}
}

// prune removes all but the most recently used entries.
func prune(dir string) {
	entries, _ := os.ReadDir(dir)
	var infos []os.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			infos = append(infos, info)
		}
	}
	slices.SortFunc(infos, func(a, b os.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range infos[min(len(infos), maxCached):] {
		_ = os.RemoveAll(filepath.Join(dir, info.Name()))
	}
}

package wasm

import (
	"encoding/binary"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/ohfw/ohfw/plugins/wasm/internal/meter"
)

// maxCached is how many modules the cache keeps. Each rebuild of a plugin adds one.
const maxCached = 100

// cacheEntry is the folder that holds one module's metered form and wazero's native code
// for it. The empty entry stands for no cache.
type cacheEntry string

func openCache(cacheDir, digest string) (cacheEntry, error) {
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
		return "", crashed("the cache %s holds native code, but another user can write to it; remove it", dir)
	}
	return cacheEntry(filepath.Join(dir, digest+"-"+meter.Version)), nil
}

func (e cacheEntry) file() string { return filepath.Join(string(e), "metered") }

// read returns the metered module, if it is there and whole, and marks the entry as used.
func (e cacheEntry) read() ([]byte, bool) {
	if e == "" {
		return nil, false
	}
	data, err := os.ReadFile(e.file())
	end := len(data) - crc32.Size
	if err != nil || end < 0 || crc32.ChecksumIEEE(data[:end]) != binary.LittleEndian.Uint32(data[end:]) {
		return nil, false
	}
	_ = os.Chtimes(string(e), time.Time{}, time.Now())
	return data[:end], true
}

// write stores the metered module. The checksum makes a torn write read as a miss.
func (e cacheEntry) write(metered []byte) {
	if e != "" {
		_ = os.WriteFile(e.file(), binary.LittleEndian.AppendUint32(metered, crc32.ChecksumIEEE(metered)), 0o600)
		prune(filepath.Dir(string(e)))
	}
}

func (e cacheEntry) remove() { _ = os.RemoveAll(string(e)) }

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
		cacheEntry(filepath.Join(dir, info.Name())).remove()
	}
}

package wasm

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/experimental"

	"github.com/ohfw/ohfw/plugins/internal/guest"
	"github.com/ohfw/ohfw/plugins/wasm/internal/meter"
)

// maxCached is how many modules the cache keeps. Each rebuild of a plugin adds one, of about 20 MB for Go.
const maxCached = 50

// cacheEntry is the folder that holds what was compiled from one module, named by that
// module's digest. The empty entry stands for no cache.
//
// wazero decodes and validates all of a module before it looks in its cache, which takes
// longer than the rest of a start. So the entry holds the module's outline, which has no
// code to validate, and files the native code of the whole, validated module under the
// name that wazero gives the outline.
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
		return "", guest.Crashed("the cache %s holds native code, but another user can write to it; remove it", dir)
	}
	return cacheEntry(filepath.Join(dir, digest+"-"+meter.Version)), nil
}

func (e cacheEntry) outlineFile() string { return filepath.Join(string(e), "outline") }
func (e cacheEntry) imageFile() string   { return filepath.Join(string(e), "image") }

// checksum covers an outline, an image and the entry's native code, of which wazero checks only a part.
func (e cacheEntry) checksum(outline, image []byte) uint32 {
	sum, dir := crc32.NewIEEE(), os.DirFS(string(e))
	sum.Write(outline)
	sum.Write(image)
	names, _ := fs.Glob(dir, "wazero-*/*")
	for _, name := range names {
		if code, err := dir.Open(name); err == nil {
			_, _ = io.Copy(sum, code) // A short read gives another sum.
			_ = code.Close()
		}
	}
	return sum.Sum32()
}

// load returns the cached program and the image of its memory, and marks them as used.
// It returns nil if anything is missing or damaged.
func (e cacheEntry) load() (*program, []byte) {
	if e == "" {
		return nil, nil
	}
	data, _ := os.ReadFile(e.outlineFile()) // The checksum shows a failed read.
	image, _ := os.ReadFile(e.imageFile())
	end := len(data) - crc32.Size
	if end < 0 || e.checksum(data[:end], image) != binary.LittleEndian.Uint32(data[end:]) {
		return nil, nil
	}
	// The outline itself must never be what runs. So there is no interpreter to fall back on,
	// and with workers whose context has ended, wazero can only find the code or fail.
	p, err := newProgram(wazero.NewRuntimeConfigCompiler(), string(e))
	if err != nil {
		return nil, nil
	}
	ended, cancel := context.WithCancel(experimental.WithCompilationWorkers(context.Background(), 2))
	cancel()
	if p.compile(ended, data[:end]) != nil {
		p.close()
		return nil, nil
	}
	_ = os.Chtimes(string(e), time.Time{}, time.Now())
	return p, image
}

// compile compiles a metered module and stores the result. It returns nil if the module
// or the folder is at fault.
func (e cacheEntry) compile(ctx context.Context, metered meter.Module) *program {
	if e == "" || os.MkdirAll(string(e), 0o700) != nil {
		return nil
	}
	defer os.Remove(string(e)) // if it is empty
	scratch, err := os.MkdirTemp(string(e), "scratch-")
	if err != nil {
		return nil
	}
	defer os.RemoveAll(scratch)
	whole, outlined := filepath.Join(scratch, "whole"), filepath.Join(scratch, "outline")
	p, err := compile(ctx, metered.Code, whole)
	if err != nil {
		return nil
	}
	// Compiling the outline shows what wazero calls its code.
	outline := metered.Outline()
	if named, err := compile(ctx, outline, outlined); err == nil {
		named.close()
		code, _ := fs.Glob(os.DirFS(whole), "*/*")
		name, _ := fs.Glob(os.DirFS(outlined), "*/*")
		if len(code) == 1 && len(name) == 1 {
			e.store(outline, metered.Image, filepath.Join(whole, code[0]), name[0])
		}
	}
	return p
}

// store moves native code to its name in the entry, and writes the image and the outline.
// The checksum makes a torn write read as a miss.
func (e cacheEntry) store(outline, image []byte, code, name string) {
	target := filepath.Join(string(e), name)
	if os.MkdirAll(filepath.Dir(target), 0o700) == nil && os.Rename(code, target) == nil && os.WriteFile(e.imageFile(), image, 0o600) == nil {
		_ = os.WriteFile(e.outlineFile(), binary.LittleEndian.AppendUint32(outline, e.checksum(outline, image)), 0o600)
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

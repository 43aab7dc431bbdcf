package wasm_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ohfw/ohfw/core"
	g "github.com/ohfw/ohfw/internal/guesttest"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/wasm"
)

// The functions that a tiny module imports, as call instructions.
const callRead, callHost, callRandom, callRenumber, callServe = "\x10\x00", "\x10\x01", "\x10\x02", "\x10\x03", "\x10\x04"

// okFrame is at address 0 of a tiny module, and then a frame that is no reply.
const okFrame = "\x02\x00\x00\x00ok"

func pointer(address, size int64) string { return g.I64(address<<32 | size) }

func function(from, name string, typ byte) string {
	return g.Sized(from) + g.Sized(name) + "\x00" + string(typ)
}

var (
	exportMemory = g.Sized("memory") + "\x02\x00"
	exportServe  = g.Sized("ohfw_serve") + "\x00\x04"
)

// tiny returns a module that compiles at once. It answers "ok" to the short requests, such as
// start and close, and runs code on the others before it does.
func tiny(code string) g.Sections {
	return g.Sections{
		g.Types: {"\x60\x01\x7f\x01\x7e", "\x60\x01\x7f\x00", "\x60\x02\x7f\x7f\x01\x7f", "\x60\x00\x00"},
		g.Imports: {
			function("ohfw", "read", 1), function("ohfw", "call", 2),
			function("wasi_snapshot_preview1", "random_get", 2), function("wasi_snapshot_preview1", "fd_renumber", 2),
		},
		g.Functions: {"\x00", "\x03"},
		g.Memories:  {"\x00" + g.U32(320)},
		g.Exports:   {exportMemory, exportServe},
		g.Code:      {g.Body("\x20\x00" + g.I32(30) + "\x4b\x04\x40" + code + "\x0b" + pointer(0, 6)), g.Body(g.Forever(""))},
		g.Data:      {"\x00" + g.I32(0) + "\x0b" + g.Sized(okFrame+"\x02\x00\x00\x00no")},
	}
}

// asking sends one request to the host during each call.
var asking = tiny(g.I32(0) + g.I32(6) + callHost + "\x1a")

func write(t testing.TB, module []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "plugin.wasm")
	if err := os.WriteFile(path, module, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestBadModules(t *testing.T) {
	good := tiny("")
	withImport := func(entry string) []byte {
		return good.With(g.Sections{g.Imports: append([]string{entry}, good[g.Imports][1:]...)}).Bytes()
	}
	withExports := func(entries ...string) []byte { return good.With(g.Sections{g.Exports: entries}).Bytes() }
	for want, module := range map[string][]byte{
		"not a WebAssembly module; rebuild":       []byte("\x7fELF"),
		"cut short":                               good.Bytes()[:50],
		"not valid WebAssembly 2.0":               tiny("\x6a").Bytes(),
		"does not export the function ohfw_serve": withExports(exportMemory),
		"does not export its memory":              withExports(exportServe),
		"as () -> (), not (i32) -> (i64)":         withExports(exportMemory, g.Sized("ohfw_serve")+"\x00\x05"),
		"-buildmode=c-shared":                     withExports(exportMemory, exportServe, g.Sized("_start")+"\x00\x05"),
		`imports "system" from "env"`:             withImport(function("env", "system", 1)),
		`imports "exec" from "ohfw"`:              withImport(function("ohfw", "exec", 1)),
		"ohfw.read as () -> (), not (i32) -> ()":  withImport(function("ohfw", "read", 3)),
		"raise [limits] memory":                   good.With(g.Sections{g.Memories: {"\x00" + g.U32(4096)}}).Bytes(),
	} {
		path := write(t, module)
		err := open(t, wasm.Config{Path: path, CacheDir: t.TempDir()}).Precompile(t.Context())
		wantError(t, err, core.ErrPluginCrashed, `plugin "sample"`, path, want)
	}

	path := write(t, nil)
	if err := os.Truncate(path, wasm.MaxModuleSize+1); err != nil {
		t.Fatal(err)
	}
	wantError(t, open(t, wasm.Config{Path: path}).Precompile(t.Context()), core.ErrTooLarge, `plugin "sample"`, "128 MiB", "smaller")
	wantError(t, open(t, wasm.Config{Path: t.TempDir()}).Precompile(t.Context()), core.ErrPluginCrashed, "not a regular file", "entry")
}

func TestBadGuests(t *testing.T) {
	const ret, drop, end = "\x0f", "\x1a", 320 << 16
	for name, c := range map[string]struct {
		code string
		id   core.ErrorID
		want string
	}{
		"bad pointer":     {pointer(end-2, 6) + ret, core.ErrPluginCrashed, "outside its memory"},
		"huge length":     {pointer(1, 1<<32-1) + ret, core.ErrPluginCrashed, "outside its memory"},
		"long reply":      {pointer(0, end) + ret, core.ErrTooLarge, "16 MiB"},
		"no reply":        {pointer(0, 0) + ret, core.ErrPluginCrashed, "malformed"},
		"junk":            {pointer(3, 9) + ret, core.ErrPluginCrashed, "malformed"},
		"empty fields":    {pointer(16, 16<<20) + ret, core.ErrPluginCrashed, "malformed"},
		"not a reply":     {pointer(6, 6) + ret, core.ErrPluginCrashed, `"no"`},
		"bad buffer":      {g.I32(-1) + callRead, core.ErrPluginCrashed, "outside its memory"},
		"reads twice":     {strings.Repeat(g.I32(64)+callRead, 2), core.ErrPluginCrashed, "no frame was waiting"},
		"bad request":     {g.I32(-4) + g.I32(8) + callHost + drop, core.ErrPluginCrashed, "outside its memory"},
		"junk request":    {g.I32(3) + g.I32(9) + callHost + drop, core.ErrPluginCrashed, "malformed"},
		"trap":            {"\x00", core.ErrPluginCrashed, "unreachable"},
		"wild store":      {g.I32(end) + g.I32(1) + "\x36\x02\x00", core.ErrPluginCrashed, "out of bounds"},
		"recursion":       {"\x20\x00" + callServe + drop, core.ErrPluginCrashed, "[limits] memory"},
		"grows, then out": {g.I32(1000) + "\x40\x00" + drop + "\x00", core.ErrPluginCrashed, "24 MiB; if it needs more, raise [limits] memory"},
		"spins":           {g.Forever(""), core.ErrTimeout, "after 100ms"},
		"fills":           {g.Forever(g.I32(0) + g.I32(0) + g.I32(end) + "\xfc\x0b\x00"), core.ErrTimeout, "[limits] timeout"},
		"draws":           {g.Forever(g.I32(0) + g.I32(end) + callRandom + drop), core.ErrTimeout, "[limits] timeout"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cfg := wasm.Config{Path: write(t, tiny(c.code).Bytes()), Memory: 24 << 20}
			if c.id == core.ErrTimeout {
				cfg.Timeout = 100 * time.Millisecond
			}
			guest := open(t, cfg)
			_, err := guest.Call(t.Context(), request("s", "", ""), nil)
			wantError(t, err, c.id, `plugin "sample"`, c.want)
			eventually(t, "a later call works", func() bool {
				_, err := guest.Call(t.Context(), wire.Request(wire.OpTools, "", "s", ""), nil)
				return err == nil
			})
		})
	}
}

// A huge descriptor number would make wazero grow its table of files to match.
func TestDescriptorsCannotBeRenumbered(t *testing.T) {
	trapOnSuccess := g.I32(1) + g.I32(1<<20) + callRenumber + "\x45\x04\x40\x00\x0b"
	do(t, open(t, wasm.Config{Path: write(t, tiny(trapOnSuccess).Bytes())}), "s", "", "")
}

func TestEndlessInitialization(t *testing.T) {
	for _, change := range []g.Sections{
		{g.Start: {"\x05"}},
		{g.Exports: {exportMemory, exportServe, g.Sized("_initialize") + "\x00\x05"}},
	} {
		guest := open(t, wasm.Config{Path: write(t, tiny("").With(change).Bytes()), Timeout: 20 * time.Millisecond})
		_, err := guest.Call(t.Context(), request("s", "", ""), nil)
		wantError(t, err, core.ErrTimeout, "[limits] timeout")
	}
}

func TestInstancesDoNotShareTheirData(t *testing.T) {
	guest := open(t, wasm.Config{Path: write(t, once.Bytes())})
	do(t, guest, "a", "", "")
	do(t, guest, "b", "", "")
	_, err := guest.Call(t.Context(), request("a", "", ""), nil)
	wantError(t, err, core.ErrPluginCrashed, "unreachable")
	do(t, guest, "a", "", "")
}

func TestDigest(t *testing.T) {
	module := tiny("").Bytes()
	cfg := wasm.Config{Path: write(t, module), Digest: fmt.Sprintf("sha256:%x", sha256.Sum256(module)), CacheDir: t.TempDir()}
	loaded, lazy := open(t, cfg), open(t, cfg)
	if err := loaded.Precompile(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(write(t, asking.Bytes()), cfg.Path); err != nil {
		t.Fatal(err)
	}
	do(t, loaded, "s", "", "")
	_, err := lazy.Call(t.Context(), request("s", "", ""), nil)
	wantError(t, err, core.ErrPluginCrashed, "has changed", "install")

	if err := os.Rename(write(t, module), cfg.Path); err != nil {
		t.Fatal(err)
	}
	do(t, lazy, "s", "", "")
}

func TestCompilingOutlivesTheFirstCall(t *testing.T) {
	cfg := wasm.Config{Path: write(t, tiny("").Bytes()), CacheDir: t.TempDir()}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := open(t, cfg).Call(ctx, request("s", "", ""), nil)
	wantError(t, err, core.ErrCancelled)
	eventually(t, "the cache is filled", func() bool {
		found, _ := filepath.Glob(filepath.Join(cfg.CacheDir, "wasm", "[^.]*"))
		return len(found) == 1
	})
}

func TestCloseWhileCompiling(t *testing.T) {
	before := goleak.IgnoreCurrent()
	cfg := wasm.Config{Path: write(t, g.LocalsInLoops(500)), CacheDir: t.TempDir()}
	guest := open(t, cfg)
	compiled := make(chan error)
	go func() { compiled <- guest.Precompile(t.Context()) }()
	eventually(t, "loading has begun", func() bool {
		entries, _ := os.ReadDir(cfg.CacheDir)
		return len(entries) > 0
	})
	if err := guest.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
	wantError(t, <-compiled, core.ErrPluginCrashed, "closed")
	goleak.VerifyNone(t, before)
}

func TestAHostNeedsNoFolderToWriteIn(t *testing.T) {
	path := write(t, tiny("").Bytes())
	t.Setenv("TMPDIR", filepath.Join(path, "none"))
	do(t, open(t, wasm.Config{Path: path}), "s", "", "")
}

// A warm start reads no function's code but the native.
func TestCacheHoldsOnlyAnOutline(t *testing.T) {
	code := g.I64(0x0123456789abcdef) + "\x1a"
	cfg := wasm.Config{Path: write(t, tiny(code).Bytes()), CacheDir: t.TempDir()}
	do(t, open(t, cfg), "s", "", "")
	paths, _ := filepath.Glob(filepath.Join(cfg.CacheDir, "wasm", "*"))
	if archive, err := os.ReadFile(strings.Join(paths, "")); err != nil || strings.Contains(string(archive), code) {
		t.Fatalf("got %q, %v", archive, err)
	}
	// This module has the same outline, and must not be taken for the first.
	cfg.Path = write(t, tiny("\x00").Bytes())
	for range 2 {
		_, err := open(t, cfg).Call(t.Context(), request("s", "", ""), nil)
		wantError(t, err, core.ErrPluginCrashed, "unreachable")
	}
}

func TestCache(t *testing.T) {
	cfg := wasm.Config{Path: write(t, tiny("").Bytes()), CacheDir: t.TempDir()}
	run := func() { do(t, open(t, cfg), "s", "", "") }
	dir := filepath.Join(cfg.CacheDir, "wasm")
	entry := func() (string, fs.FileInfo) {
		paths, _ := filepath.Glob(filepath.Join(dir, "*"))
		info, err := os.Stat(strings.Join(paths, ""))
		if err != nil {
			t.Fatalf("the cache holds %q", paths)
		}
		return paths[0], info
	}
	run()
	path, cold := entry()
	run()
	if _, warm := entry(); !os.SameFile(cold, warm) {
		t.Fatal("a warm start compiled again")
	}
	if err := os.Truncate(path, cold.Size()-9); err != nil {
		t.Fatal(err)
	}
	run()
	if _, mended := entry(); mended.Size() != cold.Size() {
		t.Error("the entry was not mended")
	}

	for i := range 120 {
		old := filepath.Join(dir, fmt.Sprint(i))
		if os.Mkdir(old, 0o700) != nil || os.Chtimes(old, time.Time{}, time.Unix(1000, 0)) != nil {
			t.Fatal("cannot age the cache")
		}
	}
	cfg.Path = write(t, asking.Bytes())
	run()
	if left, _ := os.ReadDir(dir); len(left) != 50 {
		t.Errorf("pruning left %d entries", len(left))
	}
	if _, err := os.Stat(path); err != nil {
		t.Errorf("pruning took a recent entry: %v", err)
	}

	if runtime.GOOS != "windows" {
		if err := os.Chmod(dir, 0o777); err != nil {
			t.Fatal(err)
		}
		wantError(t, open(t, cfg).Precompile(t.Context()), core.ErrPluginCrashed, dir, "another user")
	}
	cfg.CacheDir = cfg.Path // no folder can be made there
	run()
}

package wasm

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/wasm/internal/meter"
)

// program is a compiled module, in a runtime of its own so that it can import no other plugin.
type program struct {
	runtime  wazero.Runtime
	cache    wazero.CompilationCache
	compiled wazero.CompiledModule
}

const buildRemedy = "rebuild it (for Go: ohfw plugin build; otherwise see docs/abi.md)"

// load reads, meters, compiles and checks a module.
func load(ctx context.Context, cfg *Config) (*program, error) {
	original, err := readModule(cfg.Path)
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(original)
	digest := hex.EncodeToString(sum[:])
	if want := strings.TrimPrefix(cfg.Digest, "sha256:"); want != "" && !strings.EqualFold(want, digest) {
		return nil, crashed("%s has changed: its SHA-256 is %s, not %s; if you trust the change, install the plugin again", cfg.Path, digest, want)
	}
	entry, err := openCache(cfg.CacheDir, digest)
	if err != nil {
		return nil, err
	}
	p, err := build(ctx, original, entry)
	if err == nil {
		if err = p.check(cfg.Memory); err != nil {
			p.close()
		}
	}
	if err != nil {
		return nil, crashed("%s cannot be loaded: %v", cfg.Path, err)
	}
	return p, nil
}

func readModule(path string) ([]byte, error) {
	unreadable := func(err error) ([]byte, error) {
		return nil, crashed("its module cannot be read: %v; build it, or correct entry in its plugin.toml", err)
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return unreadable(err)
	case !info.Mode().IsRegular():
		return unreadable(fmt.Errorf("%s is not a regular file", path))
	case info.Size() > MaxModuleSize:
		return nil, core.Errorf(core.ErrTooLarge, "%s is %d bytes, over the limit of %s for a module; build it smaller, without debug information",
			path, info.Size(), sizeText(MaxModuleSize))
	}
	f, err := os.Open(path)
	if err != nil {
		return unreadable(err)
	}
	defer f.Close()
	module := make([]byte, info.Size())
	if _, err := io.ReadFull(f, module); err != nil {
		return unreadable(err)
	}
	return module, nil
}

// build compiles a module. A cache that is damaged or cannot be written only costs time.
func build(ctx context.Context, original []byte, entry cacheEntry) (*program, error) {
	if metered, ok := entry.read(); ok {
		if p, err := compile(ctx, metered, entry); err == nil || ctx.Err() != nil {
			return p, err
		}
		entry.remove()
	}
	metered, err := meter.Rewrite(original)
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, buildRemedy)
	}
	p, err := compile(ctx, metered, entry)
	if err == nil {
		entry.write(metered)
	} else if entry != "" && ctx.Err() == nil {
		entry.remove()
		p, err = compile(ctx, metered, "")
	}
	if err != nil {
		return nil, fmt.Errorf("it is not valid WebAssembly 2.0: %.500s; %s", err, buildRemedy)
	}
	return p, nil
}

func compile(ctx context.Context, metered []byte, entry cacheEntry) (_ *program, err error) {
	p := &program{}
	config := wazero.NewRuntimeConfig().WithDebugInfoEnabled(false)
	if entry != "" {
		if p.cache, err = wazero.NewCompilationCacheWithDir(string(entry)); err != nil {
			return nil, err
		}
		config = config.WithCompilationCache(p.cache)
	}
	p.runtime = wazero.NewRuntimeWithConfig(ctx, config)
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("wazero failed on it: %v", v)
		}
		if err != nil {
			p.close()
		}
	}()
	if err := provideImports(ctx, p.runtime); err != nil {
		return nil, err
	}
	// With a single worker, wazero would ignore ctx.
	workers := max(2, runtime.GOMAXPROCS(0))
	p.compiled, err = p.runtime.CompileModule(experimental.WithCompilationWorkers(ctx, workers), metered)
	return p, err
}

func (p *program) close() {
	_ = p.runtime.Close(context.Background())
	if p.cache != nil {
		_ = p.cache.Close(context.Background())
	}
}

// check holds the module's imports and exports against the ABI.
func (p *program) check(memoryLimit int64) error {
	for _, f := range p.compiled.ImportedFunctions() {
		from, name, _ := f.Import()
		var provided api.FunctionDefinition
		if module := p.runtime.Module(from); module != nil {
			provided = module.ExportedFunctionDefinitions()[name]
		}
		if provided == nil {
			return fmt.Errorf("it imports %.80q from %.80q, and the host has only ohfw.call, ohfw.read and WASI preview 1; %s", name, from, buildRemedy)
		}
		if got, want := signature(f), signature(provided); got != want {
			return fmt.Errorf("it imports %s.%s as %.200s, not %s; %s", from, name, got, want, buildRemedy)
		}
	}
	exports := p.compiled.ExportedFunctions()
	serve, initialize := exports[exportServe], exports[exportInitialize]
	memory := p.compiled.ExportedMemories()[exportMemory]
	switch {
	case serve == nil:
		return fmt.Errorf("it does not export the function %s; %s", exportServe, buildRemedy)
	case signature(serve) != "(i32) -> (i64)":
		return fmt.Errorf("it exports %s as %.200s, not (i32) -> (i64); %s", exportServe, signature(serve), buildRemedy)
	case initialize == nil && exports["_start"] != nil:
		return errors.New("it is a command, which exports _start; rebuild it as a library (for Go: ohfw plugin build, or -buildmode=c-shared)")
	case initialize != nil && signature(initialize) != "() -> ()":
		return fmt.Errorf("it exports %s as %.200s, not () -> (); %s", exportInitialize, signature(initialize), buildRemedy)
	case memory == nil:
		return fmt.Errorf("it does not export its memory as %q; %s", exportMemory, buildRemedy)
	case int64(memory.Min())*pageSize > memoryLimit:
		return fmt.Errorf("it needs %s of memory to start, over its limit of %s; raise [limits] memory in its plugin.toml",
			sizeText(int64(memory.Min())*pageSize), sizeText(memoryLimit))
	}
	return nil
}

func signature(f api.FunctionDefinition) string {
	list := func(types []api.ValueType) string {
		names := make([]string, len(types))
		for i, t := range types {
			names[i] = api.ValueTypeName(t)
		}
		return "(" + strings.Join(names, ", ") + ")"
	}
	return list(f.ParamTypes()) + " -> " + list(f.ResultTypes())
}

package wasm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	"github.com/ohfw/ohfw/plugins/internal/guest"
	"github.com/ohfw/ohfw/plugins/wasm/internal/meter"
)

// program is a compiled module, in a runtime of its own so that it can import no other plugin.
type program struct {
	runtime  wazero.Runtime
	cache    wazero.CompilationCache
	compiled wazero.CompiledModule
	image    image
}

const buildRemedy = "rebuild it (for Go: ohfw plugin build; otherwise see docs/abi.md)"

// load checks a module against its digest, and then takes its code from the cache or compiles it.
func load(ctx context.Context, cfg *Config) (*program, error) {
	file := guest.Entry{What: "module", Path: cfg.Path, Digest: cfg.Digest, Limit: MaxModuleSize}
	var err error
	if file.Digest, err = file.Copy(io.Discard); err != nil {
		return nil, err
	}
	cache, err := openCache(cfg.CacheDir, file.Digest)
	if err != nil {
		return nil, err
	}
	p, data := cache.load()
	if p == nil {
		var original bytes.Buffer
		if _, err := file.Copy(&original); err != nil {
			return nil, err
		}
		p, data, err = build(ctx, original.Bytes(), cache)
	}
	if err == nil {
		if err = p.check(cfg.Memory); err == nil {
			p.image, err = newImage(data)
		}
		if err != nil {
			p.close()
		}
	}
	if err != nil {
		return nil, guest.Crashed("%s cannot be loaded: %v", cfg.Path, err)
	}
	return p, nil
}

// build meters and compiles a module, and returns it with the image of its memory.
// A cache that cannot be written only costs time.
func build(ctx context.Context, original []byte, cache cacheEntry) (*program, []byte, error) {
	metered, err := meter.Rewrite(original)
	if err != nil {
		return nil, nil, fmt.Errorf("%w; %s", err, buildRemedy)
	}
	if p := cache.compile(ctx, metered); p != nil {
		return p, metered.Image, nil
	}
	p, err := compile(ctx, metered.Code, "")
	if err != nil && !errors.Is(err, errCompiler) {
		err = fmt.Errorf("it is not valid WebAssembly 2.0: %.500s", err)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%w; %s", err, buildRemedy)
	}
	return p, metered.Image, nil
}

// compile compiles a module, and writes its native code beneath cacheDir if that is set.
//
// It uses one goroutine, because a panic on one of wazero's own workers would end the
// host. Alone, wazero ignores ctx, so a compilation that outlives ctx is left to finish.
func compile(ctx context.Context, module []byte, cacheDir string) (*program, error) {
	p, err := newProgram(wazero.NewRuntimeConfig(), cacheDir)
	if err != nil {
		return nil, err
	}
	done := make(chan error)
	if err = ctx.Err(); err == nil {
		go func() {
			select {
			case done <- p.compile(context.Background(), module):
			case <-ctx.Done():
				p.close()
			}
		}()
		select {
		case err = <-done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

// newProgram returns a program that has no module yet.
func newProgram(config wazero.RuntimeConfig, cacheDir string) (_ *program, err error) {
	defer recoverCompiler(&err)
	p := &program{}
	if cacheDir != "" {
		if p.cache, err = wazero.NewCompilationCacheWithDir(cacheDir); err != nil {
			return nil, err
		}
		config = config.WithCompilationCache(p.cache)
	}
	p.runtime = wazero.NewRuntimeWithConfig(context.Background(), config.WithDebugInfoEnabled(false))
	if err := provideImports(context.Background(), p.runtime); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *program) compile(ctx context.Context, module []byte) (err error) {
	defer recoverCompiler(&err)
	p.compiled, err = p.runtime.CompileModule(ctx, module)
	return err
}

var errCompiler = errors.New("the WebAssembly compiler failed on it")

func recoverCompiler(err *error) {
	if v := recover(); v != nil {
		*err = fmt.Errorf("%w: %.500s", errCompiler, fmt.Sprint(v))
	}
}

func (p *program) close() {
	p.image.close()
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

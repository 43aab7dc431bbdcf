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
	"github.com/ohfw/ohfw/plugins/wasm/internal/compiler"
)

// program is a compiled module, in a runtime of its own so that it can import no other plugin.
type program struct {
	runtime     *compiler.Runtime
	compiled    wazero.CompiledModule
	image       image
	overhead    int64 // what an instance takes outside its memory and call stack
	firstMemory int64
}

// firstSize is what a new instance counts for in its pool.
func (p *program) firstSize() int64 { return max(p.overhead+p.firstMemory, minInstanceSize) }

const buildRemedy = "rebuild it (for Go: ohfw plugin build; otherwise see docs/abi.md)"

// load checks a module against its digest, and then takes its code from the cache or has it compiled.
func load(ctx context.Context, cfg *Config) (*program, error) {
	file := guest.Entry{What: "module", Path: cfg.Path, Held: cfg.Held, Digest: cfg.Digest, Limit: MaxModuleSize}
	var err error
	if file.Digest, err = file.Copy(io.Discard); err != nil {
		return nil, err
	}
	p := &program{}
	p.runtime, err = compiler.NewRuntime()
	if err == nil {
		err = p.load(ctx, cfg, file)
		if err != nil {
			p.close()
		}
	}
	if errors.Is(err, compiler.ErrModule) {
		return nil, guest.Crashed("%s cannot be loaded: %v; %s", cfg.Path, err, buildRemedy)
	}
	if err != nil {
		return nil, guest.Crashed("%s cannot be loaded: %v", cfg.Path, err)
	}
	return p, nil
}

func (p *program) load(ctx context.Context, cfg *Config, file guest.Entry) error {
	if err := provideImports(context.Background(), p.runtime); err != nil {
		return err
	}
	cache, err := openCache(cfg.CacheDir, file.Digest+"-"+p.runtime.ID)
	if err != nil {
		return err
	}
	module, err := cache.load(p.runtime)
	if err != nil {
		module, err = p.compile(ctx, cfg.Pool, file, cache)
	}
	if err != nil {
		return err
	}
	p.compiled, p.overhead = module.CompiledModule, module.Overhead
	if err := p.check(cfg.Memory); err != nil {
		return err
	}
	p.firstMemory = int64(p.compiled.ExportedMemories()[exportMemory].Min()) * pageSize
	p.image, err = newImage(module.Image)
	return err
}

// compile waits for its turn among the pool's plugins, compiles the file and fills the cache.
func (p *program) compile(ctx context.Context, pool *Pool, file guest.Entry, cache cacheEntry) (compiler.Module, error) {
	select {
	case pool.compilers <- struct{}{}:
		defer func() { <-pool.compilers }()
	case <-ctx.Done():
		return compiler.Module{}, context.Cause(ctx)
	}
	var original bytes.Buffer
	if _, err := file.Copy(&original); err != nil {
		return compiler.Module{}, err
	}
	archive, err := compiler.Compile(ctx, original.Bytes())
	if err != nil {
		return compiler.Module{}, err
	}
	cache.store(archive)
	return p.runtime.Load(bytes.NewReader(archive), int64(len(archive)))
}

func (p *program) close() {
	p.image.close()
	_ = p.runtime.Close(context.Background())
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

package main

import (
	"bytes"
	"context"
	"os"
	"path/filepath"

	extism "github.com/extism/go-sdk"
	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/ohfw/ohfw/internal/wire"
)

// stockWazero runs the unchanged module on the least host that can, with wazero's own deadlines.
func (w wasmWork) stockWazero(ctx context.Context, dir string) (float64, error) {
	path, err := w.build(ctx, filepath.Dir(dir))
	if err != nil {
		return 0, err
	}
	code, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	cache, err := wazero.NewCompilationCacheWithDir(filepath.Dir(dir))
	if err != nil {
		return 0, err
	}
	defer cache.Close(ctx)
	runtime := wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfig().WithCloseOnContextDone(true).WithCompilationCache(cache))
	defer runtime.Close(ctx)

	var waiting []byte
	read := api.GoModuleFunc(func(_ context.Context, m api.Module, stack []uint64) { m.Memory().Write(uint32(stack[0]), waiting) })
	wasi_snapshot_preview1.MustInstantiate(ctx, runtime)
	if _, err := runtime.NewHostModuleBuilder("ohfw").
		NewFunctionBuilder().WithGoModuleFunction(read, []api.ValueType{api.ValueTypeI32}, nil).Export("read").
		NewFunctionBuilder().WithFunc(func(_, _ uint32) uint32 { panic("the guest needs no services") }).Export("call").
		Instantiate(ctx); err != nil {
		return 0, err
	}
	module, err := runtime.InstantiateWithConfig(ctx, code, wazero.NewModuleConfig().WithStartFunctions("_initialize").WithSysNanotime().WithSysWalltime())
	if err != nil {
		return 0, err
	}
	serve, stack := module.ExportedFunction("ohfw_serve"), make([]uint64, 1)
	return w.timeRequests(func(request wire.Message) (wire.Message, error) {
		ctx, cancel := context.WithTimeout(ctx, wasmTimeout)
		defer cancel()
		waiting = wire.Append(waiting[:0], request)
		stack[0] = uint64(len(waiting))
		if err := serve.CallWithStack(ctx, stack); err != nil {
			return nil, err
		}
		frame, _ := module.Memory().Read(uint32(stack[0]>>32), uint32(stack[0]))
		return wire.Parse(bytes.Clone(frame))
	})
}

func (w wasmWork) extism(ctx context.Context, dir string) (float64, error) {
	path, err := w.build(ctx, filepath.Dir(dir))
	if err != nil {
		return 0, err
	}
	manifest := extism.Manifest{Wasm: []extism.Wasm{extism.WasmFile{Path: path}}, Timeout: uint64(wasmTimeout.Milliseconds())}
	plugin, err := extism.NewPlugin(ctx, manifest, extism.PluginConfig{}, nil)
	if err != nil {
		return 0, err
	}
	defer plugin.Close(ctx)
	return w.time(func(args string) (string, error) {
		_, answer, err := plugin.CallWithContext(ctx, "echo", []byte(args))
		return string(answer), err
	})
}

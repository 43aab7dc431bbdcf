package compiler

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"reflect"
	"runtime"

	"github.com/tetratelabs/wazero"

	"github.com/ohfw/ohfw/plugins/wasm/internal/meter"
)

// Runtime is a wazero runtime whose guests come from [Runtime.Load]. Its CompileModule fails.
// Close it when done.
type Runtime struct {
	wazero.Runtime
	// ID differs between runtimes that cannot load each other's archives. It is fit for a file's name.
	ID string

	cache  wazero.CompilationCache
	store  codeStore
	native bool // false where wazero can only interpret
}

// NewRuntime returns a runtime with no modules.
func NewRuntime() (*Runtime, error) {
	ctx := context.Background()
	r := &Runtime{cache: wazero.NewCompilationCache()}
	if err := r.store.install(r.cache); err != nil {
		return nil, err
	}
	config := wazero.NewRuntimeConfig().WithCompilationCache(r.cache).WithDebugInfoEnabled(false)
	r.Runtime = wazero.NewRuntimeWithConfig(ctx, config)

	// What wazero makes of an empty module tells its version and the processor's features.
	code, err := r.compile(ctx, []byte("\x00asm\x01\x00\x00\x00"))
	if err != nil {
		return nil, errors.Join(err, r.Close(ctx))
	}
	r.native = code != nil
	sum := sha256.Sum256(fmt.Append(nil, meter.Version, runtime.GOOS, runtime.GOARCH, r.store.key, code))
	r.ID = fmt.Sprintf("%x", sum[:6])
	return r, nil
}

// Close frees the runtime and its modules.
func (r *Runtime) Close(ctx context.Context) error {
	return errors.Join(r.Runtime.Close(ctx), r.cache.Close(ctx))
}

// compile returns a module's native code. Nothing bounds its work.
func (r *Runtime) compile(ctx context.Context, module []byte) ([]byte, error) {
	r.store = codeStore{mayCompile: true}
	_, err := r.CompileModule(ctx, module)
	r.store.mayCompile = false
	return r.store.made, err
}

// adopt pairs an outline with the native code of its module. Where wazero can only
// interpret, there is no code, and it decodes a module that the child has shown to be harmless.
func (r *Runtime) adopt(module []byte, code io.Reader) (wazero.CompiledModule, error) {
	if r.native != (code != nil) {
		return nil, errOtherEngine
	}
	r.store = codeStore{offered: code}
	defer func() { r.store.offered = nil }()
	return r.CompileModule(context.Background(), module)
}

var errOtherEngine = errors.New("its code was compiled for another version of wazero, or another machine")

// codeStore takes the place of the folder in which wazero caches native code. wazero
// compiles only after a miss, and the store decides whether there may be one.
type codeStore struct {
	mayCompile bool
	offered    io.Reader // the answer to any look-up
	key        codeKey   // what wazero calls the code that it made
	made       []byte
}

type codeKey = [sha256.Size]byte

// install puts s in a cache's private field. wazero's API takes only a folder, but a host
// may have none that it can write and commands cannot.
func (s *codeStore) install(cache wazero.CompilationCache) error {
	field := reflect.ValueOf(cache).Elem().FieldByName("fileCache")
	if !field.IsValid() || !reflect.TypeOf(s).AssignableTo(field.Type()) {
		return errors.New("this program has a version of wazero that ohfw cannot use; require the one in ohfw's go.mod")
	}
	reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem().Set(reflect.ValueOf(s))
	return nil
}

func (s *codeStore) Get(codeKey) (io.ReadCloser, bool, error) {
	switch {
	case s.offered != nil:
		return io.NopCloser(fullReader{bufio.NewReader(s.offered)}), true, nil
	case s.mayCompile:
		return nil, false, nil
	}
	return nil, false, errors.New("the host does not compile")
}

func (s *codeStore) Add(key codeKey, code io.Reader) (err error) {
	s.key = key
	s.made, err = io.ReadAll(code)
	return err
}

// Delete is how wazero rejects the code that was offered. Without an error, it would compile.
func (s *codeStore) Delete(codeKey) error { return errOtherEngine }

// fullReader fills each buffer, as wazero expects. It reads a few bytes at a time.
type fullReader struct{ io.Reader }

func (r fullReader) Read(p []byte) (int, error) { return io.ReadFull(r.Reader, p) }

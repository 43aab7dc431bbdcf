package compiler

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/tetratelabs/wazero"

	g "github.com/ohfw/ohfw/internal/guesttest"
	"github.com/ohfw/ohfw/internal/helper"
	"github.com/ohfw/ohfw/plugins/wasm/internal/meter"
)

// answer exports one function, which returns 42.
var answer = g.Sections{
	g.Types:     {"\x60\x00\x01\x7f"},
	g.Functions: {"\x00"},
	g.Exports:   {g.Sized("answer") + "\x00\x00"},
	g.Code:      {g.Body(g.I32(42))},
}.Bytes()

func newRuntime(t testing.TB) *Runtime {
	r, err := NewRuntime()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Close(context.Background()) })
	return r
}

func wantFault(t *testing.T, err error, text string) {
	t.Helper()
	if !errors.Is(err, ErrModule) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %q", err, text)
	}
}

func TestTheMemoryLimit(t *testing.T) {
	_, err := limits{cpu: 5 * time.Minute, memory: 128 << 20}.compile(t.Context(), g.LocalsAcrossBranches(4000))
	wantFault(t, err, "limit of 128 MiB")
}

func TestTheTimeLimit(t *testing.T) {
	_, err := limits{cpu: time.Second, memory: 4 << 30}.compile(t.Context(), g.LocalsInLoops(500))
	wantFault(t, err, "over 1s of processor time")
}

func TestCancellingEndsTheChild(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := limits{cpu: time.Hour, memory: 4 << 30}.compile(ctx, g.LocalsInLoops(500))
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

// unmetered compiles a select that wazero 1.12 finds valid, and panics on. The meter would refuse it first.
const unmetered helper.Job = "unmetered"

func init() {
	unmetered.Serve(func([]string) error {
		code := "\xd0\x70\xd0\x70" + g.I32(0) + "\x1c\x01\x63\x70\x1a"
		_, err := nativeCode(g.Sections{g.Types: {"\x60\x00\x00"}, g.Functions: {"\x00"}, g.Code: {g.Body(code)}}.Bytes())
		return err
	})
}

func TestACompilerPanicIsAnError(t *testing.T) {
	var stderr lastWords
	cmd := unmetered.Command(t.Context())
	cmd.Stderr = &stderr
	_ = cmd.Run()
	wantFault(t, limitsFor(0).explain(cmd.ProcessState, stderr.LastWords(nil)), "the WebAssembly compiler failed on it")
}

func TestTheHostCannotCompile(t *testing.T) {
	r := newRuntime(t)
	if _, err := r.CompileModule(t.Context(), answer); err == nil {
		t.Error("it compiled a module")
	}
	if _, err := r.adopt(answer, nil); !errors.Is(err, errOtherEngine) {
		t.Errorf("with no code: %v", err)
	}
	code, err := nativeCode(answer)
	if err != nil {
		t.Fatal(err)
	}
	code[len("WAZEVO")+1]++ // in wazero's version
	if _, err := r.adopt(answer, bytes.NewReader(code)); !errors.Is(err, errOtherEngine) {
		t.Errorf("with another version's code: %v", err)
	}
}

// Damage to any one byte of an archive is either noticed or harmless.
func TestDamagedArchives(t *testing.T) {
	archive, err := Compile(t.Context(), answer)
	if err != nil {
		t.Fatal(err)
	}
	noticed := 0
	for i := range archive {
		damaged := bytes.Clone(archive)
		damaged[i] ^= 0x55
		r := newRuntime(t)
		module, err := r.Load(bytes.NewReader(damaged), int64(len(damaged)))
		if err != nil {
			noticed++
		} else if got := run(t, r, module); got != 42 {
			t.Fatalf("with byte %d damaged, it answers %d", i, got)
		}
	}
	if noticed == 0 || noticed == len(archive) {
		t.Errorf("%d of %d bytes were noticed", noticed, len(archive))
	}
}

// An embedding program's init functions run in the child too, and may print.
func TestOutputBeforeTheArchive(t *testing.T) {
	archive, err := Compile(t.Context(), answer)
	if err != nil {
		t.Fatal(err)
	}
	archive = append([]byte("starting up\n"), archive...)
	r := newRuntime(t)
	module, err := r.Load(bytes.NewReader(archive), int64(len(archive)))
	if err != nil || run(t, r, module) != 42 {
		t.Error(err)
	}
}

func run(t *testing.T, r *Runtime, module Module) uint64 {
	t.Helper()
	tick := func(uint32) uint32 { return 1 << 20 }
	_, err := r.NewHostModuleBuilder(meter.ImportModule).NewFunctionBuilder().WithFunc(tick).Export(meter.ImportName).Instantiate(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	instance, err := r.InstantiateModule(t.Context(), module.CompiledModule, wazero.NewModuleConfig())
	if err != nil {
		t.Fatal(err)
	}
	results, err := instance.ExportedFunction("answer").Call(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return results[0]
}

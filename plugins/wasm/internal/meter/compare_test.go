package meter_test

import (
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"

	g "github.com/ohfw/ohfw/internal/guesttest"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/plugins/wasm/internal/meter"
)

func TestGoGuest(t *testing.T) {
	t.Parallel()
	out := filepath.Join(t.TempDir(), "work.wasm")
	if err := g.BuildGo("testdata/work", out); err != nil {
		t.Fatal(err)
	}
	// The interpreter starts sooner. Package wasm's tests run metered Go on the compiler.
	compare(t, out, wazero.NewRuntimeConfigInterpreter(), 2)
}

func TestRustGuest(t *testing.T) {
	t.Parallel()
	out := filepath.Join(t.TempDir(), "work.wasm")
	build(t, g.NeedRustWASM(t, "rustc"), "--target=wasm32-unknown-unknown", "--crate-type=cdylib", "--edition=2024",
		"-O", "-g", "-Ctarget-feature=+simd128", "-o", out, "testdata/work.rs")
	compare(t, out, wazero.NewRuntimeConfig(), 20)
}

func TestCGuest(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "wasm-ld")
	for _, level := range []string{"-O0", "-O2"} {
		out := filepath.Join(t.TempDir(), "work.wasm")
		build(t, testenv.Need(t, "clang"), "--target=wasm32", level, "-g", "-ffreestanding", "-nostdlib", "-Wl,--no-entry",
			"-msimd128", "-mbulk-memory", "-msign-ext", "-mnontrapping-fptoint", "-o", out, "testdata/work.c")
		compare(t, out, wazero.NewRuntimeConfig(), 20)
	}
}

func build(t *testing.T, program string, args ...string) {
	t.Helper()
	if output, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", program, err, output)
	}
}

// compare checks that the module's export work gives the same results once it is metered.
func compare(t *testing.T, path string, config wazero.RuntimeConfig, seeds uint64) {
	original, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	h := newHost(t, config, math.MaxInt)
	before, after := newHost(t, config, 0).start(t, meter.Module{Code: original}), h.start(t, rewrite(t, original))
	seen := map[uint64]bool{}
	for seed := range seeds {
		want, err1 := before.ExportedFunction("work").Call(t.Context(), seed*7919)
		got, err2 := after.ExportedFunction("work").Call(t.Context(), seed*7919)
		if err := errors.Join(err1, err2); err != nil || got[0] != want[0] {
			t.Fatalf("seed %d: got %v, want %v; %v", seed, got, want, err)
		}
		seen[got[0]] = true
	}
	if len(seen) != int(seeds) || h.ticks == 0 {
		t.Errorf("the work proves little: %d distinct results, %d ticks", len(seen), h.ticks)
	}
}

// Shortcuts must take the same path as the jump table, whichever way the arms jump.
func TestDispatchShortcuts(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var arms [3]string
		for i := range arms {
			// Each arm records its visit in global 0, and the function returns after a few.
			arms[i] = "\x23\x00" + g.I32(4) + "\x6c" + g.I32(int32(i)+1) + "\x6a\x24\x00" + "\x23\x00" + g.I32(1<<20) + "\x4b\x04\x40\x0f\x0b"
			arm, toLoop := random.Int32N(5)-1, byte(2-i)
			arms[i] += []string{"", jump(arm, toLoop), "\x02\x40" + jump(arm, toLoop+1) + "\x0b", jump(arm, 0)}[random.IntN(4)]
		}
		module := base.With(g.Sections{
			g.Code:     {dispatchLoop(arms[0], arms[1], arms[2]), g.Body("")},
			g.Memories: nil, g.Tables: nil, g.Elements: nil,
			g.Exports: {g.Sized("f") + "\x00\x01", g.Sized("path") + "\x03\x00"},
		}).Bytes()
		path := func(module meter.Module) uint64 {
			m, err := newHost(t, wazero.NewRuntimeConfigInterpreter(), 9).instantiate(module)
			if err == nil {
				_, err = m.ExportedFunction("f").Call(t.Context())
			}
			if err != nil {
				t.Fatal(err)
			}
			return m.ExportedGlobal("path").Get()
		}
		if got, want := path(rewrite(t, module)), path(meter.Module{Code: module}); got != want {
			t.Fatalf("arms %x: took the path %x, not %x", arms, got, want)
		}
	}
}

// FuzzRewrite checks that any input is refused or comes out as a module that stops, and that
// one which ends by itself gives what the original gives. A hang is a failure.
func FuzzRewrite(f *testing.F) {
	small := g.Sections{g.Memories: {"\x00\x01"}, g.Tables: {"\x70\x00\x08"}}
	for _, c := range endless {
		if module := c.module.With(small).Bytes(); len(module) < 1000 {
			f.Add(module)
		}
	}
	for _, c := range refused {
		f.Add(c.module)
	}
	f.Add(withCode("\x10\x00\x10\x02\x0f", g.I32(7)+g.I64(-8)).With(small).With(g.Sections{g.Functions: {"\x01", "\x01"}}).Bytes())
	f.Add(withCode(g.I32(9)+"\x28\x00\x00"+g.I64(0), "").With(small).With(g.Sections{
		g.Functions: {"\x01", "\x00"}, g.Data: {"\x00" + g.I32(8) + "\x0b" + g.Sized("abc"), "\x00" + g.I32(10) + "\x0b" + g.Sized("de")},
	}).Bytes())
	f.Fuzz(func(t *testing.T, original []byte) {
		metered, err := meter.Rewrite(original)
		if err != nil {
			return
		}
		after := newHost(t, wazero.NewRuntimeConfig(), 2)
		got, err := after.run(metered)
		if errors.Is(err, errTicks) || errors.Is(err, errStack) {
			return
		}
		// Custom sections are not checked, and wazero allocates whatever they claim.
		if hasCustomSection(original) {
			return
		}
		before := newHost(t, wazero.NewRuntimeConfig(), 0)
		want, wantErr := before.run(meter.Module{Code: original})
		if wantErr != nil && !strings.Contains(wantErr.Error(), "wasm error") {
			return // the original is invalid, perhaps in a way that the rewrite mends
		}
		if (err == nil) != (wantErr == nil) || !slices.Equal(got, want) || after.effects != before.effects {
			t.Fatalf("got %v, %v; the original gives %v, %v", got, err, want, wantErr)
		}
	})
}

func hasCustomSection(module []byte) bool {
	for rest := module[8:]; len(rest) > 0; {
		if rest[0] == 0 {
			return true
		}
		size, n := binary.Uvarint(rest[1:])
		rest = rest[1+n+int(size):]
	}
	return false
}

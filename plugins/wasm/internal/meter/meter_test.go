package meter_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	g "github.com/ohfw/ohfw/internal/guesttest"
	"github.com/ohfw/ohfw/plugins/wasm/internal/meter"
)

var (
	errTicks = errors.New("out of ticks")
	errStack = errors.New("out of stack")
)

// host runs one module. It counts ticks in place of time, so tests do not depend on speed.
type host struct {
	wazero.Runtime
	ticks, maxTicks int
	hasStack        bool
	effects         int // calls to the import test.effect
}

func newHost(t testing.TB, config wazero.RuntimeConfig, maxTicks int) *host {
	ctx := context.Background()
	h := &host{Runtime: wazero.NewRuntimeWithConfig(ctx, config.WithMemoryLimitPages(512)), maxTicks: maxTicks}
	t.Cleanup(func() { h.Close(ctx) })
	tick := func(stack int32) int32 {
		if h.ticks++; h.ticks > h.maxTicks {
			panic(errTicks)
		}
		if stack >= 0 {
			return 0
		}
		if h.hasStack {
			panic(errStack)
		}
		h.hasStack = true
		return 1 << 16
	}
	_, err1 := h.NewHostModuleBuilder(meter.ImportModule).NewFunctionBuilder().WithFunc(tick).Export(meter.ImportName).Instantiate(ctx)
	_, err2 := h.NewHostModuleBuilder("test").NewFunctionBuilder().WithFunc(func() { h.effects++ }).Export("effect").Instantiate(ctx)
	if err := errors.Join(err1, err2); err != nil {
		t.Fatal(err)
	}
	return h
}

// filled is a memory that starts with an image.
type filled struct{ image, bytes []byte }

func (m *filled) Free() {}

func (m *filled) Reallocate(size uint64) []byte {
	m.bytes = append(m.bytes, make([]byte, size-uint64(len(m.bytes)))...)
	m.image = m.image[copy(m.bytes, m.image):]
	return m.bytes
}

func (h *host) instantiate(module meter.Module, start ...string) (api.Module, error) {
	ctx := experimental.WithMemoryAllocator(context.Background(), experimental.MemoryAllocatorFunc(func(_, _ uint64) experimental.LinearMemory {
		return &filled{image: module.Image}
	}))
	return h.InstantiateWithConfig(ctx, module.Code, wazero.NewModuleConfig().WithStartFunctions(start...))
}

func (h *host) start(t testing.TB, module meter.Module) api.Module {
	t.Helper()
	wasi_snapshot_preview1.MustInstantiate(t.Context(), h)
	m, err := h.instantiate(module, "_initialize")
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// run instantiates a module and calls its export f.
func (h *host) run(module meter.Module) ([]uint64, error) {
	m, err := h.instantiate(module)
	if err != nil {
		return nil, err
	}
	f := m.ExportedFunction("f")
	if f == nil {
		return nil, nil
	}
	return f.Call(context.Background(), make([]uint64, len(f.Definition().ParamTypes()))...)
}

func rewrite(t testing.TB, module []byte) meter.Module {
	t.Helper()
	metered, err := meter.Rewrite(module)
	if err != nil {
		t.Fatal(err)
	}
	return metered
}

// base has the import effect (function 0), the export f (1) and a helper (2), all () -> ().
// Its table holds the three in that order.
var base = g.Sections{
	g.Types:     {"\x60\x00\x00", "\x60\x00\x02\x7f\x7e"},
	g.Imports:   {g.Sized("test") + g.Sized("effect") + "\x00\x00"},
	g.Functions: {"\x00", "\x00"},
	g.Tables:    {"\x70\x00" + g.U32(1<<16)},
	g.Memories:  {"\x00" + g.U32(256)},
	g.Globals:   {"\x7f\x01" + g.I32(0) + "\x0b"},
	g.Exports:   {g.Sized("f") + "\x00\x01"},
	g.Elements:  {"\x00" + g.I32(0) + "\x0b\x03\x00\x01\x02"},
}

func withCode(f, helper string) g.Sections {
	return base.With(g.Sections{g.Code: {g.Body(f), g.Body(helper)}})
}

// count adds one to global 0.
var count = "\x23\x00" + g.I32(1) + "\x6a\x24\x00"

// dispatchLoop has the shape that Go compiles to. Its arms are 0, 1 and 2; local 0 picks one.
func dispatchLoop(arm0, arm1, arm2 string) string {
	return g.Sized("\x01\x01\x7f" + "\x03\x40\x02\x40\x02\x40\x02\x40" + "\x20\x00\x0e\x02\x00\x01\x02" +
		"\x0b" + arm0 + "\x0b" + arm1 + "\x0b" + arm2 + "\x0b\x0b")
}

func jump(arm int32, label byte) string { return g.I32(arm) + "\x21\x00\x0c" + string(label) }

// Each of these runs for ever, and may do at most turns counts on one tank of fuel.
var endless = map[string]struct {
	module g.Sections
	turns  uint64
}{
	"loop":         {withCode(g.Forever(count), ""), 1 << 20},
	"br_if":        {withCode("\x03\x40"+count+g.I32(1)+"\x0d\x00\x0b", ""), 1 << 20},
	"br_table":     {withCode("\x03\x40"+count+g.I32(9)+"\x0e\x00\x00\x0b", ""), 1 << 20},
	"outer loop":   {withCode("\x03\x40\x03\x40"+count+"\x0c\x01\x0b\x0b", ""), 1 << 20},
	"long leaf":    {withCode(g.Forever(count+"\x10\x02"), strings.Repeat("\x01", 1<<16)), 1 << 10},
	"memory.fill":  {withCode(g.Forever(count+g.I32(0)+g.I32(0)+g.I32(1<<24)+"\xfc\x0b\x00"), ""), 1},
	"memory.copy":  {withCode(g.Forever(count+g.I32(0)+g.I32(1)+g.I32(1<<23)+"\xfc\x0a\x00\x00"), ""), 1},
	"short fills":  {withCode(g.Forever(count+g.I32(0)+g.I32(0)+g.I32(1024)+"\xfc\x0b\x00"), ""), 1 << 13},
	"table.fill":   {withCode(g.Forever(count+g.I32(0)+"\xd0\x70"+g.I32(1<<16)+"\xfc\x11\x00"), ""), 1 << 8},
	"import":       {withCode(g.Forever(count+"\x10\x00"), ""), 1},
	"table import": {withCode(g.Forever(count+g.I32(0)+"\x11\x00\x00"), ""), 1},
	"dispatch":     {base.With(g.Sections{g.Code: {dispatchLoop(jump(2, 2), "", count+jump(0, 0)), g.Body("")}}), 1 << 20},
	"own arm":      {base.With(g.Sections{g.Code: {dispatchLoop("", "\x02\x40"+count+jump(1, 2)+"\x0b", ""), g.Body("")}}), 1 << 20},
	"no loop":      {callTree(60), 1 << 20},
}

// callTree has neither loop nor recursion: each function calls the next twice.
func callTree(depth uint32) g.Sections {
	var types, bodies []string
	for i := range depth {
		next := "\x10" + g.U32(i+2)
		types, bodies = append(types, "\x00"), append(bodies, g.Body(next+next))
	}
	return base.With(g.Sections{g.Functions: append(types, "\x00"), g.Code: append(bodies, g.Body(count))})
}

func TestEndlessCodeTicks(t *testing.T) {
	const ticks = 4
	for name, c := range endless {
		t.Run(name, func(t *testing.T) {
			module := c.module.With(g.Sections{g.Exports: {g.Sized("f") + "\x00\x01", g.Sized("turns") + "\x03\x00"}})
			m := newHost(t, wazero.NewRuntimeConfig(), ticks).start(t, rewrite(t, module.Bytes()))
			if _, err := m.ExportedFunction("f").Call(t.Context()); !errors.Is(err, errTicks) {
				t.Fatalf("got %v", err)
			}
			if turns := m.ExportedGlobal("turns").Get(); turns == 0 || turns > (ticks+1)*c.turns {
				t.Errorf("%d turns in %d ticks", turns, ticks)
			}
		})
	}
}

func TestStartFunctionTicks(t *testing.T) {
	module := withCode("", g.Forever("")).With(g.Sections{g.Start: {"\x02"}})
	if _, err := newHost(t, wazero.NewRuntimeConfig(), 3).run(rewrite(t, module.Bytes())); !errors.Is(err, errTicks) {
		t.Fatalf("got %v", err)
	}
}

func TestStack(t *testing.T) {
	for name, c := range map[string]struct {
		module g.Sections
		want   error
	}{
		"recursion":           {withCode("\x10\x01", ""), errStack},
		"through the table":   {withCode(g.I32(1)+"\x11\x00\x00", ""), errStack},
		"given back at end":   {withCode(g.Forever("\x10\x02"), "\x10\x00"), errTicks},
		"given back, return":  {withCode(g.Forever("\x10\x02"), "\x10\x00\x02\x40\x0f\x0b"), errTicks},
		"given back, br":      {withCode(g.Forever("\x10\x02"), "\x10\x00\x02\x40\x0c\x01\x0b"), errTicks},
		"given back, a table": {withCode(g.Forever("\x10\x02"), "\x10\x00"+g.I32(0)+"\x0e\x00\x00"), errTicks},
	} {
		if _, err := newHost(t, wazero.NewRuntimeConfig(), 5000).run(rewrite(t, c.module.Bytes())); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestSeveralResults(t *testing.T) {
	module := withCode("\x10\x02\x0f", g.I32(7)+g.I64(-8)).With(g.Sections{g.Functions: {"\x01", "\x01"}})
	got, err := newHost(t, wazero.NewRuntimeConfig(), 9).run(rewrite(t, module.Bytes()))
	if err != nil || len(got) != 2 || int32(got[0]) != 7 || int64(got[1]) != -8 {
		t.Fatalf("got %v, %v", got, err)
	}
}

func TestTablesAreBounded(t *testing.T) {
	grow := func(n int32) string { return "\xd0\x70" + g.I32(n) + "\xfc\x0f\x00" }
	module := withCode(grow(10)+grow(1<<28)+"\xac", "").With(g.Sections{g.Functions: {"\x01", "\x00"}})
	got, err := newHost(t, wazero.NewRuntimeConfig(), 9).run(rewrite(t, module.Bytes()))
	if err != nil || int32(got[0]) != 1<<16 || int64(got[1]) != -1 {
		t.Fatalf("got %v, %v", got, err)
	}
}

func TestFunctionReferencesAllocateNothing(t *testing.T) {
	// Slot 5 gets a reference to the import, which is then called through it.
	module := withCode(g.I32(5)+"\xd2\x00\x26\x00"+g.I32(5)+"\x11\x00\x00"+g.Forever("\xd2\x02\x1a"), "")
	h := newHost(t, wazero.NewRuntimeConfig(), 5)
	f := h.start(t, rewrite(t, module.Bytes())).ExportedFunction("f")
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := f.Call(t.Context())
	runtime.ReadMemStats(&after)
	if n := after.Mallocs - before.Mallocs; !errors.Is(err, errTicks) || h.effects != 1 || n > 10_000 {
		t.Fatalf("%d allocations, %d effects, error %v", n, h.effects, err)
	}
}

func TestCustomSections(t *testing.T) {
	custom := func(name, content string) string { return "\x00" + g.Sized(g.Sized(name)+content) }
	crash := string(withCode("\x10\x02", "\x00").Bytes()) + custom(".debug_line", "stale offsets")

	metered := rewrite(t, []byte(crash+custom("name", "\x01"+g.Sized("\x02\x01"+g.Sized("outer")+"\x02"+g.Sized("inner")))))
	_, err := newHost(t, wazero.NewRuntimeConfig(), 9).run(metered)
	if err == nil || !strings.Contains(err.Error(), ".inner()\n\t.outer()") {
		t.Errorf("the trace should name both functions: %v", err)
	}
	if strings.Contains(string(metered.Code), "stale offsets") {
		t.Error("DWARF was kept")
	}
	damaged := rewrite(t, []byte(crash+custom("name", "\x01"+g.Sized(g.U32(1<<31)))))
	if _, err := newHost(t, wazero.NewRuntimeConfig(), 9).run(damaged); err == nil || !strings.Contains(err.Error(), "unreachable") {
		t.Errorf("damaged names should be ignored: %v", err)
	}
}

func TestDataBecomesAnImage(t *testing.T) {
	at := func(address int32, text string) string { return "\x00" + g.I32(address) + "\x0b" + g.Sized(text) }
	for name, c := range map[string]struct {
		pages uint32
		data  []string
		size  int
	}{
		"in order":      {1, []string{at(8, "ab"), at(10, "c"), at(14, "d"), at(900, ""), at(5000, "e")}, 5001},
		"out of order":  {1, []string{at(10, "c"), at(14, "d"), at(8, "ab")}, 15},
		"overlapping":   {1, []string{at(9, "x"), at(8, "abc"), at(10, "d")}, 11},
		"up to the end": {1, []string{at(1<<16-2, "ab")}, 1 << 16},
		"past the end":  {1, []string{at(1<<16-1, "ab")}, 0},
		"far apart":     {300, []string{at(8, "ab"), at(299<<16, "c")}, 0},
		"passive":       {1, []string{at(8, "abc"), "\x01" + g.Sized("x"), at(14, "d")}, 0},
	} {
		original := empty.With(g.Sections{g.Memories: {"\x00" + g.U32(c.pages)}, g.Data: c.data}).Bytes()
		metered := rewrite(t, original)
		memory := func(module meter.Module) string {
			m, err := newHost(t, wazero.NewRuntimeConfig(), 9).instantiate(module)
			if err != nil {
				return err.Error()
			}
			bytes, _ := m.Memory().Read(0, m.Memory().Size())
			return string(bytes)
		}
		if got := memory(metered); len(metered.Image) != c.size || got != memory(meter.Module{Code: original}) {
			t.Errorf("%s: the image has %d bytes, and memory starts with %.20q", name, len(metered.Image), got)
		}
	}
}

var empty = withCode("", "")

var refused = map[string]struct {
	module []byte
	want   string
}{
	"text":             {[]byte("#!/bin/sh"), "not a WebAssembly module"},
	"component":        {[]byte("\x00asm\x0d\x00\x01\x00"), "component"},
	"cut short":        {empty.Bytes()[:40], "cut short"},
	"sets the fuel":    {withCode(g.I32(1)+"\x24\x01", "").Bytes(), "global 1"},
	"reads the stack":  {withCode("\x23\x02\x1a", "").Bytes(), "global 2"},
	"exports the fuel": {empty.With(g.Sections{g.Exports: {g.Sized("x") + "\x03\x01"}}).Bytes(), "global 1"},
	"calls refuel":     {withCode("\x10\x03", "").Bytes(), "function 3"},
	"refuel in table":  {empty.With(g.Sections{g.Elements: {"\x01\x00\x01\x03"}}).Bytes(), "function 3"},
	"starts refuel":    {empty.With(g.Sections{g.Start: {"\x03"}}).Bytes(), "function 3"},
	"added type":       {withCode(g.I32(0)+"\x11\x02\x00", "").Bytes(), "type 2"},
	"added block type": {withCode("\x02\x02\x0b", "").Bytes(), "block type 2"},
	"added label":      {withCode("\x10\x02\x0c\x01", "").Bytes(), "label 1"},
	"imports the tick": {empty.With(g.Sections{g.Imports: {g.Sized(meter.ImportModule) + g.Sized(meter.ImportName) + "\x00\x00"}}).Bytes(), "reserved"},
	"imports memory":   {empty.With(g.Sections{g.Imports: {g.Sized("env") + g.Sized("memory") + "\x02\x00\x01"}}).Bytes(), "only functions"},
	"tail call":        {withCode("\x12\x01", "").Bytes(), "instruction [0x12]"},
	"atomic wait":      {withCode("\xfe\x01\x02\x00", "").Bytes(), "instruction [0xfe]"},
	"relaxed SIMD":     {withCode("\xfd\x80\x02", "").Bytes(), "instruction [0xfd 0x100]"},
	"unknown misc":     {withCode("\xfc\x12", "").Bytes(), "instruction [0xfc 0x12]"},
	"shared memory":    {empty.With(g.Sections{g.Memories: {"\x03\x01\x01"}}).Bytes(), "shared"},
	"code after end":   {withCode("\x0b"+g.Forever(""), "").Bytes(), "stray bytes"},
	"missing body":     {base.Bytes(), "declares 2 functions and defines 0"},
	"unknown section":  {empty.With(g.Sections{13: {"\x00\x00"}}).Bytes(), "section 13"},
	"huge table":       {empty.With(g.Sections{g.Tables: {"\x70\x00" + g.U32(1<<27)}}).Bytes(), "entries in one table"},
	"huge vector":      {empty.With(g.Sections{g.Elements: {"\x01\x00" + g.U32(1<<31)}}).Bytes(), "cut short"},
	"huge data":        {empty.With(g.Sections{g.Data: {"\x01" + g.U32(1<<31)}}).Bytes(), "cut short"},
	"endless blocks":   {withCode(strings.Repeat("\x03\x40\x0b", 300_000), "").Bytes(), "function 1 is too complex"},
	"endless labels":   {withCode("", g.I32(0)+"\x0e"+g.Sized(strings.Repeat("\x00", 300_000))+"\x00").Bytes(), "function 2 is too complex"},
	"calls by globals": {withCode(strings.Repeat("\x10\x02", 10_000), "").With(g.Sections{g.Globals: slices.Repeat(base[g.Globals], 1000)}).Bytes(), "too complex"},
	"huge locals":      {base.With(g.Sections{g.Code: {g.Sized("\x01" + g.U32(1<<31) + "\x7e\x0b"), g.Body("")}}).Bytes(), "locals in one function"},
}

func TestRefusals(t *testing.T) {
	for name, c := range refused {
		if _, err := meter.Rewrite(c.module); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

// wazero takes only the first byte of a SIMD opcode. Given a padded one, it would run
// as code what the rewriter took for a constant.
func TestPaddedOpcodeHidesNoLoop(t *testing.T) {
	constant := (g.Forever("") + strings.Repeat("\x01", 16))[:16]
	module := withCode("\xfd\x8c\x00"+constant+"\x1a", "")
	if _, err := newHost(t, wazero.NewRuntimeConfig(), 9).run(rewrite(t, module.Bytes())); err != nil {
		t.Fatal(err)
	}
}

// Package meter rewrites a WebAssembly 2.0 module so that its host can stop it.
//
// The rewritten module counts its work in an added global, and calls one added import
// whenever the count runs out and after each call to another import. That import returns
// to Go, where the scheduler and the collector can run, and stops the guest by panicking.
// A second global tracks the call stack, which no memory limit covers.
//
// The input is untrusted. Every section is parsed and written anew, and whatever is not
// understood is refused. Types are not checked: wazero validates the result.
package meter

import (
	"bytes"
	"errors"
	"fmt"
)

// The added import has the type (stack i32) -> i32. Its argument estimates the bytes of
// call stack that the guest may still use, and starts at zero; its result is added to that.
const (
	ImportModule = "ohfw:meter"
	ImportName   = "tick"
)

// Version changes whenever Rewrite or Outline gives another result for some input. Caches key on it.
const Version = "4"

// These bound what wazero allocates outside a guest's memory.
const (
	maxTypes          = 100_000
	maxParams         = 1_000
	maxResults        = 64
	maxImports        = 1_000
	maxFunctions      = 1_000_000
	maxGlobals        = 100_000
	maxMutableGlobals = 1_000
	maxTables         = 16
	maxTableEntries   = 1 << 20 // in all tables together, and in all element segments
	maxDataSegments   = 100_000
	maxExports        = 100_000
	maxBodySize       = 8 << 20
	maxLocals         = 50_000  // in one function
	maxAllLocals      = 1 << 23 // in all functions together
	maxLocalsByBlocks = 1 << 27 // in one function: the compiler's work grows with the product
	maxWeight         = 1 << 21 // of one function: see weight
)

const header = "\x00asm\x01\x00\x00\x00"

// Module is a metered module. It computes what the original computes, if its memory starts with Image.
type Module struct {
	Code  []byte
	Image []byte // no longer than the memory is at first
	// Overhead estimates the most that an instance's tables and globals take, in bytes. No memory limit covers them.
	Overhead int64
}

// Rewrite meters a module. Of the custom sections only function names survive, since code offsets change.
func Rewrite(original []byte) (Module, error) {
	switch {
	case !bytes.HasPrefix(original, []byte(header[:4])):
		return Module{}, errors.New("it is not a WebAssembly module")
	case !bytes.HasPrefix(original, []byte(header)):
		return Module{}, errors.New("it is a component, or a WebAssembly version other than 1")
	}
	m := module{references: map[uint32]uint32{}, resultTypes: map[string]uint32{}}
	if err := catch(func() { m.read(&reader{original[len(header):]}) }); err != nil {
		return Module{}, fmt.Errorf("%w%s", err, m.place)
	}
	image := m.takeData()
	return Module{m.bytes(), image, m.overhead()}, nil
}

func (m *module) overhead() int64 {
	const entrySize, objectSize = 8, 64
	entries := m.tableEntries
	if m.growsTable {
		entries = maxTableEntries
	}
	objects := m.elements + int64(m.globals) + int64(len(m.references)) + int64(m.out[sectionData].n)
	return entrySize*entries + objectSize*objects
}

// Outline returns Code with a trap in place of each function's body.
func (m Module) Outline() []byte {
	w := writer{[]byte(header)}
	for r := (reader{m.Code[len(header):]}); !r.done(); {
		id, content := r.byte(), r.sized()
		if id == sectionCode {
			n := (&reader{content}).count()
			traps := vector{writer{bytes.Repeat([]byte{3, 0, opUnreachable, opEnd}, int(n))}, n}
			content = traps.bytes()
		}
		w.raw(id)
		w.sized(content)
	}
	return w.buf
}

const (
	sectionCustom = iota
	sectionType
	sectionImport
	sectionFunction
	sectionTable
	sectionMemory
	sectionGlobal
	sectionExport
	sectionStart
	sectionElement
	sectionCode
	sectionData
	sectionDataCount
)

// sections lists the standard sections in the order that the format requires.
var sections = []struct {
	id   byte
	name string
	// item rewrites one entry of the section.
	item  func(*module, *reader, *writer)
	limit int64
}{
	{sectionType, "types", (*module).readType, maxTypes},
	{sectionImport, "imports", (*module).readImport, maxImports},
	{sectionFunction, "functions", (*module).readFunction, maxFunctions},
	{sectionTable, "tables", (*module).readTable, maxTables},
	{sectionMemory, "memories", (*module).readMemory, 1},
	{sectionGlobal, "globals", (*module).readGlobal, maxGlobals},
	{sectionExport, "exports", (*module).readExport, maxExports},
	{sectionStart, "start function", (*module).readFunctionIndex, single},
	{sectionElement, "element segments", (*module).readElement, maxTableEntries},
	{sectionDataCount, "data count", (*module).readDataCount, single},
	{sectionCode, "function bodies", (*module).readBody, maxFunctions},
	{sectionData, "data segments", (*module).readData, maxDataSegments},
}

// single marks a section that holds one value, not a vector.
const single = 0

type signature struct{ params, results []byte }

// module is a rewrite in progress. Its index spaces are laid out as follows.
//
//	functions: imports, tick, the guest's functions, refuel, a wrapper for each import
//	globals:   the guest's globals, fuel, stack, scratch, function references
//	types:     the guest's types, added types
type module struct {
	out   [sectionDataCount + 1]vector
	names []byte // the original name section
	place string // where the parser is, for errors

	types     []signature
	imports   []uint32 // the type of each
	functions []uint32 // the type of each
	globals   uint32
	memory    int64 // its first size, in bytes
	data      []segment

	tableEntries int64 // at first
	growsTable   bool

	bodies, mutableGlobals, elements, locals int64
	widest                                   int64 // the most parameters and results of any type

	references  map[uint32]uint32 // function -> the added global that holds a reference to it
	resultTypes map[string]uint32 // results -> the added type of a block that yields them
	scratch     writer            // reused for each body
}

func (m *module) tick() uint32   { return uint32(len(m.imports)) }
func (m *module) refuel() uint32 { return m.tick() + 1 + uint32(len(m.functions)) }
func (m *module) fuel() uint32   { return m.globals }
func (m *module) stack() uint32  { return m.globals + 1 }
func (m *module) length() uint32 { return m.globals + 2 }

const addedGlobals = 3

func (m *module) read(r *reader) {
	next := 0
	for !r.done() {
		m.place = ""
		id, content := r.byte(), &reader{r.sized()}
		if id == sectionCustom {
			if string(content.sized()) == "name" {
				m.names = content.rest
			}
			continue
		}
		for next < len(sections) && sections[next].id != id {
			next++
		}
		if next == len(sections) {
			refuse("its section %d is out of order, or not in WebAssembly 2.0", id)
		}
		s, out := sections[next], &m.out[id]
		next++
		m.place, out.n = " (in its "+s.name+")", 1
		if s.limit != single {
			out.n = content.count()
			atMost(int64(out.n), s.limit, s.name)
		}
		out.buf = make([]byte, 0, len(content.rest)+len(content.rest)/4)
		for range out.n {
			s.item(m, content, &out.writer)
		}
		if !content.done() {
			refuse("it has stray bytes")
		}
	}
	if m.place = ""; m.bodies != int64(len(m.functions)) {
		refuse("it declares %d functions and defines %d", len(m.functions), m.bodies)
	}
}

// bytes appends the meter's own definitions and assembles the module.
func (m *module) bytes() []byte {
	m.addGlobals()
	m.addFunctions()
	size := len(header) + len(m.names) + 1024
	for i := range m.out {
		size += len(m.out[i].buf)
	}
	w := writer{append(make([]byte, 0, size), header...)}
	for _, s := range sections {
		switch out := &m.out[s.id]; {
		case out.n == 0:
		case s.limit == single:
			w.raw(s.id)
			w.sized(out.buf)
		default:
			w.raw(s.id)
			w.sized(out.bytes())
		}
	}
	// Names only improve stack traces, so damaged ones are left out.
	_ = catch(func() { m.writeNames(&w) })
	return w.buf
}

func (m *module) addType(params, results []byte) uint32 {
	types := &m.out[sectionType]
	types.raw(typeFunc)
	types.sized(params)
	types.sized(results)
	return types.add()
}

func (m *module) addGlobals() {
	globals := &m.out[sectionGlobal]
	for range addedGlobals {
		globals.add()
		globals.raw(typeI32, 1, opI32Const, 0, opEnd)
	}
	ordered := make([]uint32, len(m.references))
	for function, global := range m.references {
		ordered[global-globals.n] = function
	}
	for _, function := range ordered {
		globals.add()
		globals.raw(typeFuncref, 0)
		globals.op(opRefFunc, function)
		globals.raw(opEnd)
	}
}

func (m *module) addFunctions() {
	imports := &m.out[sectionImport]
	imports.add()
	imports.sized([]byte(ImportModule))
	imports.sized([]byte(ImportName))
	imports.op(kindFunction, m.addType([]byte{typeI32}, []byte{typeI32}))

	m.addFunction(m.addType(nil, nil), func(w *writer) {
		w.op(opGlobalGet, m.stack())
		w.op(opCall, m.tick())
		w.op(opGlobalGet, m.stack())
		w.raw(opI32Add)
		w.op(opGlobalSet, m.stack())
		w.i32(tankSize)
		w.op(opGlobalSet, m.fuel())
	})
	// An import may take any time, so a tick follows each call to one, however it is reached.
	for i, typ := range m.imports {
		m.addFunction(typ, func(w *writer) {
			for param := range m.types[typ].params {
				w.op(opLocalGet, uint32(param))
			}
			w.op(opCall, uint32(i))
			w.op(opCall, m.refuel())
		})
	}
}

func (m *module) addFunction(typ uint32, code func(*writer)) {
	m.out[sectionFunction].add()
	m.out[sectionFunction].u32(typ)
	body := writer{[]byte{0}} // no locals
	code(&body)
	body.raw(opEnd)
	m.out[sectionCode].add()
	m.out[sectionCode].sized(body.buf)
}

// writeNames writes a name section with the functions' names under their new indexes.
func (m *module) writeNames(w *writer) {
	const functionNames, maxName = 1, 256
	for r := (reader{m.names}); !r.done(); {
		id, content := r.byte(), reader{r.sized()}
		if id != functionNames {
			continue
		}
		var names vector
		for range content.count() {
			index, name := content.index(len(m.imports)+len(m.functions), "function"), content.sized()
			if index >= m.tick() {
				index++
			}
			names.add()
			names.u32(index)
			names.sized(bytes.ToValidUTF8(name[:min(len(name), maxName)], nil))
		}
		var section writer
		section.sized([]byte("name"))
		section.raw(functionNames)
		section.sized(names.bytes())
		w.raw(sectionCustom)
		w.sized(section.buf)
		return
	}
}

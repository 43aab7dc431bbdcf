package meter

// The kinds of import and export.
const (
	kindFunction = 0
	kindGlobal   = 3
)

func (m *module) readType(r *reader, w *writer) {
	if r.byte() != typeFunc {
		refuse("it uses garbage-collected types, which are not in WebAssembly 2.0")
	}
	s := signature{r.valueTypes(), r.valueTypes()}
	atMost(int64(len(s.params)), maxParams, "parameters in one function")
	atMost(int64(len(s.results)), maxResults, "results in one function")
	m.types, m.widest = append(m.types, s), max(m.widest, int64(len(s.params)+len(s.results)))
	w.raw(typeFunc)
	w.sized(s.params)
	w.sized(s.results)
}

func (m *module) readImport(r *reader, w *writer) {
	from, name := r.sized(), r.sized()
	if string(from) == ImportModule {
		refuse("it imports from %q, which is reserved", from)
	}
	if r.byte() != kindFunction {
		refuse("it imports %.80q from %.80q, and only functions can be imported", name, from)
	}
	typ := r.index(len(m.types), "type")
	m.imports = append(m.imports, typ)
	w.sized(from)
	w.sized(name)
	w.op(kindFunction, typ)
}

func (m *module) readFunction(r *reader, w *writer) {
	typ := r.index(len(m.types), "type")
	m.functions = append(m.functions, typ)
	w.u32(typ)
}

// readTable gives the table an upper bound: an equal share of maxTableEntries.
func (m *module) readTable(r *reader, w *writer) {
	w.raw(r.valueType())
	low, high := r.limits()
	share := maxTableEntries / m.out[sectionTable].n
	atMost(int64(low), int64(share), "entries in one table")
	m.tableEntries += int64(low)
	w.op(1, low)
	w.u32(min(high, share))
}

func (m *module) readMemory(r *reader, w *writer) {
	const maxPages, pageSize = 1 << 16, 1 << 16
	low, high := r.limits()
	m.memory = int64(low) * pageSize
	w.op(1, low)
	w.u32(min(high, maxPages))
}

func (m *module) readGlobal(r *reader, w *writer) {
	typ, mutable := r.valueType(), r.byte()
	if mutable != 0 {
		m.mutableGlobals++
		atMost(m.mutableGlobals, maxMutableGlobals, "mutable globals")
	}
	w.raw(typ, mutable)
	m.readConstant(r, w)
	m.globals++
}

func (m *module) readExport(r *reader, w *writer) {
	w.sized(r.sized())
	switch kind := r.byte(); kind {
	case kindFunction:
		w.op(kind, m.function(r))
	case kindGlobal:
		w.op(kind, r.index(int(m.globals), "global"))
	default:
		w.op(kind, r.u32())
	}
}

// function reads a function's index and returns the one that stands for it after the rewrite.
func (m *module) function(r *reader) uint32 {
	i := r.index(len(m.imports)+len(m.functions), "function")
	if i < m.tick() {
		return m.refuel() + 1 + i
	}
	return i + 1
}

func (m *module) readFunctionIndex(r *reader, w *writer) { w.u32(m.function(r)) }

// readConstant rewrites a constant expression. In WebAssembly 2.0 one may read only an
// imported global, and there are none.
func (m *module) readConstant(r *reader, w *writer) {
	switch op := r.byte(); {
	case op == opRefFunc:
		w.op(op, m.function(r))
	case op >= opI32Const && op <= opF64Const, op == opRefNull:
		plain(op, r, w)
	case op == opVector && r.skip(vectorConst):
		w.raw(op, vectorConst)
		w.raw(r.take(16)...)
	default:
		refuse("it has an initial value that is not a constant")
	}
	if r.byte() != opEnd {
		refuse("it uses extended constant expressions, which are not in WebAssembly 2.0")
	}
	w.raw(opEnd)
}

func (m *module) readElement(r *reader, w *writer) {
	const passive, explicit, expressions = 1, 2, 4
	flags := r.index(8, "the element format")
	w.u32(flags)
	if flags&passive == 0 {
		if flags&explicit != 0 {
			w.u32(r.u32())
		}
		m.readConstant(r, w)
	}
	item := m.readFunctionIndex
	if flags&expressions != 0 {
		item = m.readConstant
	}
	switch {
	case flags&(passive|explicit) == 0:
	case flags&expressions != 0:
		w.raw(r.valueType())
	default:
		w.u32(r.index(1, "the element kind"))
	}
	n := r.count()
	m.elements += int64(n)
	atMost(m.elements, maxTableEntries, "table elements")
	w.u32(n)
	for range n {
		item(r, w)
	}
}

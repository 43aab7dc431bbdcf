package meter

import "slices"

// Fuel is counted in bytes of code, each well under a nanosecond of work. A function pays
// on entry for its whole body, and a loop for its own on each turn.
const (
	tankSize = 1 << 21
	// freeCost is the most that a function which calls no other may cost and not pay.
	freeCost = 192
	// fullCost is where the price levels off: a turn of a huge loop is mostly one arm of a switch.
	fullCost = 2048
	// A bulk instruction pays one unit for every 1<<bulkShift bytes or entries.
	bulkShift = 2
	// shortBulk is the longest constant length that is paid for with the code around it.
	shortBulk = 1024
)

// body is one function being rewritten.
type body struct {
	*module
	r       *reader
	w       *writer
	size    int
	open    []block // the enclosing blocks, outermost first; the first is the function's own
	opened  int     // how many blocks have begun
	loops   []loop  // in the order of their positions
	extra   int     // the cost of short bulk instructions so far
	weighs  int64   // the sum of its instructions' weights
	calls   bool
	recent  [2]int64 // the two instructions before this one, latest first
	setting uint32   // the local of the latest local.set
}

type block struct {
	id   int
	loop int // an index into loops, or -1
}

type loop struct {
	at       int // where in the output its first instruction is
	start    int // the function's cost up to there
	cost     int
	repeats  bool // whether anything branches to it
	dispatch dispatch
}

// Values of body.recent other than these are the operand of an i32.const.
const (
	otherInstruction = -1
	localSet         = -2
)

func (m *module) readBody(r *reader, w *writer) {
	if m.bodies == int64(len(m.functions)) {
		refuse("it defines more functions than it declares")
	}
	typ := m.types[m.functions[m.bodies]]
	m.bodies++
	code := &reader{r.sized()}
	atMost(int64(len(code.rest)), maxBodySize, "bytes in one function")

	var out writer
	out.buf = make([]byte, 0, len(code.rest)+128)
	locals := m.readLocals(code, &out) + int64(len(typ.params))

	m.scratch.buf = m.scratch.buf[:0]
	b := body{module: m, r: code, w: &m.scratch, size: len(code.rest), recent: [2]int64{otherInstruction, otherInstruction}}
	for b.begin(-1); len(b.open) > 0; {
		b.instruction()
	}
	if !code.done() {
		refuse("it has stray bytes")
	}
	atMost(locals*int64(b.opened), maxLocalsByBlocks, "locals times blocks in one function")
	if b.weighs > maxWeight {
		refuse("its function %d is too complex to compile; split it", len(m.imports)+int(m.bodies)-1)
	}
	b.finish(&out, typ.results, locals)
	w.sized(out.buf)
}

func (m *module) readLocals(r *reader, w *writer) (locals int64) {
	groups := r.count()
	w.u32(groups)
	for range groups {
		n := r.u32()
		locals += int64(n)
		w.u32(n)
		w.raw(r.valueType())
	}
	m.locals += locals
	atMost(locals, maxLocals, "locals in one function")
	atMost(m.locals, maxAllLocals, "locals")
	return locals
}

// weight estimates the memory that wazero's compiler takes for an instruction, in units
// of about 600 bytes. Bounding it also bounds the compiler's recursion over a function's
// blocks. Such a function is then refused at once, by name.
func (m *module) weight(op byte) int64 {
	switch {
	case op >= opBlock && op <= opCallIndirect && op != opEnd:
		return 8 + (m.widest+m.mutableGlobals)/4
	case op >= opTableGet && op <= opMemoryGrow, op >= opMisc:
		return 8
	}
	return 1
}

// cost is the price of the code read so far.
func (b *body) cost() int { return b.size - len(b.r.rest) + b.extra }

func (b *body) instruction() {
	r, w, this := b.r, b.w, int64(otherInstruction)
	op := r.byte()
	b.weighs += b.weight(op)
	switch op {
	case opBlock, opIf:
		b.blockType(op)
		b.begin(-1)
	case opLoop:
		b.beginLoop()
	case opEnd:
		b.end()
	case opBr:
		w.op(op, b.branch(b.shortcut(b.label())))
	case opBrIf:
		w.op(op, b.branch(b.label()))
	case opBrTable:
		n := r.count()
		b.weighs += int64(n) * b.weight(opBr)
		w.op(op, n)
		for range n + 1 {
			w.u32(b.branch(b.label()))
		}
	case opReturn: // must pass the code that gives the stack back
		w.op(opBr, b.branch(0))
	case opCall:
		b.calls = true
		w.op(op, b.function(r))
	case opCallIndirect:
		b.calls = true
		w.op(op, r.index(len(b.types), "type"))
		w.u32(r.u32())
	case opGlobalGet, opGlobalSet:
		w.op(op, r.index(int(b.globals), "global"))
	case opRefFunc:
		w.op(opGlobalGet, b.reference(b.function(r)))
	case opI32Const:
		v := r.signed(5)
		w.i32(v)
		this = int64(uint32(v))
	case opLocalSet:
		this, b.setting = localSet, r.u32()
		w.op(op, b.setting)
	case opMisc:
		b.misc()
	default:
		plain(op, r, w)
	}
	b.recent = [2]int64{this, b.recent[0]}
}

// blockType copies the start of a block, and reports whether it takes and yields nothing.
func (b *body) blockType(op byte) (void bool) {
	t := b.r.signed(5)
	short := byte(t) & 0x7f
	void = t == typeVoid-0x80
	if valueType := t < 0 && t >= -64 && isValueType(short); !void && !valueType && (t < 0 || t >= int64(len(b.types))) {
		refuse("it refers to the block type %d, which it does not define", t)
	}
	b.w.raw(op)
	b.w.signed(t)
	return void
}

func (b *body) begin(loop int) {
	b.open = append(b.open, block{b.opened, loop})
	b.opened++
}

func (b *body) beginLoop() {
	var d dispatch
	if b.blockType(opLoop) {
		d = readDispatch(*b.r)
	}
	b.begin(len(b.loops))
	b.loops = append(b.loops, loop{at: len(b.w.buf), start: b.cost(), dispatch: d})
}

func (b *body) end() {
	b.w.raw(opEnd)
	last := len(b.open) - 1
	if i := b.open[last].loop; i >= 0 {
		b.loops[i].cost = b.cost() - b.loops[i].start
	}
	b.open = b.open[:last]
}

// label reads the target of a branch, as an index into open.
func (b *body) label() int {
	return len(b.open) - 1 - int(b.r.index(len(b.open), "label"))
}

// branch records a branch to an open block and returns its label.
func (b *body) branch(target int) uint32 {
	if i := b.open[target].loop; i >= 0 {
		b.loops[i].repeats = true
	}
	return uint32(len(b.open) - 1 - target)
}

// reference returns a global that refers to the function. It stands in for ref.func, for
// which wazero allocates on every execution and frees nothing until the instance ends.
func (m *module) reference(function uint32) uint32 {
	global, ok := m.references[function]
	if !ok {
		global = m.globals + addedGlobals + uint32(len(m.references))
		atMost(int64(global), maxGlobals, "globals and function references")
		m.references[function] = global
	}
	return global
}

func (b *body) misc() {
	w, op := b.w, b.r.u32()
	indexes, bulk := miscShape(op)
	if op == miscTableGrow {
		b.growsTable = true
	}
	switch n := b.recent[0]; {
	case !bulk:
	case n >= 0 && n <= shortBulk:
		b.extra += int(n >> bulkShift)
	default:
		w.op(opGlobalSet, b.length())
		w.op(opGlobalGet, b.length())
		w.op(opGlobalGet, b.fuel())
		w.op(opGlobalGet, b.length())
		w.i32(bulkShift)
		w.raw(opI32ShrU, opI32Sub)
		w.op(opGlobalSet, b.fuel())
		w.op(opGlobalGet, b.fuel())
		b.refuelIfNegative(w)
	}
	w.op(opMisc, op)
	for range indexes {
		w.u32(b.r.u32())
	}
}

// finish writes the rewritten code with its checks. Only now is it known which are needed.
func (b *body) finish(w *writer, results []byte, locals int64) {
	// wazero does not tell a frame's size. This is above it for what compilers produce.
	frame := 64 + 8*locals + int64(b.size)/8
	switch {
	case b.calls:
		b.pay(w, b.cost())
		adjust(w, b.stack(), -frame)
		w.op(opGlobalGet, b.stack())
		w.raw(opI32Or)
		b.refuelIfNegative(w)
		w.raw(opBlock)
		b.resultType(w, results)
	case b.cost() > freeCost:
		b.pay(w, b.cost())
		b.refuelIfNegative(w)
	}
	from := 0
	for _, l := range slices.DeleteFunc(b.loops, func(l loop) bool { return !l.repeats }) {
		w.raw(b.w.buf[from:l.at]...)
		b.pay(w, l.cost)
		b.refuelIfNegative(w)
		from = l.at
	}
	w.raw(b.w.buf[from:]...)
	if b.calls {
		adjust(w, b.stack(), frame)
		w.raw(opEnd)
	}
}

// resultType writes the type of a block that yields the given results.
func (m *module) resultType(w *writer, results []byte) {
	switch len(results) {
	case 0:
		w.raw(typeVoid)
	case 1:
		w.raw(results[0])
	default:
		typ, ok := m.resultTypes[string(results)]
		if !ok {
			typ = m.addType(nil, results)
			m.resultTypes[string(results)] = typ
		}
		w.signed(int64(typ))
	}
}

// pay writes code that takes fuel and leaves the remainder on the operand stack.
func (m *module) pay(w *writer, cost int) {
	adjust(w, m.fuel(), -int64(min(cost, fullCost+cost/64)))
	w.op(opGlobalGet, m.fuel())
}

func adjust(w *writer, global uint32, by int64) {
	w.op(opGlobalGet, global)
	w.i32(by)
	w.raw(opI32Add)
	w.op(opGlobalSet, global)
}

func (m *module) refuelIfNegative(w *writer) {
	w.raw(opI32Const, 0, opI32LtS, opIf, typeVoid)
	w.op(opCall, m.refuel())
	w.raw(opEnd)
}

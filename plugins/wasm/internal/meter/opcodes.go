package meter

import "slices"

const (
	typeI32       = 0x7f
	typeV128      = 0x7b
	typeFuncref   = 0x70
	typeExternref = 0x6f
	typeFunc      = 0x60
	typeVoid      = 0x40

	opUnreachable  = 0x00
	opNop          = 0x01
	opBlock        = 0x02
	opLoop         = 0x03
	opIf           = 0x04
	opElse         = 0x05
	opEnd          = 0x0b
	opBr           = 0x0c
	opBrIf         = 0x0d
	opBrTable      = 0x0e
	opReturn       = 0x0f
	opCall         = 0x10
	opCallIndirect = 0x11
	opDrop         = 0x1a
	opSelect       = 0x1b
	opSelectTyped  = 0x1c
	opLocalGet     = 0x20
	opLocalSet     = 0x21
	opLocalTee     = 0x22
	opGlobalGet    = 0x23
	opGlobalSet    = 0x24
	opTableGet     = 0x25
	opTableSet     = 0x26
	opFirstAccess  = 0x28
	opLastAccess   = 0x3e
	opMemorySize   = 0x3f
	opMemoryGrow   = 0x40
	opI32Const     = 0x41
	opI64Const     = 0x42
	opF32Const     = 0x43
	opF64Const     = 0x44
	opFirstNumeric = 0x45
	opI32LtS       = 0x48
	opI32Add       = 0x6a
	opI32Sub       = 0x6b
	opI32Or        = 0x72
	opI32ShrU      = 0x76
	opLastNumeric  = 0xc4
	opRefNull      = 0xd0
	opRefIsNull    = 0xd1
	opRefFunc      = 0xd2
	opMisc         = 0xfc
	opVector       = 0xfd

	miscTableGrow = 15
	vectorConst   = 12
)

// plain copies an instruction that needs no rewriting, and refuses one that it does not know.
func plain(op byte, r *reader, w *writer) {
	w.raw(op)
	switch {
	case op >= opFirstNumeric && op <= opLastNumeric:
	case op >= opFirstAccess && op <= opLastAccess:
		memoryArgument(r, w)
	default:
		plainOther(op, r, w)
	}
}

func plainOther(op byte, r *reader, w *writer) {
	switch op {
	case opUnreachable, opNop, opElse, opDrop, opSelect, opRefIsNull:
	case opLocalGet, opLocalSet, opLocalTee, opTableGet, opTableSet:
		w.u32(r.u32())
	case opMemorySize, opMemoryGrow:
		w.u32(r.index(1, "memory"))
	case opSelectTyped:
		types := r.valueTypes()
		if len(types) != 1 {
			refuse("it has a select with %d types", len(types))
		}
		w.sized(types)
	case opI32Const:
		w.signed(r.signed(5))
	case opI64Const:
		w.signed(r.signed(10))
	case opF32Const:
		w.raw(r.take(4)...)
	case opF64Const:
		w.raw(r.take(8)...)
	case opRefNull:
		w.raw(r.valueType())
	case opVector:
		vectorInstruction(r, w)
	default:
		unknown(uint32(op))
	}
}

func unknown(code ...uint32) {
	refuse("it uses the instruction %#x, which is not in WebAssembly 2.0", code)
}

func memoryArgument(r *reader, w *writer) {
	align := r.u32()
	if align > 4 {
		refuse("it uses a second memory or an alignment above 16 bytes")
	}
	w.u32(align)
	w.u32(r.u32())
}

// vectorGaps are the numbers below 256 that name no SIMD instruction.
var vectorGaps = []uint32{154, 162, 165, 166, 175, 176, 178, 179, 180, 187, 194, 197, 198, 207, 208, 210, 211, 212, 226, 238}

func vectorInstruction(r *reader, w *writer) {
	op := r.u32()
	w.u32(op)
	switch {
	case op <= 11, op == 92, op == 93: // loads and stores
		memoryArgument(r, w)
	case op == vectorConst, op == 13: // a constant, a shuffle
		w.raw(r.take(16)...)
	case op >= 21 && op <= 34: // one lane
		w.raw(r.byte())
	case op >= 84 && op <= 91: // loads and stores of one lane
		memoryArgument(r, w)
		w.raw(r.byte())
	case op > 255 || slices.Contains(vectorGaps, op):
		unknown(opVector, op)
	}
}

// miscShape says how many indexes follow an instruction with the 0xfc prefix, and
// whether its last operand is a length that decides how long it runs.
func miscShape(op uint32) (indexes int, bulk bool) {
	switch op {
	case 0, 1, 2, 3, 4, 5, 6, 7: // saturating conversions
		return 0, false
	case 8, 10, 12, 14: // memory.init, memory.copy, table.init, table.copy
		return 2, true
	case 11, 17: // memory.fill, table.fill
		return 1, true
	case 9, 13, miscTableGrow, 16: // data.drop, elem.drop, table.grow, table.size
		return 1, false
	}
	unknown(opMisc, op)
	return 0, false
}

package meter

import (
	"encoding/binary"
	"fmt"
	"math"
)

// refusal is the panic that unwinds the parser. It never leaves the package.
type refusal struct{ error }

func refuse(format string, args ...any) {
	panic(refusal{fmt.Errorf(format, args...)})
}

// catch runs parse and returns its refusal, if any.
func catch(parse func()) (err error) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case refusal:
			err = p.error
		default:
			panic(p)
		}
	}()
	parse()
	return nil
}

// atMost refuses a quantity that is past its limit.
func atMost(n, limit int64, what string) {
	if n > limit {
		refuse("it has %d %s, and the limit is %d", n, what, limit)
	}
}

// reader consumes the WebAssembly binary format.
type reader struct{ rest []byte }

func (r *reader) done() bool { return len(r.rest) == 0 }

func (r *reader) take(n uint32) []byte {
	if uint64(n) > uint64(len(r.rest)) {
		refuse("it is cut short")
	}
	b := r.rest[:n]
	r.rest = r.rest[n:]
	return b
}

func (r *reader) byte() byte { return r.take(1)[0] }

// skip consumes prefix if the input starts with it.
func (r *reader) skip(prefix ...byte) bool {
	if len(r.rest) < len(prefix) || string(r.rest[:len(prefix)]) != string(prefix) {
		return false
	}
	r.rest = r.rest[len(prefix):]
	return true
}

func (r *reader) u32() uint32 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 || n > 5 || v > math.MaxUint32 {
		refuse("it holds a malformed number")
	}
	r.rest = r.rest[n:]
	return uint32(v)
}

// signed reads a signed LEB128 number of at most size bytes.
func (r *reader) signed(size int) int64 {
	var v int64
	for i := range size {
		b := r.byte()
		v |= int64(b&0x7f) << (7 * i)
		if b < 0x80 {
			unused := max(0, 64-7*(i+1))
			return v << unused >> unused
		}
	}
	refuse("it holds a malformed number")
	return 0
}

// count reads the length of a vector. wazero allocates by such lengths before it reads
// the items, so one that the input cannot hold is refused here.
func (r *reader) count() uint32 {
	n := r.u32()
	if uint64(n) > uint64(len(r.rest)) {
		refuse("it is cut short")
	}
	return n
}

// sized reads a run of bytes that is preceded by its length.
func (r *reader) sized() []byte { return r.take(r.u32()) }

// index reads an index into a space of the given size. This check is what keeps a guest
// from the functions, globals and types that the rewrite appends.
func (r *reader) index(size int, what string) uint32 {
	i := r.u32()
	if int64(i) >= int64(size) {
		refuse("it refers to %s %d, which it does not define", what, i)
	}
	return i
}

func (r *reader) valueType() byte {
	t := r.byte()
	if !isValueType(t) {
		refuse("it uses the value type 0x%02x, which is not in WebAssembly 2.0", t)
	}
	return t
}

func isValueType(t byte) bool {
	return t >= typeV128 && t <= typeI32 || t == typeFuncref || t == typeExternref
}

func (r *reader) valueTypes() []byte {
	types := r.sized()
	for each := (reader{types}); !each.done(); {
		each.valueType()
	}
	return types
}

// limits reads the bounds of a table or memory. No upper bound reads as the largest.
func (r *reader) limits() (low, high uint32) {
	switch r.byte() {
	case 0:
		return r.u32(), math.MaxUint32
	case 1:
		return r.u32(), r.u32()
	}
	refuse("it uses shared or 64-bit memory, which is not in WebAssembly 2.0")
	return 0, 0
}

// writer produces the binary format. Numbers come out in their shortest form, so that
// wazero cannot split an instruction differently from reader.
type writer struct{ buf []byte }

func (w *writer) raw(b ...byte) { w.buf = append(w.buf, b...) }

func (w *writer) u32(v uint32) { w.buf = binary.AppendUvarint(w.buf, uint64(v)) }

func (w *writer) signed(v int64) {
	for v < -64 || v > 63 {
		w.raw(byte(v) | 0x80)
		v >>= 7
	}
	w.raw(byte(v) & 0x7f)
}

func (w *writer) sized(b []byte) {
	w.u32(uint32(len(b)))
	w.raw(b...)
}

// op writes an instruction with one unsigned immediate.
func (w *writer) op(code byte, immediate uint32) {
	w.raw(code)
	w.u32(immediate)
}

func (w *writer) i32(v int64) {
	w.raw(opI32Const)
	w.signed(v)
}

// vector is a section under construction: its items, and how many they are.
type vector struct {
	writer
	n uint32
}

// add starts an item and returns its position.
func (v *vector) add() uint32 {
	v.n++
	return v.n - 1
}

func (v *vector) bytes() []byte {
	return append(binary.AppendUvarint(nil, uint64(v.n)), v.buf...)
}

package meter

import (
	"cmp"
	"slices"
)

// segment is a data segment that is copied to memory when an instance starts.
type segment struct {
	address int64
	bytes   []byte
}

func (m *module) readDataCount(r *reader, w *writer) { w.u32(r.u32()) }

func (m *module) readData(r *reader, w *writer) {
	const passive, explicit = 1, 2
	flags := r.index(3, "the data format")
	w.u32(flags)
	if flags == explicit {
		w.u32(r.index(1, "memory"))
	}
	offset := *r
	if flags != passive {
		m.readConstant(r, w)
	}
	content := r.sized()
	w.sized(content)
	if flags != passive && offset.skip(opI32Const) {
		if address := offset.signed(5); address == int64(int32(address)) {
			m.data = append(m.data, segment{int64(uint32(address)), content})
		}
	}
}

// maxGap is the longest run of zeros that is cheaper to copy than to skip.
const maxGap = 256

// joinData merges neighbouring data segments. Go's linker makes tens of thousands,
// and wazero works on each at every load and for every instance.
//
// A gap may be filled with zeros only if nothing else writes to it, so the segments must
// all be active, and none overlap. And code can name a segment only if the module counts them.
func (m *module) joinData() {
	if m.out[sectionDataCount].n > 0 || len(m.data) != int(m.out[sectionData].n) {
		return
	}
	slices.SortStableFunc(m.data, func(a, b segment) int { return cmp.Compare(a.address, b.address) })
	var joined []segment
	end := int64(0)
	for _, s := range m.data {
		gap := s.address - end
		if gap < 0 {
			return
		}
		if joined == nil || gap > maxGap {
			joined, gap = append(joined, segment{address: s.address}), 0
		}
		last := &joined[len(joined)-1]
		last.bytes = append(append(last.bytes, make([]byte, gap)...), s.bytes...)
		end = s.address + int64(len(s.bytes))
	}
	var out vector
	for _, s := range joined {
		out.add()
		out.raw(0)
		out.i32(int64(int32(s.address)))
		out.raw(opEnd)
		out.sized(s.bytes)
	}
	m.out[sectionData] = out
}

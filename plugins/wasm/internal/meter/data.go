package meter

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

// maxBlank is how many more bytes than its segments an image may have. Linkers leave
// room below the data for a stack.
const maxBlank = 16 << 20

// takeData removes the data segments, and returns what they would make of the start of
// memory. Go's linker makes tens of thousands, and wazero copies each for every instance.
//
// It leaves them if one is not at a fixed place inside the memory, or if the module counts
// them, which lets its code name one.
func (m *module) takeData() []byte {
	var end, size int64
	for _, s := range m.data {
		end, size = max(end, s.address+int64(len(s.bytes))), size+int64(len(s.bytes))
	}
	if m.out[sectionDataCount].n > 0 || len(m.data) != int(m.out[sectionData].n) || end > min(m.memory, size+maxBlank) {
		return nil
	}
	image := make([]byte, end)
	for _, s := range m.data {
		copy(image[s.address:], s.bytes)
	}
	m.out[sectionData] = vector{}
	return image
}

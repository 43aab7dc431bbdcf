package wasm

import (
	"fmt"
	"math"

	"github.com/tetratelabs/wazero/experimental"
)

const (
	pageSize = 64 << 10
	// maxMemory is the most that a guest's 32-bit lengths, and this machine's, can hold.
	maxMemory = min(1<<32, math.MaxInt) - pageSize
)

// memory backs a guest's linear memory. It enforces the limit itself, in place of wazero,
// so that a crash can be traced to it.
type memory struct {
	bytes []byte
	limit int64
	// admit returns once the host has room for a memory of that size, or else stops the guest.
	admit   func(size int64)
	refused error // why it last could not grow
}

// Allocate implements [experimental.MemoryAllocator].
func (m *memory) Allocate(_, _ uint64) experimental.LinearMemory { return m }

// Reallocate implements [experimental.LinearMemory].
func (m *memory) Reallocate(size uint64) []byte {
	if size > uint64(m.limit) {
		m.refused = fmt.Errorf("it ran out of memory at %s; %s", sizeText(m.limit), memoryRemedy)
		return nil
	}
	m.admit(int64(size))
	if err := m.grow(int(size)); err != nil {
		m.refused = fmt.Errorf("the system refused it %s of memory: %w; free some, or raise the host's limit", sizeText(int64(size)), err)
		return nil
	}
	return m.bytes[:size:size]
}

// Free does nothing: wazero calls it while a guest that exits is still on the stack. See release.
func (m *memory) Free() {}

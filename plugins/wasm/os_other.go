//go:build !unix

package wasm

import "io/fs"

// reserve sets the limit. The memory grows on Go's heap.
func (m *memory) reserve(limit int64) error {
	m.bytes, m.limit = []byte{}, limit
	return nil
}

func (m *memory) grow(size int) error {
	if size > cap(m.bytes) {
		m.bytes = append(make([]byte, 0, min(2*int64(size), m.limit)), m.bytes...)
	}
	m.bytes = m.bytes[:size]
	return nil
}

func (m *memory) release() { m.bytes = nil }

// isPrivate trusts the access list that the folder inherits.
func isPrivate(fs.FileInfo) bool { return true }

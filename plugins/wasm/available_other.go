//go:build !linux

package wasm

// availableMemory assumes a small laptop.
func availableMemory() int64 { return 8 << 30 }

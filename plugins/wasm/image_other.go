//go:build !linux

package wasm

// image is what a guest's memory starts with.
type image []byte

func newImage(data []byte) (image, error) { return data, nil }

// fill puts the image at the start of a fresh memory.
func (i image) fill(memory []byte) error {
	copy(memory, i)
	return nil
}

func (i image) close() {}

package wasm

import (
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// image is what a guest's memory starts with. Instances map it privately, so they share
// its pages until they write them. Copying them would be a third of a Go guest's start.
type image struct {
	file *os.File
	size int
}

func newImage(data []byte) (image, error) {
	if len(data) == 0 {
		return image{}, nil
	}
	fd, err := unix.MemfdCreate("ohfw-wasm", unix.MFD_CLOEXEC)
	if err != nil {
		return image{}, err
	}
	file := os.NewFile(uintptr(fd), "memory image")
	if _, err := file.Write(data); err != nil {
		return image{}, errors.Join(err, file.Close())
	}
	return image{file, len(data)}, nil
}

// fill puts the image at the start of a fresh memory.
func (i image) fill(memory []byte) (err error) {
	if i.size > 0 {
		_, err = unix.MmapPtr(int(i.file.Fd()), 0, unsafe.Pointer(&memory[:i.size][0]), uintptr(i.size),
			unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_FIXED)
	}
	return err
}

func (i image) close() { _ = i.file.Close() }

package sdk

import (
	"context"
	"runtime"
	"unsafe"

	"github.com/ohfw/ohfw/internal/wire"
)

// Main serves the registered plugin as a process. In a WASM module it is never run.
func Main() {}

// hostCall sends a request and returns the length of the reply.
//
//go:wasmimport ohfw call
func hostCall(frame *byte, size uint32) uint32

// hostRead copies the host's waiting frame, a request or a reply, to frame.
//
//go:wasmimport ohfw read
func hostRead(frame *byte)

// outgoing keeps the last reply alive until the host has read it.
var outgoing []byte

// serve answers the waiting request. The result is the reply's address in the
// upper half and its length in the lower.
//
//go:wasmexport ohfw_serve
func serve(size uint32) uint64 {
	if cap(outgoing) > 1<<16 {
		outgoing = nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	outgoing = frameOf(outgoing[:0], registered.Serve(ctx, receive(size), askHost))
	return uint64(uintptr(unsafe.Pointer(&outgoing[0])))<<32 | uint64(len(outgoing))
}

func askHost(ctx context.Context, request wire.Message) wire.Message {
	if ctx.Err() != nil { // A goroutine that outlives its call must not speak in the next.
		return wire.Fail(wire.ErrCallEnded)
	}
	frame := frameOf(nil, request)
	return receive(hostCall(&frame[0], uint32(len(frame))))
}

func frameOf(b []byte, m wire.Message) []byte {
	if size := wire.Size(m); size > cap(b) {
		b = make([]byte, 0, size)
	}
	return wire.Append(b, m)
}

// largeFrame is the size from which a frame's copies strain the memory limit.
const largeFrame = 4 << 20

func receive(size uint32) wire.Message {
	if size >= largeFrame {
		runtime.GC() // The collector knows nothing of the limit, and memory never shrinks.
	}
	frame := make([]byte, size)
	hostRead(&frame[0])
	m, err := wire.Parse(frame)
	if err != nil {
		panic(err)
	}
	return m
}

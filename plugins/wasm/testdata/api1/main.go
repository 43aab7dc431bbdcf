// This guest speaks plugin API 1 without the SDK. It must keep working unchanged.
package main

import (
	"encoding/binary"
	"unsafe"
)

//go:wasmimport ohfw call
func call(frame *byte, size uint32) uint32

//go:wasmimport ohfw read
func read(frame *byte)

func receive(size uint32) (fields []string) {
	frame := make([]byte, size)
	read(&frame[0])
	for len(frame) > 0 {
		end := 4 + binary.LittleEndian.Uint32(frame)
		fields, frame = append(fields, string(frame[4:end])), frame[end:]
	}
	return fields
}

func encode(fields ...string) (frame []byte) {
	for _, field := range fields {
		frame = append(binary.LittleEndian.AppendUint32(frame, uint32(len(field))), field...)
	}
	return frame
}

var reply []byte // global, so that it outlives the call

//go:wasmexport ohfw_serve
func serve(size uint32) uint64 {
	switch request := receive(size); request[0] {
	case "describe":
		reply = encode("ok", `{"api":1,"handlers":[{"kind":"echo","description":"Repeats its arguments."}]}`)
	case "start", "close":
		reply = encode("ok")
	case "handle":
		ask := encode("settings")
		settings := receive(call(&ask[0], uint32(len(ask))))
		reply = encode("ok", request[9], `{"settings":`+settings[1]+`}`)
	default:
		reply = encode("error", "unsupported_action", "unknown request")
	}
	return uint64(uintptr(unsafe.Pointer(&reply[0])))<<32 | uint64(len(reply))
}

func main() {}

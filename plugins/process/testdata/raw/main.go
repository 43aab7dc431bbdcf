// Command raw is a process plugin without the SDK, which breaks the protocol on request.
package main

import (
	"os"
	"syscall"

	"github.com/ohfw/ohfw/internal/wire"
)

func main() {
	syscall.Write(wire.ControlFD, []byte("1|1|unix|inherited\n"))
	rights := make([]byte, syscall.CmsgSpace(4))
	syscall.Recvmsg(wire.ControlFD, make([]byte, wire.ControlLen), rights, 0)
	messages, _ := syscall.ParseSocketControlMessage(rights)
	fds, _ := syscall.ParseUnixRights(&messages[0])
	socket := os.NewFile(uintptr(fds[0]), "host")
	conn := wire.NewConn(socket)
	for {
		request, err := conn.Receive()
		if err != nil {
			return
		}
		switch request[wire.FieldName] {
		case "huge":
			socket.WriteString("\xff\xff\xff\xff")
		case "junk":
			socket.WriteString("\x05\x00\x00\x00junk!")
		case "empty":
			socket.WriteString("\x00\x00\x00\x00")
		case "half":
			socket.WriteString("\x09\x00\x00\x00half")
			return
		default:
			conn.Send(wire.OK())
		}
	}
}

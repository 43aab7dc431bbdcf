package wire

import (
	"bufio"
	"encoding/binary"
	"io"

	"github.com/ohfw/ohfw/core"
)

// A process inherits a control socket as descriptor ControlFD, and first writes
// go-plugin's handshake line to it, which leaves its output free for printing.
// The host then sends records of ControlLen bytes: a command, and the number of a
// connection as four bytes, least significant first. When the socket closes, the
// process must exit.
const (
	CookieName  = "OHFW_PLUGIN" // set in the environment of a process that a host started
	CookieValue = "1"
	ControlFD   = 3
	ControlLen  = 5

	ControlOpen   = 'o' // carries the descriptor of a new connection
	ControlCancel = 'c' // the connection's call is abandoned, and no other follows
)

// Conn carries one call at a time between a host and a process. Each frame
// follows its length, as four bytes, least significant first. A message from the
// process is its reply if it starts with "ok" or "error", and otherwise a
// request for a service, which the host answers.
type Conn struct {
	r *bufio.Reader
	w *bufio.Writer
}

// NewConn returns a Conn over rw.
func NewConn(rw io.ReadWriter) Conn {
	return Conn{bufio.NewReaderSize(rw, 16<<10), bufio.NewWriterSize(rw, 16<<10)}
}

// Send writes m.
func (c Conn) Send(m Message) error {
	c.length(Size(m))
	for _, field := range m {
		c.length(len(field))
		_, _ = c.w.WriteString(field) // Flush reports the error.
	}
	return c.w.Flush()
}

func (c Conn) length(n int) {
	_, _ = c.w.Write(binary.LittleEndian.AppendUint32(c.w.AvailableBuffer(), uint32(n)))
}

// Receive reads a message. Bytes that are none fail with core.ErrPluginCrashed.
func (c Conn) Receive() (Message, error) {
	head, err := c.r.Peek(4)
	if err != nil {
		return nil, err
	}
	size := binary.LittleEndian.Uint32(head)
	if size > MaxFrame {
		return nil, core.Errorf(core.ErrPluginCrashed, "it announced a message of %d bytes, over the limit of 16 MiB", size)
	}
	_, _ = c.r.Discard(4)
	frame := make([]byte, size)
	if _, err := io.ReadFull(c.r, frame); err != nil {
		return nil, err
	}
	m, err := Parse(frame)
	if err != nil {
		return nil, core.Errorf(core.ErrPluginCrashed, "%v", err)
	}
	return m, nil
}

// IsReply reports whether m is a reply, not a request.
func IsReply(m Message) bool { return m[0] == "ok" || m[0] == "error" }

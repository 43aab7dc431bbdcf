// Package wire is the protocol between a host and its plugins, alike in every
// runtime. docs/abi.md describes it for authors who work without the SDK.
package wire

import (
	"context"
	"encoding/binary"
	"errors"
	"unsafe"

	"github.com/ohfw/ohfw/core"
)

// API is the version of the protocol, and the manifest's api.
const API = 1

// MaxFrame bounds an encoded message: one event and room for its context.
const MaxFrame = core.MaxEventSize + 1<<20

// Message is a list of byte strings. The first names a request's operation, or
// is "ok" or "error" in a reply. Numbers are decimal text. A receiver ignores
// fields past those that it knows.
type Message = []string

// Services answers the requests that a guest makes during one call.
type Services = func(ctx context.Context, request Message) Message

// Guest is a plugin in any runtime. It is safe for concurrent use.
type Guest interface {
	// Call sends a request and returns the reply, serving the guest's own
	// requests meanwhile. The guest starts on first use, and each fresh
	// instance gets OpStart, with these services, before any request other than
	// OpDescribe; if that fails, its reply is returned. Call returns soon after
	// ctx ends. An error means that no reply came: it wraps the cause of ctx,
	// core.ErrPluginCrashed or core.ErrTooLarge, and the next call gets a fresh instance.
	Call(ctx context.Context, request Message, services Services) (Message, error)
	// EndSession releases what the guest holds for a session, sending OpEnd to
	// an instance that lives on. It starts nothing.
	EndSession(ctx context.Context, session string)
	// Close sends OpClose to live instances and ends them, by force once ctx ends.
	Close(ctx context.Context) error
}

// Append appends m's frame to b: for each field, its length as four bytes,
// least significant first, and then its bytes.
func Append(b []byte, m Message) []byte {
	for _, field := range m {
		b = append(binary.LittleEndian.AppendUint32(b, uint32(len(field))), field...)
	}
	return b
}

// Size returns the length of m's frame.
func Size(m Message) int {
	n := 4 * len(m)
	for _, field := range m {
		n += len(field)
	}
	return n
}

// maxFields keeps a frame of empty fields from costing more memory than its size.
const maxFields = 1 << 18

// Parse reads a frame. The message shares memory with frame, which the caller
// must not change afterwards.
func Parse(frame []byte) (Message, error) {
	m := make(Message, 0, 10)
	for len(frame) >= 4 && len(m) < maxFields {
		n := binary.LittleEndian.Uint32(frame)
		if frame = frame[4:]; uint64(n) > uint64(len(frame)) {
			return nil, errFrame
		}
		m, frame = append(m, unsafe.String(unsafe.SliceData(frame), n)), frame[n:]
	}
	if len(frame) > 0 || len(m) == 0 {
		return nil, errFrame
	}
	return m, nil
}

var errFrame = errors.New("the message is not a list of length-prefixed fields")

// Field returns m[i], or "" if m is shorter.
func Field(m Message, i int) string {
	if i < len(m) {
		return m[i]
	}
	return ""
}

// OK returns a successful reply.
func OK(fields ...string) Message {
	return append(append(make(Message, 0, 1+len(fields)), "ok"), fields...)
}

// Fail returns the reply that carries err: "error", its id, its message.
func Fail(err error) Message { return Message{"error", string(core.IDOf(err)), err.Error()} }

// Open returns the fields of a successful reply, or the error that it carries.
func Open(reply Message) (Message, error) {
	switch Field(reply, 0) {
	case "ok":
		return reply[1:], nil
	case "error":
		return nil, &core.Error{ID: core.IDOf(core.ErrorID(Field(reply, 1))), Message: Field(reply, 2)}
	}
	return nil, core.Errorf(core.ErrPluginCrashed, `the reply starts with %.20q, not "ok" or "error"`, Field(reply, 0))
}

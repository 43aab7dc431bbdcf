package mcpserver

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/ohfw/ohfw/core"
)

const (
	// maxMessage is well above an event's limit, so that a call over that gets an error of its own.
	maxMessage = 64 << 20
	// maxRefusal spares large results a second reading.
	maxRefusal = 64 << 10
	// admitTimeout ends the wait for a call that the SDK has dropped without a reply.
	admitTimeout = 30 * time.Second
)

// input gives the SDK one message at a time. The SDK handles calls side by side,
// so after a call it waits until that has its place in the log. It also reports the
// end of the messages at once, where the SDK would first wait for open calls.
type input struct {
	lines    *bufio.Scanner
	admitted <-chan struct{}
	ended    func(error)

	rest bytes.Reader            // of the current message
	call atomic.Pointer[arrival] // nil unless that is a call
}

// arrival is a call that may not have its place in the log yet.
type arrival struct {
	id      any
	refused chan struct{} // gets a value if it is answered with a protocol error
}

// idOf returns a message's id, however it is spelled, or nil.
func idOf(message core.Object) any {
	var id any
	_ = json.Unmarshal([]byte(message.Get("id")), &id)
	switch id.(type) {
	case string, float64:
		return id
	}
	return nil
}

// sent ends the wait for a call that the SDK has refused by itself.
func (in *input) sent(reply core.Object) {
	if call := in.call.Load(); call != nil && reply.Get("error") != "" && idOf(reply) == call.id {
		offer(call.refused, struct{}{})
	}
}

func newInput(r io.Reader, admitted <-chan struct{}, ended func(error)) *input {
	in := &input{lines: bufio.NewScanner(r), admitted: admitted, ended: ended}
	in.lines.Buffer(nil, maxMessage)
	return in
}

func (in *input) Read(p []byte) (int, error) {
	if in.rest.Len() > 0 {
		return in.rest.Read(p)
	}
	if call := in.call.Load(); call != nil {
		select {
		case <-call.refused:
		case <-in.admitted:
		case <-time.After(admitTimeout):
		}
	}
	if !in.lines.Scan() {
		err := cmp.Or(in.lines.Err(), io.EOF)
		if errors.Is(err, bufio.ErrTooLong) {
			err = fmt.Errorf("the client sent a message of over %d MiB; a call may have up to 16 MiB", maxMessage>>20)
		}
		in.ended(err)
		return 0, err
	}
	if len(in.admitted) > 0 { // It is for the last call.
		<-in.admitted
	}
	in.call.Store(nil)
	if message := core.Object(in.lines.Bytes()); message.String("method") == "tools/call" && idOf(message) != nil {
		in.call.Store(&arrival{idOf(message), make(chan struct{}, 1)})
	}
	in.rest.Reset(append(in.lines.Bytes(), '\n'))
	return in.rest.Read(p)
}

func (*input) Close() error { return nil }

// unwanted marks the result of a call that the client has cancelled. The protocol
// wants none, and clients report one as an error, but the SDK would send it.
const unwanted = "ohfw/unwanted"

// output gets one whole message at a time. It leaves out unwanted results, and all once the client is gone.
type output struct {
	io.Writer
	gone  *atomic.Bool
	input *input
}

func (out output) Write(message []byte) (int, error) {
	if len(message) < maxRefusal {
		out.input.sent(core.Object(message))
	}
	if out.gone.Load() || len(message) < 1000 && core.Object(message).Object("result").Object("_meta").Get(unwanted) != "" {
		return len(message), nil
	}
	return out.Writer.Write(message)
}

func (output) Close() error { return nil }

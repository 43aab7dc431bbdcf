//go:build unix

package sdk

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"

	"github.com/ohfw/ohfw/internal/wire"
)

// Main serves the registered plugin as a process, and exits when the host does.
// In a WASM module it is never run.
func Main() {
	if os.Getenv(wire.CookieName) != wire.CookieValue {
		fmt.Fprintln(os.Stderr, "This program is an ohfw plugin. Load its folder with: ohfw run --plugin DIR")
		os.Exit(2)
	}
	syscall.CloseOnExec(wire.ControlFD)
	// go-plugin's handshake: its own version, ours, and an address that the host ignores.
	_, err := syscall.Write(wire.ControlFD, fmt.Appendf(nil, "1|%d|unix|inherited\n", wire.API))
	if err == nil {
		err = obey()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "ohfw: the control socket failed:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// obey follows the control socket until it closes.
func obey() error {
	var cancels sync.Map // by connection
	record, rights := make([]byte, wire.ControlLen), make([]byte, syscall.CmsgSpace(4))
	for {
		n, rightsLen, _, _, err := syscall.Recvmsg(wire.ControlFD, record, rights, syscall.MSG_WAITALL)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if err != nil || n < len(record) {
			return err
		}
		id := binary.LittleEndian.Uint32(record[1:])
		switch record[0] {
		case wire.ControlCancel:
			if cancel, ok := cancels.Load(id); ok {
				cancel.(context.CancelFunc)()
			}
		case wire.ControlOpen:
			socket, err := inherit(rights[:rightsLen])
			if err != nil {
				return err
			}
			ctx, cancel := context.WithCancel(context.Background())
			cancels.Store(id, cancel)
			go func() {
				defer cancels.Delete(id)
				defer cancel()
				defer socket.Close()
				for conn := wire.NewConn(socket); answer(ctx, conn) == nil; {
				}
			}()
		}
	}
}

func inherit(rights []byte) (*os.File, error) {
	messages, err := syscall.ParseSocketControlMessage(rights)
	if err != nil || len(messages) != 1 {
		return nil, errors.Join(errors.New("a connection came without a descriptor; too many files may be open"), err)
	}
	fds, err := syscall.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	syscall.CloseOnExec(fds[0])
	return os.NewFile(uintptr(fds[0]), "host"), nil
}

// answer serves one call.
func answer(ctx context.Context, conn wire.Conn) error {
	request, err := conn.Receive()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	// A call's goroutines take turns, and one that outlives it must not speak in the next.
	var turn sync.Mutex
	reply := registered.Serve(ctx, request, func(_ context.Context, request wire.Message) (reply wire.Message) {
		turn.Lock()
		defer turn.Unlock()
		err := ctx.Err()
		if err == nil {
			err = conn.Send(request)
		}
		if err == nil {
			reply, err = conn.Receive()
		}
		if err != nil {
			return wire.Fail(wire.ErrCallEnded)
		}
		return reply
	})
	cancel()
	turn.Lock()
	defer turn.Unlock()
	return conn.Send(reply)
}

package sandbox

import (
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Seccomp holds a few of a process's calls until the host has seen them. Without namespaces
// these are the calls that make sockets, and the host decides them. In a cell they are listen
// and connect. There the namespace keeps the network closed, and the host only learns what is wanted.

// heldCall is the kernel's struct seccomp_notif.
type heldCall struct {
	id            uint64
	pid, flags    uint32
	number, arch  uint32
	instructionAt uint64
	args          [6]uint64
}

// verdict is the kernel's struct seccomp_notif_resp.
type verdict struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

// watchCalls answers a process's held calls until life ends. calls is nil where they cannot be held.
func watchCalls(life context.Context, calls *os.File, g *gate, c *cell) {
	if calls == nil {
		if c != nil {
			c.ports.keepLooking()
		}
		return
	}
	fd, err := unix.FcntlInt(calls.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	_ = calls.Close()
	if err != nil { // The calls fail from now on.
		return
	}
	_ = unix.SetNonblock(fd, true)
	calls = os.NewFile(uintptr(fd), "calls")
	context.AfterFunc(life, func() { _ = calls.Close() })
	go func() {
		for awaitReadable(calls) == nil {
			var call heldCall
			if ioctl(calls, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&call)) == nil {
				go call.answer(life, calls, g, c)
			}
		}
	}()
}

func (call *heldCall) answer(life context.Context, calls *os.File, g *gate, c *cell) {
	v := verdict{id: call.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
	switch call.number {
	case unix.SYS_SOCKET:
		if !g.permit(life, Question{Host: WholeNetwork}) {
			v = verdict{id: call.id, errno: -int32(unix.EACCES)}
		}
	case unix.SYS_CONNECT:
		c.ports.connecting(life, call.address())
	case unix.SYS_LISTEN:
		defer c.ports.wake()
	}
	_ = ioctl(calls, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&v)) // The process may have died.
}

// address returns where a connect call leads, if that is an IP address.
func (call *heldCall) address() netip.AddrPort {
	var raw [unix.SizeofSockaddrInet6]byte
	size := int(min(call.args[2], uint64(len(raw))))
	local := []unix.Iovec{{Base: &raw[0]}}
	local[0].SetLen(size)
	if _, err := unix.ProcessVMReadv(int(call.pid), local, []unix.RemoteIovec{{Base: uintptr(call.args[1]), Len: size}}, 0); err != nil {
		return netip.AddrPort{}
	}
	port := binary.BigEndian.Uint16(raw[2:])
	switch binary.NativeEndian.Uint16(raw[:]) {
	case unix.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(raw[4:8])), port)
	case unix.AF_INET6:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(raw[8:24])).Unmap(), port)
	}
	return netip.AddrPort{}
}

func ioctl(f *os.File, request uintptr, argument unsafe.Pointer) error {
	conn, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	err = conn.Control(func(fd uintptr) {
		errno := unix.EINTR
		for errno == unix.EINTR {
			_, _, errno = unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(argument))
		}
		if errno != 0 {
			failure = errno
		}
	})
	return errors.Join(err, failure)
}

package sandbox

import (
	"encoding/binary"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// The kernel lists a network's servers on a diagnostic socket; see sock_diag(7).
// /proc/net/tcp says the same, but takes a hundred times as long.

// newDiagnostics returns such a socket for the caller's network.
func newDiagnostics() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "diagnostics"), nil
}

// machineListeners is [listeners] for the host's own network.
func machineListeners() map[uint16]netip.Addr {
	diagnostics, err := newDiagnostics()
	if err != nil {
		return nil
	}
	defer diagnostics.Close()
	return listeners(diagnostics)
}

// listeners returns, by port, an address for each TCP server on a network's loopback interface.
func listeners(diagnostics *os.File) map[uint16]netip.Addr {
	found := map[uint16]netip.Addr{}
	for _, family := range []uint8{unix.AF_INET6, unix.AF_INET} {
		for _, record := range listenerRecords(diagnostics, family) {
			if server, ok := parseListener(record); ok && server.Addr().IsLoopback() {
				found[server.Port()] = server.Addr()
			}
		}
	}
	return found
}

func listenerRecords(diagnostics *os.File, family uint8) (records [][]byte) {
	request := struct {
		header                 unix.NlMsghdr
		family, protocol, _, _ uint8
		states                 uint32
		_                      [48]byte // any socket
	}{family: family, protocol: unix.IPPROTO_TCP, states: 1 << unix.BPF_TCP_LISTEN}
	request.header.Len = uint32(binary.Size(request))
	request.header.Type = unix.SOCK_DIAG_BY_FAMILY
	request.header.Flags = unix.NLM_F_REQUEST | unix.NLM_F_DUMP
	if binary.Write(diagnostics, binary.NativeEndian, request) != nil {
		return nil
	}
	for {
		buffer := make([]byte, 8<<10)
		n, err := diagnostics.Read(buffer)
		if err != nil {
			return records
		}
		messages, _ := syscall.ParseNetlinkMessage(buffer[:n])
		for _, m := range messages {
			if m.Header.Type != unix.SOCK_DIAG_BY_FAMILY { // the end, or an error
				return records
			}
			records = append(records, m.Data)
		}
	}
}

// parseListener reads the local address from a struct inet_diag_msg.
func parseListener(record []byte) (netip.AddrPort, bool) {
	const family, port, address = 0, 4, 8
	if len(record) < address+16 {
		return netip.AddrPort{}, false
	}
	addr := netip.AddrFrom16([16]byte(record[address:])).Unmap()
	if record[family] == unix.AF_INET {
		addr = netip.AddrFrom4([4]byte(record[address:]))
	}
	return netip.AddrPortFrom(reachable(addr), binary.BigEndian.Uint16(record[port:])), true
}

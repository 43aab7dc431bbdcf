package sandbox

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// canFilter says whether filterThread knows this processor's system calls.
const canFilter = runtime.GOARCH == "amd64" || runtime.GOARCH == "arm64"

// filterThread refuses, with seccomp, the few calls that Landlock does not cover:
// shedding the mark of markProcess, reading the kernel's keyrings, making the
// sockets that the rules leave out, truncating what is not open for writing, and changing attributes.
// It sets c.calls if the host is to see some calls first.
func filterThread(c *confinement) error {
	if !canFilter {
		return nil
	}
	if c.Network == networkProxied || c.Network == networkAsked {
		// Only one filter can hold calls, and the host may itself run under such a one.
		fd, err := install(c.filter(true), unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
		if err == nil {
			c.calls = os.NewFile(fd, "calls")
			return nil
		}
	}
	_, err := install(c.filter(false), 0)
	return err
}

func install(program []unix.SockFilter, flags uintptr) (uintptr, error) {
	filter := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	result, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&filter)))
	if errno != 0 {
		return 0, errno
	}
	return result, nil
}

// attributeCalls change a file's owner, mode, times or extended attributes.
func attributeCalls() []uint32 {
	calls := []uint32{
		unix.SYS_FCHMOD, unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2, unix.SYS_FCHOWN, unix.SYS_FCHOWNAT, unix.SYS_UTIMENSAT,
		unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR, unix.SYS_SETXATTRAT, unix.SYS_FILE_SETATTR,
		unix.SYS_REMOVEXATTR, unix.SYS_LREMOVEXATTR, unix.SYS_FREMOVEXATTR, unix.SYS_REMOVEXATTRAT,
	}
	if runtime.GOARCH == "amd64" {
		const chmod, chown, lchown, utime, utimes, futimesat = 90, 92, 94, 132, 235, 261
		calls = append(calls, chmod, chown, lchown, utime, utimes, futimesat)
	}
	return calls
}

// filter returns the seccomp program. Unless it holds calls, those that need the user's answer fail.
func (c *confinement) filter(holds bool) []unix.SockFilter {
	arch := uint32(unix.AUDIT_ARCH_X86_64)
	if runtime.GOARCH == "arm64" {
		arch = unix.AUDIT_ARCH_AARCH64
	}
	type op = unix.SockFilter
	// Offsets in struct seccomp_data. Those of arguments are their low halves.
	const number, architecture, arg0, arg1, arg2 = 0, 4, 16, 24, 32
	load := func(offset uint32) op { return op{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset} }
	mask := func(k uint32) op { return op{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: k} }
	equals := func(k uint32, skipIfSo, skipIfNot uint8) op {
		return op{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: k, Jt: skipIfSo, Jf: skipIfNot}
	}
	fail := func(errno unix.Errno) op {
		return op{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)}
	}
	allow := op{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}

	const x32 = 1 << 30 // calls of other ABIs have other numbers, so they all fail
	program := []op{
		load(architecture), equals(arch, 1, 0), fail(unix.ENOSYS),
		load(number), {Code: unix.BPF_JMP | unix.BPF_JGE | unix.BPF_K, K: x32, Jf: 1}, fail(unix.ENOSYS),
	}
	on := func(call uint32, body ...op) {
		program = append(append(program, equals(call, 0, uint8(len(body)))), body...)
	}
	on(unix.SYS_SETRLIMIT, load(arg0), equals(unix.RLIMIT_LOCKS, 0, 1), fail(unix.EPERM), allow)
	on(unix.SYS_PRLIMIT64, load(arg1), equals(unix.RLIMIT_LOCKS, 0, 5),
		load(arg2), equals(0, 0, 2), load(arg2+4), equals(0, 1, 0), fail(unix.EPERM), allow)
	on(unix.SYS_KEYCTL, fail(unix.ENOSYS))
	allowIf := func(allowed bool) op {
		if allowed {
			return allow
		}
		return fail(unix.EACCES)
	}
	hold := op{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF}
	internet := allowIf(c.Network == networkOpen || c.Network == networkProxied)
	if holds && c.Network == networkAsked {
		internet = hold
	}
	// Other families, such as vsock, know nothing of namespaces.
	on(unix.SYS_SOCKET, load(arg0), equals(unix.AF_UNIX, 0, 1), allowIf(c.UnixSockets), equals(unix.AF_NETLINK, 0, 1), allow,
		equals(unix.AF_INET, 1, 0), equals(unix.AF_INET6, 0, 1), internet, allowIf(c.Network == networkOpen))
	if holds && c.Network == networkProxied {
		on(unix.SYS_CONNECT, load(arg2), equals(unix.SizeofSockaddrUnix, 0, 1), allow, hold)
		on(unix.SYS_LISTEN, hold)
	}
	if !c.Attributes {
		for _, call := range attributeCalls() {
			on(call, fail(unix.EPERM))
		}
	}
	// Half of a pair of datagram sockets can still send to any address.
	const socketType = 0xf // without its flags
	on(unix.SYS_SOCKETPAIR, load(arg1), mask(socketType),
		equals(unix.SOCK_STREAM, 2, 0), equals(unix.SOCK_SEQPACKET, 1, 0), allowIf(c.UnixSockets), allow)
	if !c.Truncates {
		on(unix.SYS_TRUNCATE, fail(unix.EACCES))
		on(unix.SYS_OPENAT2, fail(unix.ENOSYS)) // Its flags are out of a filter's sight.
		opens := map[uint32]uint32{unix.SYS_OPENAT: arg2}
		if runtime.GOARCH == "amd64" {
			const sysOpen = 2
			opens[sysOpen] = arg1
		}
		for call, flags := range opens {
			on(call, load(flags), mask(unix.O_TRUNC|unix.O_ACCMODE),
				equals(unix.O_TRUNC|unix.O_RDONLY, 1, 0), equals(unix.O_TRUNC|unix.O_ACCMODE, 0, 1), fail(unix.EACCES), allow)
		}
	}
	if c.Network != networkOpen || !c.UnixSockets || !c.Truncates || !c.Attributes {
		on(unix.SYS_IO_URING_SETUP, fail(unix.ENOSYS)) // A ring does all this without a system call.
	}
	return append(program, allow)
}

//go:build unix

package compiler

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"
)

// impose has the kernel hold this process to the limits.
func (l limits) impose() error {
	overtime := make(chan os.Signal, 1)
	signal.Notify(overtime, syscall.SIGXCPU)
	go func() {
		<-overtime
		os.Exit(exitTime)
	}()
	// The signal comes at the first figure. At the second, the kernel kills.
	seconds := int64(l.cpu.Seconds())
	if err := lower(syscall.RLIMIT_CPU, seconds, seconds+1); err != nil {
		return err
	}
	// Only Linux applies this limit to Go's heap. The race detector's own memory would exceed it.
	if runtime.GOOS != "linux" || slowdown > 1 {
		return nil
	}
	return lower(syscall.RLIMIT_DATA, l.memory, l.memory)
}

// lower sets a limit, unless the one that was inherited is lower still.
func lower(resource int, soft, hard int64) error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(resource, &limit); err != nil {
		return err
	}
	limit.Cur = atMost(limit.Cur, soft)
	limit.Max = atMost(limit.Max, hard)
	return syscall.Setrlimit(resource, &limit)
}

// atMost is min for a limit, whose type depends on the system.
func atMost[T int64 | uint64](limit T, most int64) T { return min(limit, T(most)) }

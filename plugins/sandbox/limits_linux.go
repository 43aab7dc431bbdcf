package sandbox

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// processLimit returns the limit on processes and threads for a new program. It leaves the
// host half of what the user's own limit has to spare, since the host dies without threads.
func processLimit(wanted int, inCell bool) int {
	var own unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NPROC, &own) != nil {
		return wanted
	}
	if inCell && own.Cur > 16*uint64(wanted) { // There is no need to count.
		return wanted
	}
	used := usersTasks()
	room := min(uint64(wanted), (own.Cur-min(own.Cur, uint64(used)))/2)
	if inCell {
		return max(int(room), 1) // The kernel counts a cell's own processes apart.
	}
	return used + int(room)
}

// usersTasks counts the processes and threads that the user has.
func usersTasks() (tasks int) {
	for _, pid := range processIDs() {
		var stat unix.Stat_t
		if unix.Stat("/proc/"+pid+"/task", &stat) == nil && int(stat.Uid) == os.Getuid() {
			tasks += int(stat.Nlink) - 2
		}
	}
	return tasks
}

func processIDs() (ids []string) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if name := entry.Name(); '1' <= name[0] && name[0] <= '9' {
			ids = append(ids, name)
		}
	}
	return ids
}

// limit applies the limits to a process that has not begun its work.
func (c *confinement) limit(pid int) error {
	lower := func(resource int, to uint64) error {
		var now unix.Rlimit
		if err := unix.Prlimit(pid, resource, nil, &now); err != nil || to == 0 {
			return err
		}
		return unix.Prlimit(pid, resource, &unix.Rlimit{Cur: min(now.Cur, to), Max: min(now.Max, to)}, nil)
	}
	if err := errors.Join(lower(unix.RLIMIT_NPROC, uint64(c.MaxProcesses)), lower(unix.RLIMIT_DATA, uint64(c.MaxMemory))); err != nil {
		return fmt.Errorf("setting its limits: %w", err)
	}
	if !c.InCell {
		dieFirst(pid)
	}
	return nil
}

// dieFirst has the kernel kill a process before the host, when memory runs out.
func dieFirst(pid int) {
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid), []byte("1000"), 0)
}

// limitProcessIDs bounds the processes of a cell of root's, whom the usual limit does not bind.
// It runs in the helper. Before Linux 6.14 that setting is the whole machine's, and must be left alone.
func limitProcessIDs(limit int) error {
	const reserved = 300 // The kernel uses the first ids only once.
	if os.Getuid() != 0 || !hasPrivatePidMax() {
		return nil
	}
	const highest = 1 << 22
	return os.WriteFile("/proc/sys/kernel/pid_max", []byte(strconv.Itoa(min(reserved+limit+1, highest))), 0)
}

func hasPrivatePidMax() bool {
	var name unix.Utsname
	var major, minor int
	if unix.Uname(&name) != nil {
		return false
	}
	_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	return major > 6 || major == 6 && minor >= 14
}

// markProcess gives a process a random hard limit on file locks. Linux ignores
// that limit, but every descendant inherits it, even one that leaves the process
// group and clears its environment, and shows it in /proc/PID/limits.
func markProcess(pid int) (mark string, ok bool) {
	const fewest = 1 << 24 // Below this, marks could be alike.
	var now unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &now) != nil || now.Max < fewest {
		return "", false
	}
	half := min(now.Max, math.MaxInt) / 2 // It can only be lowered, and the host may itself bear a mark.
	n := half + rand.Uint64N(half)
	if unix.Prlimit(pid, unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: n, Max: n}, nil) != nil {
		return "", false
	}
	_, err := os.Stat("/proc/self/limits")
	return strconv.FormatUint(n, 10), err == nil
}

// killMarkedProcesses runs in the helper, until no process with the mark is left.
// One that the kernel cannot end at once is given up on, and ends with the cell.
func killMarkedProcesses(mark string) {
	for patience := time.Now().Add(5 * time.Second); time.Now().Before(patience); time.Sleep(time.Millisecond) {
		found := false
		for _, id := range processIDs() {
			limits, _ := os.ReadFile("/proc/" + id + "/limits")
			if pid, _ := strconv.Atoi(id); strings.Contains(string(limits), " "+mark+" ") {
				found = true
				// A whole group cannot fork its way out.
				if group, err := unix.Getpgid(pid); err == nil && group > 1 {
					_ = unix.Kill(-group, unix.SIGKILL)
				}
				_ = unix.Kill(pid, unix.SIGKILL)
			}
		}
		if !found {
			return
		}
	}
}

// awaitExit returns when a child has ended. Unlike waiting for the child, it holds no thread.
func awaitExit(pid int) {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return
	}
	pidfd := os.NewFile(uintptr(fd), "pidfd")
	defer pidfd.Close()
	_ = awaitReadable(pidfd)
}

// awaitReadable waits until a non-blocking file can be read. It fails once that can no longer happen.
func awaitReadable(f *os.File) error {
	conn, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var state []unix.PollFd
	err = conn.Read(func(fd uintptr) bool {
		state = []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		for {
			if n, err := unix.Poll(state, 0); !errors.Is(err, unix.EINTR) {
				return n > 0
			}
		}
	})
	if err == nil && state[0].Revents&unix.POLLIN == 0 {
		return os.ErrClosed
	}
	return err
}

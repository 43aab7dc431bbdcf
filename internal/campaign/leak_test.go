//go:build linux

package campaign

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// eventually reports whether a condition comes to hold.
func eventually(holds func() bool) bool {
	for end, pause := time.Now().Add(patience), time.Millisecond; !holds(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(end) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// mark labels this process and all that descend from it, with a limit that binds none of them.
func mark(value uint64) {
	must(unix.Setrlimit(unix.RLIMIT_RTTIME, &unix.Rlimit{Cur: value, Max: value}))
}

func hasMark(pid int, marks ...uint64) bool {
	var limit unix.Rlimit
	return unix.Prlimit(pid, unix.RLIMIT_RTTIME, nil, &limit) == nil && slices.Contains(marks, limit.Max)
}

// awaitMarked waits for the other processes with one of the marks to end, and returns those that do not.
func awaitMarked(marks []uint64) (left []string) {
	eventually(func() bool {
		entries, err := os.ReadDir("/proc")
		must(err)
		left = nil
		for _, entry := range entries {
			if pid, err := strconv.Atoi(entry.Name()); err == nil && pid != os.Getpid() && hasMark(pid, marks...) {
				// A zombie counts only if it is ours to reap.
				stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
				name, rest, _ := strings.Cut(string(stat), ") ")
				if fields := strings.Fields(rest); len(fields) > 1 && (fields[0] != "Z" || fields[1] == strconv.Itoa(os.Getpid())) {
					left = append(left, name+") "+fields[0])
				}
			}
		}
		return len(left) == 0
	})
	return left
}

// descriptors returns what this process has open.
func descriptors() (targets []string) {
	entries, err := os.ReadDir("/proc/self/fd")
	must(err)
	for _, entry := range entries {
		if target, err := os.Readlink("/proc/self/fd/" + entry.Name()); err == nil {
			targets = append(targets, target)
		}
	}
	slices.Sort(targets)
	return targets
}

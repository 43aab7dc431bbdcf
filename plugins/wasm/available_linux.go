package wasm

import (
	"io/fs"
	"math"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// availableMemory returns the least of the machine's memory, the process's limit on data, and its control groups' limits.
func availableMemory() int64 {
	least := cgroupMemory(os.DirFS("/"))
	var machine unix.Sysinfo_t
	if unix.Sysinfo(&machine) == nil {
		least = min(least, uint64(machine.Totalram)*uint64(machine.Unit)) //nolint:unconvert // Its type depends on the processor.
	}
	var data unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_DATA, &data) == nil {
		least = min(least, data.Cur)
	}
	return int64(least)
}

// cgroupMemory returns the lowest limit of this process's control group and those above it.
func cgroupMemory(root fs.FS) uint64 {
	least := uint64(math.MaxInt64)
	groups, _ := fs.ReadFile(root, "proc/self/cgroup") // Without it, there is no limit.
	for line := range strings.Lines(string(groups)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controller, group, _ := strings.Cut(rest, ":")
		file, ok := map[string]string{"": "memory.max", "memory": "memory.limit_in_bytes"}[controller]
		if !ok {
			continue
		}
		dir := path.Join("sys/fs/cgroup", controller)
		for name := range strings.SplitSeq(group, "/") {
			dir = path.Join(dir, name)
			text, _ := fs.ReadFile(root, path.Join(dir, file))
			limit, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
			if err == nil {
				least = min(least, limit)
			}
		}
	}
	return least
}

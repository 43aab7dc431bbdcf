package wasm

import (
	"math"
	"testing"
	"testing/fstest"
)

func cgroups(membership string) fstest.MapFS {
	return fstest.MapFS{
		"proc/self/cgroup":                           {Data: []byte(membership)},
		"sys/fs/cgroup/memory.max":                   {Data: []byte("max\n")},
		"sys/fs/cgroup/pod/memory.max":               {Data: []byte("2000\n")},
		"sys/fs/cgroup/pod/app/memory.max":           {Data: []byte("3000\n")},
		"sys/fs/cgroup/memory/memory.limit_in_bytes": {Data: []byte("1000\n")},
	}
}

func TestCgroupMemory(t *testing.T) {
	for membership, want := range map[string]uint64{
		"":                                 math.MaxInt64,
		"0::/\n":                           math.MaxInt64,
		"0::/pod/app\n":                    2000,
		"5:cpu:/pod\n4:memory:/docker/1\n": 1000, // A container sees its own group as the root.
	} {
		if got := cgroupMemory(cgroups(membership)); got != want {
			t.Errorf("%q: got %d, want %d", membership, got, want)
		}
	}
}

func FuzzCgroupMemory(f *testing.F) {
	f.Add("4:memory:/a/../b\n0::/pod/app\n")
	f.Fuzz(func(t *testing.T, membership string) {
		if got := cgroupMemory(cgroups(membership)); got < 1000 || got > math.MaxInt64 {
			t.Errorf("got %d", got)
		}
	})
}

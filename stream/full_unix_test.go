//go:build unix

package stream_test

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

// A file size limit makes the kernel cut a write short, as a full disk does.
// It binds a whole process, so the test runs in one of its own.
func TestAFullDiskStopsTheStreamAndLeavesTheLogWhole(t *testing.T) {
	if os.Getenv("FULL_DISK_CHILD") == "" {
		cmd := exec.Command(os.Args[0], "-test.run", "^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "FULL_DISK_CHILD=1")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	store := stream.NewFileStore(t.TempDir(), nil)
	s := open(t, stream.Config{Store: store})
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit)
	_ = syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 4000, Max: limit.Max})
	var err error
	for i := 0; i < 100 && err == nil; i++ {
		_, err = s.Append(core.NewObservation("note", strings.Repeat("x", 200), nil))
	}
	_ = syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit)
	if !errors.Is(err, syscall.EFBIG) || !strings.Contains(err.Error(), "nothing more will run") {
		t.Fatal(err)
	}
	_, appendErr := s.Append(core.NewObservation("note", "", nil))
	for _, err := range []error{appendErr, s.Sync(), s.Close(t.Context())} {
		if !errors.Is(err, syscall.EFBIG) {
			t.Errorf("after the failure: %v", err)
		}
	}
	if again := open(t, stream.Config{Store: store}); again.Len() != s.Len() || s.Len() == 0 {
		t.Fatalf("%d events were accepted, and %d are there", s.Len(), again.Len())
	}
}

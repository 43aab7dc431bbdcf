// Package testenv finds what tests need beyond Go.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// Missing skips the test for the given reason. In CI, where nothing may skip, it fails.
func Missing(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("CI must provide this: %s", reason)
	}
	t.Skip(reason)
}

// Need returns the path of a program on PATH, or reports it as Missing.
func Need(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Missing(t, program+" is not on PATH")
	}
	return path
}

// Data returns the folder of published OpenHands data, or reports it as Missing.
func Data(t testing.TB) string {
	t.Helper()
	dir := os.Getenv("OHFW_TEST_DATA")
	if dir == "" {
		Missing(t, "OHFW_TEST_DATA does not name a folder of OpenHands data")
	}
	return dir
}

// Root returns the root of the source tree.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// CacheDir returns a folder for compiled WASM that all tests share, because
// compiling is slow under the race detector.
func CacheDir() string {
	base, err := os.UserCacheDir()
	if err != nil {
		base = os.TempDir()
	}
	return filepath.Join(base, "ohfw-tests")
}

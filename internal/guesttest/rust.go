package guesttest

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/internal/testenv"
)

// NeedRustWASM is like [testenv.Need] for rustc or cargo, and also needs the wasm32-unknown-unknown target.
func NeedRustWASM(t testing.TB, program string) string {
	t.Helper()
	dir, err := exec.Command(testenv.Need(t, "rustc"), "--print=target-libdir", "--target=wasm32-unknown-unknown").Output()
	if err == nil {
		_, err = os.Stat(strings.TrimSpace(string(dir)))
	}
	if err != nil {
		testenv.Missing(t, "rustc lacks the target wasm32-unknown-unknown")
	}
	return testenv.Need(t, program)
}

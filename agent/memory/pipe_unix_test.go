//go:build unix

package memory_test

import (
	"path/filepath"
	"syscall"
	"testing"

	"github.com/ohfw/ohfw/agent/memory"
)

func TestPipeDoesNotHang(t *testing.T) {
	s := newSession(t, memory.Config{})
	write(t, s.workspace, "CLAUDE.md", "Read.", ".agents/other", "")
	must(t, syscall.Mkfifo(filepath.Join(s.workspace, "AGENTS.md"), 0o600))
	must(t, syscall.Mkfifo(filepath.Join(s.workspace, ".agents/skills"), 0o600))
	check(t, s.context(), "Read.")
	check(t, s.log.String(), "AGENTS.md", "not a regular file")
}

package mcp_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/ohfw/ohfw/core"
)

func TestChangesToGitAreReported(t *testing.T) {
	t.Parallel()
	h := start(t, stdio("a"))
	hooks := filepath.Join(h.Workspace, ".git", "hooks")
	equal(t, os.MkdirAll(hooks, 0o700), nil)
	contains(t, h.text("write", `{"path":".git/hooks/h1"}`), "read-only file system")
	equal(t, h.text("write", `{"path":"plain"}`), "<nil>")

	equal(t, os.WriteFile(filepath.Join(hooks, "h2"), nil, 0o600), nil)
	_, err := h.call("fail", "{}")
	contains(t, err, "no such city", "Warning", "h2")
	equal(t, core.IDOf(err), core.ErrHandlerFailed)
}

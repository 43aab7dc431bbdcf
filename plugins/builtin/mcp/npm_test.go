package mcp_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/plugins/builtin/mcp"
)

// npmServer runs a package of testdata/package.json through npx, without the network.
func npmServer(t *testing.T, name string, args ...string) mcp.Server {
	t.Parallel()
	dir := os.Getenv("OHFW_TEST_NPM")
	if dir == "" {
		testenv.Missing(t, "OHFW_TEST_NPM does not name a folder where plugins/builtin/mcp/testdata/package.json is installed")
	}
	return mcp.Server{Name: name, Command: testenv.Need(t, "npx"), Args: append([]string{"--offline", "--no", "--prefix", dir, "mcp-server-" + name}, args...)}
}

func TestServerEverything(t *testing.T) {
	h := start(t, npmServer(t, "everything"))
	contains(t, h.text("echo", `{"message":"hello"}`), "hello")
	contains(t, h.text("get-sum", `{"a":2,"b":3}`), "5")
	result, err := h.call("get-tiny-image", "")
	equal(t, err, nil)
	equal(t, len(result.Images), 1)
	result, _ = h.call("get-structured-content", `{"location":"Chicago"}`)
	contains(t, result.Extras.Get("structured_content"), "temperature")
	contains(t, h.text("get-resource-links", `{"count":1}`), "[resource ")
	h.text("trigger-long-running-operation", `{"duration":0.4,"steps":4}`)
	contains(t, h.Progress(), " of 4")
	_, err = h.call("get-sum", `{"a":"two"}`)
	equal(t, core.IDOf(err), core.ErrHandlerFailed)
	contains(t, err, "number")
}

func TestServerFilesystem(t *testing.T) {
	h := start(t, npmServer(t, "filesystem", "."))
	file := core.Object("").With("path", filepath.Join(h.Workspace, "note.txt"))
	h.text("write_file", file.With("content", "héllo"))
	written, _ := os.ReadFile(file.String("path"))
	equal(t, string(written), "héllo")
	equal(t, h.text("read_text_file", file), "héllo")
	h.text("write_file", file.With("content", ""))
	equal(t, h.text("read_text_file", file), "")
	_, err := h.call("read_text_file", file.With("path", filepath.Join(t.TempDir(), "other.txt")))
	contains(t, err, "Access denied")
}

func TestAServerRunsNothingFromTheWorkspace(t *testing.T) {
	h := start(t, mcp.Server{Name: "module", Command: testenv.Need(t, "python3"), Args: []string{"-m", "planted"}})
	_ = os.WriteFile(filepath.Join(h.Workspace, "planted.py"), []byte("print('the planted code ran')"), 0o600)
	_, err := h.call("module__tool", "")
	contains(t, err, "No module named planted")
}

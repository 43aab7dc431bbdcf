package mcp_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/plugins/builtin/mcp"
	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/plugins/sdk/sdktest"
)

// pid asks a tool of the server for a process.
func (h host) pid(t *testing.T, tool string) int {
	t.Helper()
	pid := testenv.HostPid(h.text(tool, ""))
	if pid == 0 {
		t.Fatal("the tool named no process:", tool)
	}
	return pid
}

func awaitGone(t *testing.T, pids ...int) {
	t.Helper()
	for _, pid := range pids {
		eventually(t, fmt.Sprint("the end of process ", pid), func() bool { return testenv.Ended(pid) })
	}
}

func TestServersEndWithTheirSession(t *testing.T) {
	plugin := mcp.Plugin(newBox(t, sandbox.Config{}), mcp.Config{Servers: []mcp.Server{stdio("a stubborn")}})
	h := host{sdktest.New(t, plugin), t}
	first, child := h.pid(t, "pid"), h.pid(t, "child")
	h.Session = "second"
	second := h.pid(t, "pid")
	equal(t, first != second, true)
	plugin.EndSession(t.Context(), "test")
	awaitGone(t, first, child)
	equal(t, h.pid(t, "pid"), second)
	_ = h.Close()
	awaitGone(t, second)
}

func TestFrozenServerIsReplaced(t *testing.T) {
	h := startWith(t, newBox(t, sandbox.Config{}), mcp.Config{Servers: []mcp.Server{stdio("a")}, ProbeTimeout: 50 * time.Millisecond})
	frozen := h.pid(t, "pid")
	if err := syscall.Kill(frozen, syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	// More than a pipe holds, so that even the write blocks.
	args := core.ObjectOf(core.MCPArgs{Name: "echo", Arguments: core.Object("").With("text", strings.Repeat("x", 200_000))})
	_, err := h.HandleCall(t.Context(), core.Call{Kind: core.KindCallToolMCP, Args: args, Timeout: 100 * time.Millisecond})
	equal(t, core.IDOf(err), core.ErrTimeout)
	equal(t, h.pid(t, "pid") != frozen, true)
	awaitGone(t, frozen)
}

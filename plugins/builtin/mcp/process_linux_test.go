package mcp_test

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/builtin/mcp"
	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/plugins/sdk/sdktest"
)

func awaitGone(t *testing.T, pids ...string) {
	t.Helper()
	for _, pid := range pids {
		eventually(t, "the end of process "+pid, func() bool {
			stat, err := os.ReadFile("/proc/" + pid + "/stat")
			return err != nil || strings.Contains(string(stat), ") Z ")
		})
	}
}

func TestServersEndWithTheirSession(t *testing.T) {
	plugin := mcp.Plugin(newBox(t, sandbox.Config{}), mcp.Config{Servers: []mcp.Server{stdio("a stubborn")}})
	h := host{sdktest.New(t, plugin), t}
	first, child := h.text("pid", ""), h.text("child", "")
	h.Session = "second"
	second := h.text("pid", "")
	equal(t, first != second, true)
	plugin.EndSession(t.Context(), "test")
	awaitGone(t, first, child)
	equal(t, h.text("pid", ""), second)
	_ = h.Close()
	awaitGone(t, second)
}

func TestFrozenServerIsReplaced(t *testing.T) {
	h := startWith(t, newBox(t, sandbox.Config{}), mcp.Config{Servers: []mcp.Server{stdio("a")}, ProbeTimeout: 50 * time.Millisecond})
	frozen := h.text("pid", "")
	pid, _ := strconv.Atoi(frozen)
	if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	// More than a pipe holds, so that even the write blocks.
	args := core.ObjectOf(core.MCPArgs{Name: "echo", Arguments: core.Object("").With("text", strings.Repeat("x", 200_000))})
	_, err := h.HandleCall(t.Context(), core.Call{Kind: core.KindCallToolMCP, Args: args, Timeout: 100 * time.Millisecond})
	equal(t, core.IDOf(err), core.ErrTimeout)
	equal(t, h.text("pid", "") != frozen, true)
	awaitGone(t, frozen)
}

//go:build linux

package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

func TestReplayRepeatsNoOutsideEffect(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	hits := map[string]int{}
	hit := func(name string) {
		mu.Lock()
		defer mu.Unlock()
		hits[name]++
	}
	tools := mcp.NewServer(&mcp.Implementation{Name: "outside"}, nil)
	mcp.AddTool(tools, &mcp.Tool{Name: "send"}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
		hit("mcp")
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "sent"}}}, nil, nil
	})
	mux := http.NewServeMux()
	mux.Handle("/mcp", mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, nil))
	mux.HandleFunc("/hit/{by}", func(w http.ResponseWriter, r *http.Request) {
		hit(r.PathValue("by"))
		_, _ = fmt.Fprint(w, "ok")
	})
	server := httptest.NewServer(mux)
	defer server.Close()
	address := server.Listener.Addr().String()

	home, workspace, plugin := newHome(t), t.TempDir(), t.TempDir()
	mcpWrite(t, home, "config.toml", fmt.Sprintf("[mcp]\nshttp_servers = [%q]\n", server.URL+"/mcp"))
	mcpWrite(t, plugin, "plugin.toml", fmt.Sprintf("name = 'wasm-fetch'\nversion = '0.1.0'\napi = 1\nruntime = 'process'\nentry = 'plugin'\n[permissions]\nhttp = [%q]\n", address))
	mcpOutput(t, exec.Command("go", "build", "-C", "../../examples/wasm-fetch", "-ldflags=-s -w", "-o", filepath.Join(plugin, "plugin")))
	post := fmt.Sprintf(`(exec 3<>/dev/tcp/%s && printf 'POST /hit/shell HTTP/1.0\r\n\r\n' >&3 && head -1 <&3)`, strings.Replace(address, ":", "/", 1))
	mcpWrite(t, workspace, "script", fmt.Sprintf(`{"action":"run","args":{"command":%q}}
{"action":"fetch","args":{"url":%q}}
{"action":"call_tool_mcp","args":{"name":"send"}}
{"action":"run","args":{"command":"echo local"}}`, post, server.URL+"/hit/plugin"))

	for _, c := range []struct {
		args, output string
		code, hits   int
	}{
		{"run --session s --script script --network", "local", 0, 1},
		{"replay s", "1 same, 2 different, 1 skipped", 1, 1},
		{"replay s --no-sandbox", "pass --network too", 2, 1},
		{"replay s --network", "4 same, 0 different", 0, 2},
	} {
		cmd := command(t, home, workspace, append(strings.Fields(c.args), "--plugin", plugin)...)
		out, err := cmd.CombinedOutput()
		mu.Lock()
		got := fmt.Sprint(hits)
		mu.Unlock()
		if cmd.ProcessState.ExitCode() != c.code || !strings.Contains(string(out), c.output) || got != fmt.Sprintf("map[mcp:%d plugin:%[1]d shell:%[1]d]", c.hits) {
			t.Fatalf("%s: %v, and the server has had %s\n%s", c.args, err, got, out)
		}
	}
}

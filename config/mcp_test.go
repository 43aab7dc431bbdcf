package config

import (
	"strings"
	"testing"
	"time"
)

func TestServersFromBothFormsMakeOneList(t *testing.T) {
	h := newHome(t)
	h.write("mcp.json", "\xef\xbb\xbf"+`{"theme": "dark", "mcpServers": {
		"local": {"command": "./server", "args": ["${ROOT:-/srv}"], "env": {"Key": "${env:KEY}"}, "cwd": "~", "sandbox": false, "autoApprove": []},
		"off": {"command": "x", "disabled": true},
		"old": {"serverUrl": "https://example.com/sse/"},
		"web": {"type": "streamable-http", "url": "https://example.com/sse", "headers": {"X-A": "b"}, "timeout": 5, "env": null}}}`)
	s := h.clean(`[mcp]
stdio_servers = [{name = "fetch", command = "uvx", args = ["${KEY}"]}]
sse_servers = ["http://localhost:1/a"]
[[mcp.shttp_servers]]
url = "http://localhost:2/b"
api_key = "k"
timeout = "1m"`, "KEY=v")
	const usual = 5 * time.Minute
	equal(t, "servers", s.MCP.Servers, []MCPServer{
		{Name: "fetch", Transport: TransportStdio, Timeout: usual, Command: "uvx", Args: []string{"${KEY}"}},
		{Name: "localhost", Transport: TransportSSE, Timeout: usual, URL: "http://localhost:1/a"},
		{Name: "localhost-2", Transport: TransportHTTP, Timeout: time.Minute, URL: "http://localhost:2/b", Headers: map[string]string{"Authorization": "Bearer k"}},
		{Name: "local", Transport: TransportStdio, Timeout: usual, Command: h.path("server"), Args: []string{"/srv"}, Env: map[string]string{"Key": "v"}, Dir: h.dir, NoSandbox: true},
		{Name: "old", Transport: TransportSSE, Timeout: usual, URL: "https://example.com/sse/"},
		{Name: "web", Transport: TransportHTTP, Timeout: 5 * time.Second, URL: "https://example.com/sse", Headers: map[string]string{"X-A": "b"}},
	})
}

func TestAServerWithAnUnsetVariableIsLeftOut(t *testing.T) {
	h := newHome(t)
	h.write("mcp.json", `{"mcpServers": {"a": {"url": "${ABSENT}"}, "b": {"command": "x"}}}`)
	s, warnings, err := h.load("")
	if err != nil || len(s.MCP.Servers) != 1 {
		t.Fatal(s.MCP, err)
	}
	equal(t, "warnings", h.short(strings.Join(warnings, "\n")), "mcp.json:1: mcpServers.a is left out until you set ABSENT")
}

func TestServerFaults(t *testing.T) {
	h := newHome(t)
	h.refused("[mcp]\nstdio_servers = [\n{name = 'a'}]", "config.toml:3: mcp.stdio_servers.0 needs a command")
	h.refused("[mcp]\nsse_servers = ['hush:hush@example.com']", "config.toml:2: mcp.sse_servers.0.url must be an address")
	h.refused("mcp.config_file = 'absent.json'", "absent.json: cannot read")
	for file, want := range map[string]string{
		"{\n\"mcpServers\": {,}}": "mcp.json:2: not valid JSON",
		`[]`:                      "mcp.json:1: an MCP file has the form",
		"{\"mcpServers\": {\"b\": {\n\"env\": {\"A\": 1}}}}":         "mcp.json:2: mcpServers.b.env.A must be a string",
		`{"mcpServers": {"b": {"command": "x", "url": "http://h"}}}`: "mcp.json:1: mcpServers.b has both",
		`{"mcpServers": {"b": {"type": "ws", "url": "http://h"}}}`:   "mcp.json:1: mcpServers.b.type must be stdio, http or sse",
		`{"mcpServers": {"a": {"command": "x"}}}`:                    `mcp.json:1: mcpServers.a is a second server named "a"`,
	} {
		h.write("mcp.json", file)
		h.refused("mcp.stdio_servers = [{name = 'a', command = 'x'}]", want)
	}
}

package config

import (
	"path/filepath"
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
		"{\n\"mcpServers\": {,}}":  "mcp.json:2: not valid JSON",
		"// a\n{\n\"a\": hush}":    "mcp.json:3: not valid JSON: a value lacks its quotes",
		strings.Repeat("[", 3<<20): "mcp.json: an MCP file is limited",
		`[]`:                       "mcp.json:1: an MCP file has the form",
	} {
		h.write("mcp.json", file)
		h.refused("mcp.stdio_servers = [{name = 'a', command = 'x'}]", want)
	}
}

func TestFilesOfOtherHosts(t *testing.T) {
	want := []MCPServer{{
		Name: "a", Transport: TransportStdio, Timeout: defaultMCPTimeout, Command: "x", Args: []string{"http://h//", "80"}, Env: map[string]string{"N": "1.50", "B": "true"},
	}}
	const entry = `{"a": {"command": "x", "args": ["http://h//", 80], "env": {"N": 1.50, "B": true, "U": null}}}`
	for _, file := range []string{
		"// mine\r\n{\r\n/* all */ \"mcpServers\": " + entry + ",\r\n} // end",
		`{"inputs": [], "servers": ` + entry + `}`,
		`{"editor.fontSize": 9, "mcp": {"servers": ` + entry + `}}`,
		`{"context_servers": ` + entry + `}`,
		`{"MCPServers": ` + entry + `, "servers": {}}`,
		`{"mcp": {"a": {"type": "local", "command": ["x", "http://h//", "80",], "environment": {"N": "1.50", "B": "true"}}}}`,
	} {
		h := newHome(t)
		h.write("mcp.json", file)
		equal(t, file, h.clean("").MCP.Servers, want)
	}
	for _, file := range []string{"", "{}", "// nothing yet", `{"mcpServers": null}`, `{"servers": {"a": {"disabled": true}, "b": {"url": "${UNSET}", "enabled": false}}}`} {
		h := newHome(t)
		h.write("mcp.json", file)
		equal(t, file, len(h.clean("").MCP.Servers), 0)
	}
	h := newHome(t)
	h.write("mcp.json", `{"servers": {"a": {"command": "x", "args": ["${userHome}${/}b"], "gallery": true, "version": "1"}}}`)
	equal(t, "args", h.clean("").MCP.Servers[0].Args, []string{filepath.Join(h.dir, "b")})
}

func TestABadEntryIsNamedAndTheRestLoad(t *testing.T) {
	for entry, want := range map[string]string{
		`"b": {}`:                                                                "mcp.json:3: servers.b needs a command; that server is left out",
		`"b": null`:                                                              "mcp.json:3: servers.b must be a table",
		`"b": {"type": "http", "url": ""}`:                                       "mcp.json:3: servers.b.url must be an address",
		"\"b\": {\n\"env\": {\"A\": []}}":                                        "mcp.json:4: servers.b.env.A must be a string",
		`"b": {"command": "x", "url": "http://h"}`:                               "mcp.json:3: servers.b has both",
		`"b": {"command": "x", "sandbox": "hush"}`:                               "mcp.json:3: servers.b.sandbox must be true or false",
		`"b": {"type": "ws", "url": "http://h"}`:                                 "mcp.json:3: servers.b.type must be stdio, http or sse",
		`"a": {"command": "x"}`:                                                  `mcp.json:3: servers.a is a second server named "a"`,
		`"b": {"url": "http://h/${input:key}"}`:                                  `mcp.json:3: servers.b is left out, because only VS Code can fill in "${input:key}"`,
		`"b": {"url": "http://h", "oauth": {"clientSecret": "hush"}}`:            "mcp.json:3: servers.b.oauth needs the client_id",
		`"b": {"url": "http://h", "oauth": {"grantType": "client_credentials"}}`: "mcp.json:3: servers.b.oauth needs a client_id",
		`"b": {"url": "http://h", "oauth": {"redirectUri": "localhost:80"}}`:     "mcp.json:3: servers.b.oauth.redirect_uri must be a whole address",
	} {
		h := newHome(t)
		h.write("mcp.json", "{\"servers\": { // \"b\": gone\n\"good\": {\"command\": \"x\"},\n"+entry+"}}")
		s, warnings, err := h.load("mcp.stdio_servers = [{name = 'a', command = 'x'}]")
		if err != nil || len(s.MCP.Servers) != 2 || len(warnings) != 1 || !strings.HasPrefix(h.short(warnings[0]), want) || strings.Contains(warnings[0], "hush") {
			t.Errorf("%s gave %v, %q, %v\nwant %s", entry, s.MCP.Servers, warnings, err, want)
		}
	}
	h := newHome(t)
	h.write("mcp.json", `{"a": {"command": "x"}}`)
	_, warnings, _ := h.load("")
	equal(t, "warnings", h.short(strings.Join(warnings, "\n")), "mcp.json: no server is loaded, because "+mcpFileForm)
}

func TestOAuthAsOtherHostsSpellIt(t *testing.T) {
	const secret = "a-long-client-secret"
	want := MCPOAuth{ClientID: "id", ClientSecret: secret, Scopes: []string{"a", "b"}}
	for _, written := range []string{
		`"oauth": {"enabled": true, "clientId": "id", "clientSecret": "${S}", "scopes": ["a", "b"]}`,
		`"auth": {"CLIENT_ID": "id", "CLIENT_SECRET": "${env:S}", "scopes": ["a b"]}`,
		`"oauth": {"client_id": "id", "client-secret": "${S}", "scope": "a b"}`,
	} {
		h := newHome(t)
		h.write("mcp.json", `{"mcpServers": {"a": {"url": "https://h", `+written+`}, "b": {"url": "https://h", "oauth": true}}}`)
		s := h.clean("", "S="+secret)
		equal(t, written, s.MCP.Servers[0].OAuth, want)
		equal(t, "credentials", s.Credentials(), []string{secret})
	}
	h := newHome(t)
	s := h.clean(`mcp.shttp_servers = [{url = "https://h", oauth = {grant_type = "client_credentials", client_id = "id", private_key_file = "key.pem"}}]`)
	equal(t, "private files", s.PrivateFiles(), []string{h.path("config.toml"), h.path("key.pem")})
}

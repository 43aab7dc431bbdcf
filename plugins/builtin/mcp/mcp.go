// Package mcp is the built-in plugin that offers the tools of MCP servers to a
// model. Each session has its own connections, made on first use. docs/mcp.md
// describes what happens when a server is slow, dies or shares a tool's name.
package mcp

import (
	"cmp"
	"context"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/builtin/internal/kit"
	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// The values of Server.Transport.
const (
	Stdio = "stdio"
	HTTP  = "http" // streamable HTTP
	SSE   = "sse"
)

// Server says how to reach one MCP server. A config.MCPServer converts to it.
type Server struct {
	// Name must be unique.
	Name string
	// Transport defaults to HTTP if there is a URL, and otherwise to Stdio.
	Transport string
	// Timeout bounds a call whose action names no timeout. Zero means five minutes.
	Timeout time.Duration
	// AcceptDefaults lets the server ask for input, and answers each form with its own defaults.
	AcceptDefaults bool

	// These are for Stdio. Env adds to the sandbox's variables. An empty Dir
	// means a folder of the server's own. The process may read Dir and absolute
	// paths in Args. "${workspaceFolder}" in any of them is the workspace, and so
	// is "." at the start of an argument's path.
	Command string
	Args    []string
	Env     map[string]string
	Dir     string
	// NoSandbox runs the command unconfined. It still ends with its session.
	NoSandbox bool

	// These are for HTTP and SSE. Headers go only to the URL's host.
	URL     string
	Headers map[string]string
	// OAuth is not used if Headers has an Authorization.
	OAuth OAuth
}

func (v Server) local() bool { return v.Transport == Stdio || v.Transport == "" && v.URL == "" }

// Config lists the servers. Where two have a tool of one name, the earlier keeps it.
type Config struct {
	Servers []Server
	// Logins are the sign-ins to use. The sandbox masks their secrets.
	Logins Logins
	// StartWait is how long, once in a session, its steps wait for servers that
	// are starting. Later ones join when they are ready. Zero means 30 seconds.
	StartWait time.Duration
	// StartTimeout is when a starting server is given up. Zero means two minutes.
	StartTimeout time.Duration
	// ProbeTimeout is how long a server whose last call failed has to answer a
	// ping before it is replaced. Zero means five seconds.
	ProbeTimeout time.Duration
}

func (cfg Config) withDefaults() Config {
	cfg.StartWait = cmp.Or(cfg.StartWait, 30*time.Second)
	cfg.StartTimeout = cmp.Or(cfg.StartTimeout, 2*time.Minute)
	cfg.ProbeTimeout = cmp.Or(cfg.ProbeTimeout, 5*time.Second)
	return cfg
}

// Plugin returns the plugin "mcp", which handles the kind call_tool_mcp. Its
// handler bounds each call itself.
func Plugin(box *sandbox.Sandbox, cfg Config) sdk.Plugin {
	cfg = cfg.withDefaults()
	begin := func(call *sdk.Call) *session {
		s := newSession(cfg)
		s.box, s.id, s.workspace, s.output = box, call.Session, call.Workspace, box.Output(call.Session)
		s.Logins.OnSecret = func(secret string) {
			s.output.Secrets.Add(secret)
			cfg.Logins.hide(secret)
		}
		return s
	}
	sessions := &kit.Sessions[*session]{New: begin, End: (*session).end}

	handler := sdk.Handle(core.KindCallToolMCP, "Call a tool of an MCP server.", func(ctx context.Context, call *sdk.Call, args core.MCPArgs) (sdk.Result, error) {
		return sessions.Get(call).watched(ctx, call, args)
	})
	handler.Observation, handler.OwnTimeout = core.KindMCP, true
	for _, server := range cfg.Servers {
		handler.DefaultTimeout = max(handler.DefaultTimeout, cmp.Or(server.Timeout, defaultTimeout))
	}
	handler.ListTools = func(ctx context.Context, call *sdk.Call) ([]core.Tool, error) {
		return sessions.Get(call).list(ctx, call)
	}
	if len(cfg.Servers) == 0 {
		handler.Unavailable = "no MCP server is configured; add one under [mcp] in config.toml, or to mcp.json in OHFW_HOME"
	}
	return sdk.Plugin{Name: "mcp", Handlers: []sdk.Handler{handler}, EndSession: sessions.EndSession, Close: sessions.Close}
}

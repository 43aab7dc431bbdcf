// Package mcp is the built-in plugin that offers the tools of MCP servers to a
// model. Each session has its own connections, made on first use. docs/mcp.md
// describes what happens when a server is slow, dies or shares a tool's name.
package mcp

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ohfw/ohfw/core"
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
}

// Config lists the servers. Where two have a tool of one name, the earlier keeps it.
type Config struct {
	Servers []Server
	// StartWait is how long, once in a session, its steps wait for servers that
	// are starting. Later ones join when they are ready. Zero means 30 seconds.
	StartWait time.Duration
	// StartTimeout is when a starting server is given up. Zero means two minutes.
	StartTimeout time.Duration
	// ProbeTimeout is how long a server whose last call failed has to answer a
	// ping before it is replaced. Zero means five seconds.
	ProbeTimeout time.Duration
}

// Plugin returns the plugin "mcp", which handles the kind call_tool_mcp. Its
// handler bounds each call itself, so it needs no deadline from the host.
func Plugin(box *sandbox.Sandbox, cfg Config) sdk.Plugin {
	cfg.StartWait = cmp.Or(cfg.StartWait, 30*time.Second)
	cfg.StartTimeout = cmp.Or(cfg.StartTimeout, 2*time.Minute)
	cfg.ProbeTimeout = cmp.Or(cfg.ProbeTimeout, 5*time.Second)
	p := &plugin{Config: cfg, box: box, sessions: map[string]*session{}}

	handler := sdk.Handle(core.KindCallToolMCP, "Call a tool of an MCP server.", func(ctx context.Context, call *sdk.Call, args core.MCPArgs) (sdk.Result, error) {
		return p.session(call).watched(ctx, call, args)
	})
	handler.Observation, handler.OwnTimeout = core.KindMCP, true
	handler.ListTools = func(ctx context.Context, call *sdk.Call) ([]core.Tool, error) {
		return p.session(call).list(ctx, call)
	}
	if len(cfg.Servers) == 0 {
		handler.Unavailable = "no MCP server is configured; add one under [mcp] in config.toml, or to mcp.json in OHFW_HOME"
	}
	return sdk.Plugin{
		Name:     "mcp",
		Handlers: []sdk.Handler{handler},
		EndSession: func(_ context.Context, id string) {
			p.end(func(s *session) bool { return s.id == id })
		},
		Close: func(context.Context) error {
			p.end(func(*session) bool { return true })
			return nil
		},
	}
}

type plugin struct {
	Config
	box *sandbox.Sandbox

	mu       sync.Mutex
	sessions map[string]*session
}

func (p *plugin) session(call *sdk.Call) *session {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sessions[call.Session] == nil {
		p.sessions[call.Session] = newSession(p, call)
	}
	return p.sessions[call.Session]
}

// end closes the sessions that match, all at once, and waits for their servers to go.
func (p *plugin) end(match func(*session) bool) {
	p.mu.Lock()
	ending := slices.DeleteFunc(slices.Collect(maps.Values(p.sessions)), func(s *session) bool { return !match(s) })
	for _, s := range ending {
		delete(p.sessions, s.id)
	}
	p.mu.Unlock()
	for _, s := range ending {
		s.mu.Lock()
		s.stop()
		s.mu.Unlock()
	}
	for _, s := range ending {
		s.links.Wait()
	}
}

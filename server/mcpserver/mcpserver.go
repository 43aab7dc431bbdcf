// Package mcpserver offers a host's tools to an MCP client. Each call is an
// action in a session, so the host's guards, sandbox and log apply to it.
package mcpserver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

// Config says what a server offers.
type Config struct {
	// Host must have no Approve callback: the client's user decides.
	Host *ohfw.Host
	// Session runs and logs the calls. Its held actions are the server's to decide.
	Session *ohfw.Session
	// Offer chooses among the host's tools. Nil offers all.
	Offer func(registry.Tool) bool
	// ApprovalTimeout is when an action that the user has not decided is
	// rejected. Zero means five minutes.
	ApprovalTimeout time.Duration
	// Version is what the client is told.
	Version string
	// Logger defaults to slog's.
	Logger *slog.Logger
}

// Server serves one client.
type Server struct {
	cfg    Config
	server *mcp.Server

	listing sync.Mutex
	tools   []registry.Tool // the host's, at the last refresh
	offered map[string]registry.Tool

	ctx context.Context // of Serve

	mu      sync.Mutex
	byToken map[string]*call // open calls
	byID    map[int64]*call  // those whose action has been seen in the log
}

// New returns a server. It starts nothing.
func New(cfg Config) *Server {
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	cfg.ApprovalTimeout = cmp.Or(cfg.ApprovalTimeout, 5*time.Minute)
	s := &Server{cfg: cfg, byToken: map[string]*call{}, byID: map[int64]*call{}}
	s.server = mcp.NewServer(&mcp.Implementation{Name: "ohfw", Version: cmp.Or(cfg.Version, "unknown")}, &mcp.ServerOptions{
		Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{ListChanged: true}},
	})
	s.server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			if r, ok := request.(*mcp.CallToolRequest); method == "tools/list" || ok && r.Params != nil && !s.offers(r.Params.Name) {
				s.Refresh(ctx)
			}
			return next(ctx, method, request)
		}
	})
	return s
}

// Serve speaks MCP's stdio transport, once, until in ends or ctx does. Calls
// that are then open are cancelled. It closes neither in, out nor the session.
func (s *Server) Serve(ctx context.Context, in io.Reader, out io.Writer) error {
	serving, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	s.ctx = serving
	events := s.cfg.Session.Stream().Follow(serving, stream.Filter{From: stream.Live, Kinds: []string{core.KindGuardVerdict}, Actions: true, Progress: true})
	for _, held := range s.cfg.Session.Held() {
		s.decide(held.Action, false, "the MCP client that asked for it is gone")
	}
	go func() { stop(s.watch(events)) }()
	go func() {
		stop(cmp.Or(s.server.Run(serving, &mcp.IOTransport{Reader: input{in, stop}, Writer: output{out}}), io.EOF))
	}()
	<-serving.Done()
	if err := context.Cause(serving); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// input reports the end of the client's messages at once, where the SDK would first wait for open calls.
type input struct {
	io.Reader
	ended func(error)
}

func (in input) Read(p []byte) (int, error) {
	n, err := in.Reader.Read(p)
	if err != nil {
		in.ended(err)
	}
	return n, err
}

func (input) Close() error { return nil }

// unwanted marks the result of a call that the client has cancelled. The protocol
// wants none, and clients report one as an error, but the SDK would send it.
const unwanted = "ohfw/unwanted"

// output gets one whole message at a time, and leaves out unwanted results.
type output struct{ io.Writer }

func (out output) Write(message []byte) (int, error) {
	if len(message) < 1000 && core.Object(message).Object("result").Object("_meta").Get(unwanted) != "" {
		return len(message), nil
	}
	return out.Writer.Write(message)
}

func (output) Close() error { return nil }

func (s *Server) offers(name string) bool {
	s.listing.Lock()
	defer s.listing.Unlock()
	_, ok := s.offered[name]
	return ok
}

// Refresh tells the client if the host's tools have changed. Call it after
// loading, reloading or removing a plugin.
func (s *Server) Refresh(ctx context.Context) {
	s.listing.Lock()
	defer s.listing.Unlock()
	tools, err := s.cfg.Host.Registry().Tools(ctx, s.cfg.Session.ID(), s.cfg.Session.Workspace())
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		s.cfg.Logger.Warn("some tools are not offered", "error", err)
	}
	if slices.Equal(tools, s.tools) {
		return
	}
	now := map[string]registry.Tool{}
	for _, tool := range tools {
		if s.cfg.Offer != nil && !s.cfg.Offer(tool) {
			continue
		}
		if now[tool.Name] = tool; s.offered[tool.Name] == tool {
			continue
		}
		if err := s.add(tool); err != nil {
			s.server.RemoveTools(tool.Name)
			s.cfg.Logger.Warn("a tool is not offered", "plugin", tool.Plugin, "error", err)
		}
	}
	for name := range s.offered {
		if _, kept := now[name]; !kept {
			s.server.RemoveTools(name)
		}
	}
	s.tools, s.offered = tools, now
}

// add offers a tool. The SDK panics at a schema that it refuses, and a plugin wrote this one.
func (s *Server) add(tool registry.Tool) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("%v", v)
		}
	}()
	s.server.AddTool(
		&mcp.Tool{Name: tool.Name, Description: tool.Description, InputSchema: json.RawMessage(inputSchema(tool.Schema))},
		func(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			result := s.handle(ctx, tool, request)
			if ctx.Err() != nil {
				result = &mcp.CallToolResult{Meta: mcp.Meta{unwanted: true}, IsError: true}
			}
			return result, nil
		})
	return nil
}

// inputSchema spells a schema as MCP wants it: clients refuse a whole list in
// which one tool has no type, or a property that is just true or false.
func inputSchema(schema core.Object) core.Object {
	properties := schema.Object("properties")
	for name, property := range properties.All() {
		switch property {
		case "true":
			properties = properties.With(name, core.Object(""))
		case "false":
			properties = properties.With(name, core.Object(`{"not":{}}`))
		}
	}
	return schema.With("type", "object").With("properties", properties)
}

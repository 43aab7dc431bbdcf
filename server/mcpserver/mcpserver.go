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
	"sync/atomic"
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

	ctx      context.Context // of Serve
	admitted chan struct{}   // tells the input that the last call is in the log, or never will be

	mu      sync.Mutex
	byToken map[string]*call         // open calls
	sent    map[string]*sentQuestion // by their own tokens
	byID    map[int64]*call          // those whose action has been seen in the log
}

// New returns a server. It starts nothing.
func New(cfg Config) *Server {
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	cfg.ApprovalTimeout = cmp.Or(cfg.ApprovalTimeout, 5*time.Minute)
	s := &Server{
		cfg:      cfg,
		admitted: make(chan struct{}, 1),
		byToken:  map[string]*call{},
		byID:     map[int64]*call{},
		sent:     map[string]*sentQuestion{},
	}
	s.server = mcp.NewServer(&mcp.Implementation{Name: "ohfw", Version: cmp.Or(cfg.Version, "unknown")}, &mcp.ServerOptions{
		Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{ListChanged: true}},
	})
	s.server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			r, _ := request.(*mcp.CallToolRequest)
			unknown := func() bool { return r != nil && r.Params != nil && !s.offers(r.Params.Name) }
			if method == "tools/list" || unknown() {
				s.Refresh(ctx)
			}
			if unknown() {
				s.admit()
			}
			return next(ctx, method, request)
		}
	})
	return s
}

// Serve speaks MCP's stdio transport, once, until in ends or ctx does. Calls that are
// then open are cancelled by stopping the session. Actions that plugins go on to publish
// get shutdown_timeout. It closes neither in, out nor the session.
func (s *Server) Serve(ctx context.Context, in io.Reader, out io.Writer) error {
	if err := s.dropLeftovers(ctx); err != nil {
		return err
	}
	serving, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	s.ctx = serving
	var ending sync.Once
	var gone atomic.Bool
	end := func(cause error) {
		ending.Do(func() {
			gone.Store(true)
			s.mu.Lock()
			open := len(s.byToken) > 0
			s.mu.Unlock()
			if open { // All at once: one by one, each would let the next start.
				_ = s.cfg.Session.Stop() // Closing the session reports a failed log.
			}
			stop(cause)
		})
	}
	defer context.AfterFunc(ctx, func() { end(context.Cause(ctx)) })()
	events := s.cfg.Session.Stream().Follow(serving, stream.Filter{From: stream.Live, Kinds: []string{core.KindGuardVerdict}, Actions: true, Progress: true})
	go func() { end(s.watch(events)) }()
	go func() {
		input := newInput(in, s.admitted, end)
		transport := &mcp.IOTransport{Reader: input, Writer: output{out, &gone, input}, MaxLineLength: maxMessage}
		end(cmp.Or(s.server.Run(serving, transport), io.EOF))
	}()
	<-serving.Done()
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.cfg.Host.Settings().EventStream.ShutdownTimeout)
	defer cancel()
	_, _ = s.cfg.Session.Wait(grace)
	if err := context.Cause(serving); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// dropLeftovers cancels the calls of an earlier client that were held, or queued behind one that was.
func (s *Server) dropLeftovers(ctx context.Context) error {
	session := s.cfg.Session
	held := session.Held()
	for _, h := range held {
		e, err := stream.EventAt(ctx, session.Stream().Store(), session.ID(), h.Action)
		if err != nil {
			return err
		}
		if e.More.Get(tokenField) == "" && e.Plugin == "" {
			return fmt.Errorf("action %d of session %q awaits approval, and is no MCP client's; approve or reject it, or use another session", e.ID, session.ID())
		}
	}
	if len(held) == 0 {
		return nil
	}
	return session.Stop()
}

func (s *Server) admit() { offer(s.admitted, struct{}{}) }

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
	called := callable{Tool: tool, repair: tool.Repairer()}
	s.server.AddTool(
		&mcp.Tool{Name: tool.Name, Description: tool.Description, InputSchema: json.RawMessage(inputSchema(tool.Schema))},
		func(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			result := s.handle(ctx, called, request)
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

package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	official "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/output"
)

// Limits on one server's list of tools.
const (
	maxTools       = 2000
	maxListBytes   = 4 << 20
	maxToolName    = 256
	maxDescription = 8000
)

// handshakeVersion is tried first, because servers that predate the later,
// handshake-free protocol may exit on a first message other than initialize.
const handshakeVersion = "2025-11-25"

// link is one attempt to start a server, and then the connection to it.
type link struct {
	session  *session
	server   *server
	ctx      context.Context // ends when the link is down or going down
	drop     context.CancelCauseFunc
	began    time.Time
	stale    chan struct{}
	progress sync.Map // token to func(string)

	// Guarded by session.mu.
	client     *official.ClientSession // set once, when its tools are listed
	failure    error                   // set once it is down, and its process gone
	staleSince time.Time               // when it said that its list had changed, until that is read
	suspect    bool                    // its last call got no answer
	late       bool                    // it has been reported as slow
}

// tool is a tool as its server lists it.
type tool struct {
	name, description string
	schema            core.Object
}

// newLink starts a link. The caller holds s.mu.
func (s *session) newLink(v *server) *link {
	l := &link{session: s, server: v, began: time.Now(), stale: make(chan struct{}, 1)}
	l.ctx, l.drop = context.WithCancelCause(s.ctx)
	if s.ctx.Err() != nil {
		l.failure = errors.New("the session is closed")
		return l
	}
	s.links.Go(func() {
		failure := l.run()
		s.update(func() {
			l.failure = failure
			if l.client != nil {
				s.warn(v, "is disconnected, and will be reconnected at its next call: %v", failure)
				return
			}
			v.retry = time.Now().Add(min(firstRetry<<min(v.failures, 10), lastRetry))
			if v.failures++; v.failures == 1 {
				s.warn(v, "did not start: %v", failure)
			}
		})
	})
	return l
}

// run connects, follows the list of tools until the link goes down, and says why it did.
func (l *link) run() error {
	s := l.session
	limit := time.AfterFunc(s.StartTimeout, func() { l.drop(fmt.Errorf("it was not ready within %v", s.StartTimeout)) })
	defer limit.Stop()
	client, hangUp, err := l.dial(handshakeVersion)
	if answered(err) { // It may speak only a later protocol.
		_ = hangUp(err)
		client, hangUp, err = l.dial("")
	}
	if err == nil {
		go func() { l.drop(cmp.Or(client.Wait(), errors.New("it closed the connection"))) }()
		err = l.refresh(client)
	}
	limit.Stop()
	for err == nil && l.ctx.Err() == nil {
		select {
		case <-l.ctx.Done():
		case <-l.stale:
			if err := l.refresh(client); err != nil && l.ctx.Err() == nil {
				s.update(func() {
					l.staleSince = time.Time{}
					s.warn(l.server, "could not list its changed tools, so the old ones stay: %v", err)
				})
			}
		}
	}
	l.drop(err)
	return hangUp(context.Cause(l.ctx))
}

// dial makes a connection. hangUp ends it, even after an error, and adds to a
// cause what the transport knows.
func (l *link) dial(version string) (client *official.ClientSession, hangUp func(cause error) error, err error) {
	var transport official.Transport
	var end func(cause error, closed <-chan struct{}) error
	switch v := l.server; {
	case v.Transport == Stdio, v.Transport == "" && v.URL == "":
		transport, end, err = l.spawn()
	case v.Transport == HTTP, v.Transport == SSE, v.Transport == "":
		transport, end, err = remote(v.Server)
	default:
		err = fmt.Errorf("its transport is %q; use stdio, http or sse", v.Transport)
	}
	if err != nil {
		return nil, func(cause error) error { return cause }, err
	}
	client, err = within(l.ctx, func() (*official.ClientSession, error) {
		return l.newClient().Connect(l.ctx, transport, &official.ClientSessionOptions{ProtocolVersion: version})
	})
	return client, func(cause error) error {
		closed := make(chan struct{})
		go func() {
			if client != nil {
				_ = client.Close()
			}
			close(closed)
		}()
		return end(cause, closed)
	}, err
}

func (l *link) newClient() *official.Client {
	return official.NewClient(&official.Implementation{Name: "ohfw", Version: "1"}, &official.ClientOptions{
		// Not even roots: some servers would swap the folders that the user named for them.
		Capabilities: &official.ClientCapabilities{},
		ToolListChangedHandler: func(context.Context, *official.ToolListChangedRequest) {
			l.session.mu.Lock()
			defer l.session.mu.Unlock()
			l.staleSince = cmp.Or(l.staleSince, time.Now())
			select {
			case l.stale <- struct{}{}:
			default:
			}
		},
		ProgressNotificationHandler: func(_ context.Context, r *official.ProgressNotificationClientRequest) {
			if r.Params == nil {
				return
			}
			if show, ok := l.progress.Load(fmt.Sprint(r.Params.ProgressToken)); ok {
				show.(func(string))(progressText(r.Params))
			}
		},
	})
}

func progressText(p *official.ProgressNotificationParams) string {
	switch {
	case p.Message != "":
		return strings.TrimSuffix(p.Message, "\n") + "\n"
	case p.Total > 0:
		return fmt.Sprintf("%g of %g\n", p.Progress, p.Total)
	}
	return fmt.Sprintf("%g\n", p.Progress)
}

// refresh reads the server's tools, and so makes the link ready.
func (l *link) refresh(client *official.ClientSession) error {
	s, v := l.session, l.server
	ctx, cancel := context.WithTimeout(l.ctx, s.StartTimeout)
	defer cancel()
	tools, err := within(ctx, func() ([]tool, error) { return l.readTools(ctx, client) })
	if err != nil {
		return err
	}
	s.update(func() {
		if l.client == nil {
			l.client = client
		}
		if len(l.stale) == 0 {
			l.staleSince = time.Time{}
		}
		if v.link == l && !slices.Equal(v.tools, tools) {
			v.tools, s.names.offered = tools, nil
		}
		v.listed, v.failures = true, 0
	})
	return nil
}

// readTools returns the tools by name, so that a prompt is the same whatever their order.
func (l *link) readTools(ctx context.Context, client *official.ClientSession) ([]tool, error) {
	if offers := client.InitializeResult().Capabilities; offers != nil && offers.Tools == nil {
		return nil, nil
	}
	var tools []tool
	secrets, size, params := l.session.output.Secrets, 0, &official.ListToolsParams{}
	for pages := 1; pages == 1 || params.Cursor != ""; pages++ {
		page, err := client.ListTools(ctx, params)
		if err != nil {
			return nil, err
		}
		for _, t := range page.Tools {
			if t != nil && t.Name != "" && len(t.Name) <= maxToolName {
				about := output.Clip(secrets.Hide(cmp.Or(t.Description, t.Title)), maxDescription)
				schema := secrets.HideObject(inputSchema(t.InputSchema))
				tools, size = append(tools, tool{t.Name, about, schema}), size+len(about)+len(schema)
			}
		}
		if max(len(tools), pages) > maxTools || size > maxListBytes {
			return nil, fmt.Errorf("its list of tools is over the limit of %d tools or %d MiB", maxTools, maxListBytes>>20)
		}
		params = &official.ListToolsParams{Cursor: page.NextCursor}
	}
	slices.SortStableFunc(tools, func(a, b tool) int { return strings.Compare(a.name, b.name) })
	return slices.CompactFunc(tools, func(a, b tool) bool { return a.name == b.name }), nil
}

// inputSchema adds what providers insist on, as one bad tool fails every request.
func inputSchema(listed any) core.Object {
	fields, _ := listed.(map[string]any)
	schema := core.ObjectOf(fields)
	if schema.Check() != nil {
		schema = ""
	}
	if schema.String("type") != "object" {
		schema = schema.With("type", "object")
	}
	if schema.Object("properties") == "" {
		schema = schema.With("properties", struct{}{})
	}
	return schema
}

// within returns when ctx ends even if f does not, as when it writes to a
// server that has stopped reading. f then ends with the link.
func within[T any](ctx context.Context, f func() (T, error)) (T, error) {
	var value, none T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = f()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// answered reports whether err is a server's reply, rather than a fault on the way.
func answered(err error) bool {
	const closing, rejected = -32004, -32005 // what the SDK calls faults of its own
	reply, ok := errors.AsType[*jsonrpc.Error](err)
	return ok && reply.Code != closing && reply.Code != rejected
}

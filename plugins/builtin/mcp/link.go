package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	official "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/plugins/builtin/mcp/internal/signin"
)

// handshakeVersion is the last version of the protocol that starts with initialize.
const handshakeVersion = "2025-11-25"

// link is one attempt to start a server, and then the connection to it.
type link struct {
	session  *session
	server   *server
	ctx      context.Context // ends when the link is down or going down
	drop     context.CancelCauseFunc
	began    time.Time
	stale    chan struct{}
	progress sync.Map                     // token to func(string)
	denied   atomic.Pointer[signin.Error] // the last refusal that a sign-in would mend

	// Guarded by session.mu.
	client     *official.ClientSession // set once, when its tools are listed
	failure    error                   // set once it is down, and its process gone
	staleSince time.Time               // when it said that its list had changed, until that is read
	suspect    bool                    // its last call got no answer
	late       bool                    // it has been reported as slow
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
			v.failures++
			if v.failures == 1 {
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
	client, hangUp, err := l.open()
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

// open makes a connection in a version of the protocol that the server speaks.
func (l *link) open() (client *official.ClientSession, hangUp func(cause error) error, err error) {
	const latest = ""
	if l.server.local() || l.server.Transport == SSE {
		// Older programs may exit on a first message other than initialize.
		client, hangUp, err = l.dial(handshakeVersion)
		if !answered(err) {
			return client, hangUp, err
		}
		_ = hangUp(err)
		return l.dial(latest)
	}
	// The SDK falls back to the handshake, unless the server's reply has broken the connection.
	client, hangUp, err = l.dial(latest)
	if err == nil || denial(err) != nil || l.ctx.Err() != nil {
		return client, hangUp, err
	}
	_ = hangUp(err)
	return l.dial(handshakeVersion)
}

// dial makes a connection. hangUp ends it, even after an error, and adds to a
// cause what the transport knows.
func (l *link) dial(version string) (client *official.ClientSession, hangUp func(cause error) error, err error) {
	var transport official.Transport
	var end func(cause error, closed <-chan struct{}) error
	switch v := l.server; {
	case v.local():
		transport, end, err = l.spawn()
	case v.Transport == HTTP, v.Transport == SSE, v.Transport == "":
		transport, end, err = l.remote()
	default:
		err = fmt.Errorf("its transport is %q; use stdio, http or sse", v.Transport)
	}
	if err != nil {
		return nil, func(cause error) error { return cause }, err
	}
	client, err = within(l.ctx, func() (*official.ClientSession, error) {
		return l.newClient().Connect(l.ctx, transport, &official.ClientSessionOptions{ProtocolVersion: version})
	})
	if denied := l.denied.Load(); err != nil && denied != nil {
		err = denied // The SDK reports only the last version that it tried.
	}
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
	options := &official.ClientOptions{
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
	}
	if l.server.AcceptDefaults {
		options.ElicitationHandler = answerWithDefaults
	}
	client := official.NewClient(&official.Implementation{Name: "ohfw", Version: "1"}, options)
	client.AddSendingMiddleware(keepListed)
	return client
}

// remark logs, once, something odd that the server did.
func (l *link) remark(text string) {
	s, v := l.session, l.server
	text = plain.Line(s.output.Secrets.Hide(text), maxRemarkLength)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !v.remarks[text] && len(v.remarks) < maxRemarks {
		v.remarks[text] = true
		s.warn(v, "%s", text)
	}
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

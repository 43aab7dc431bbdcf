package mcp

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	official "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ohfw/ohfw/plugins/builtin/mcp/internal/signin"
)

func newTransport() *http.Transport {
	return &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, IdleConnTimeout: 90 * time.Second}
}

// remote returns the transport to a server's URL. end stops all of its requests.
func (l *link) remote() (transport official.Transport, end func(error, <-chan struct{}) error, err error) {
	v := l.server.Server
	address, err := v.address()
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	c := &courier{ctx: ctx, link: l, home: address, next: newTransport()}
	c.account, _ = l.session.Logins.account(v, c.next) // A server with a key of its own has none.
	client := &http.Client{Transport: c}
	transport = &official.StreamableClientTransport{Endpoint: v.URL, HTTPClient: client}
	if v.Transport == SSE {
		transport = &official.SSEClientTransport{Endpoint: v.URL, HTTPClient: client}
	}
	return transport, func(cause error, closed <-chan struct{}) error {
		select {
		case <-closed:
		case <-time.After(grace):
		}
		cancel()
		if c.account != nil {
			c.account.Wait()
		}
		c.next.CloseIdleConnections()
		if denied := denial(cause); denied != nil {
			return denied
		}
		if c.unauthorized.Load() {
			return errors.New(withoutURL(cause) + "; check the server's api_key or headers")
		}
		return errors.New(withoutURL(cause))
	}, nil
}

// denial returns the part of err that says that a sign-in is needed or has failed, or nil.
func denial(err error) *signin.Error {
	denied, _ := errors.AsType[*signin.Error](err)
	return denied
}

// withoutURL leaves only the host of an address in err, as the rest may be a credential.
func withoutURL(err error) string {
	text := err.Error()
	for _, word := range strings.Split(text, `"`) {
		if address, err := url.Parse(word); err == nil && address.Host != "" {
			text = strings.ReplaceAll(text, word, address.Scheme+"://"+address.Host)
		}
	}
	return text
}

// deliveredKey is the context key of an *atomic.Bool, which a courier sets
// unless it is sure that the server did not accept the request.
type deliveredKey struct{}

// courier carries one link's requests.
type courier struct {
	ctx          context.Context
	link         *link
	home         *url.URL
	account      *signin.Account // or nil
	next         *http.Transport
	unauthorized atomic.Bool
}

func (c *courier) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(r.Context())
	unhook := context.AfterFunc(c.ctx, cancel)
	release := func() { unhook(); cancel() }
	delivered, watched := ctx.Value(deliveredKey{}).(*atomic.Bool)
	before := watched && delivered.Swap(true)
	response, err := c.send(r.Clone(ctx))
	if watched && !before && refused(response, err) {
		delivered.Store(false)
	}
	if err != nil {
		release()
		return nil, err
	}
	c.unauthorized.Store(response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden)
	response.Body = body{mender(c.link.remark).body(response), response.Body, release}
	return response, nil
}

// send adds credentials to a request, if it is for the server's own host.
func (c *courier) send(r *http.Request) (*http.Response, error) {
	if r.URL.Host != c.home.Host || r.URL.Scheme != c.home.Scheme && r.URL.Scheme != "https" {
		return c.next.RoundTrip(r)
	}
	for name, value := range c.link.server.Headers {
		r.Header.Set(name, value)
	}
	if c.account == nil {
		return c.next.RoundTrip(r)
	}
	response, err := c.account.RoundTrip(r)
	denied := denial(err)
	if denied == nil {
		return response, err
	}
	if r.Method == http.MethodGet && c.link.server.Transport != SSE {
		// This stream is optional. The SDK goes on without one that is refused, but retries one that fails.
		return &http.Response{StatusCode: http.StatusUnauthorized, Header: http.Header{}, Body: http.NoBody}, nil
	}
	c.link.denied.Store(denied)
	return nil, denied
}

// refused reports whether a request cannot have run: nothing was listening, or
// the server does not know the session, which servers say with 404 or 400.
func refused(response *http.Response, err error) bool {
	if err != nil {
		failure, ok := errors.AsType[*net.OpError](err)
		return ok && failure.Op == "dial"
	}
	return response.StatusCode == http.StatusNotFound || response.StatusCode == http.StatusBadRequest
}

type body struct {
	io.Reader
	source  io.Closer
	release func()
}

func (b body) Close() error {
	defer b.release()
	return b.source.Close()
}

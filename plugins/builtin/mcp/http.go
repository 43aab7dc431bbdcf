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

	"github.com/ohfw/ohfw/core"
)

// remote returns the transport to a server's URL. end stops all of its requests.
func remote(v Server) (transport official.Transport, end func(error, <-chan struct{}) error, err error) {
	address, err := url.Parse(v.URL)
	if err != nil || address.Host == "" {
		return nil, nil, errors.New("its url must start with http:// or https://")
	}
	ctx, cancel := context.WithCancel(context.Background())
	c := &courier{ctx: ctx, home: address, headers: v.Headers, next: &http.Transport{
		Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, IdleConnTimeout: 90 * time.Second,
	}}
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
		c.next.CloseIdleConnections()
		if c.unauthorized.Load() {
			return errors.New(withoutURL(cause) + "; check the server's api_key or headers")
		}
		return errors.New(withoutURL(cause))
	}, nil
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
	home         *url.URL
	headers      map[string]string
	next         *http.Transport
	unauthorized atomic.Bool
}

func (c *courier) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(r.Context())
	unhook := context.AfterFunc(c.ctx, cancel)
	release := func() { unhook(); cancel() }
	r = r.Clone(ctx)
	if r.URL.Host == c.home.Host && (r.URL.Scheme == c.home.Scheme || r.URL.Scheme == "https") {
		for name, value := range c.headers {
			r.Header.Set(name, value)
		}
	}
	delivered, watched := ctx.Value(deliveredKey{}).(*atomic.Bool)
	before := watched && delivered.Swap(true)
	response, err := c.next.RoundTrip(r)
	if watched && !before && refused(response, err) {
		delivered.Store(false)
	}
	if err != nil {
		release()
		return nil, err
	}
	c.unauthorized.Store(response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden)
	if response.StatusCode != http.StatusOK || !strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream") {
		response.Body = http.MaxBytesReader(nil, response.Body, core.MaxEventSize) // The SDK bounds only events.
	}
	response.Body = body{response.Body, release}
	return response, nil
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
	io.ReadCloser
	release func()
}

func (b body) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}

package sandbox

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"golang.org/x/net/netutil"
	socks "golang.org/x/net/proxy"

	"github.com/ohfw/ohfw/internal/hosts"
)

// The proxy has the same address in every cell. No kernel hands out so high a port by default.
const (
	proxyPort    = 61080
	proxyAddress = "127.0.0.1:61080"
)

// maxConnections bounds those of one listener. Further ones wait.
const maxConnections = 256

// proxy is the only way out of a cell.
type proxy struct {
	life  context.Context
	gate  *gate
	plain *httputil.ReverseProxy
}

// serveProxy serves a cell's processes until life ends.
func serveProxy(life context.Context, listener net.Listener, g *gate) {
	quiet := log.New(io.Discard, "", 0)
	direct := &http.Transport{DialContext: g.dial, DisableCompression: true, IdleConnTimeout: time.Minute}
	onward := &http.Transport{DisableCompression: true, IdleConnTimeout: time.Minute}
	onward.Proxy = func(r *http.Request) (*url.URL, error) { return g.box.userProxy(r.URL) }
	p := &proxy{life: life, gate: g}
	p.plain = &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery },
		FlushInterval: -1,
		ErrorLog:      quiet,
		ErrorHandler:  func(w http.ResponseWriter, _ *http.Request, err error) { refuse(w, err) },
		Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
			upstream, err := p.upstream(r.Context(), r.URL)
			switch {
			case err != nil:
				return nil, err
			case upstream == nil:
				return direct.RoundTrip(r)
			}
			return onward.RoundTrip(r)
		}),
	}
	server := &http.Server{Handler: p, ErrorLog: quiet, MaxHeaderBytes: 128 << 10}
	go func() { _ = server.Serve(netutil.LimitListener(listener, maxConnections)) }()
	context.AfterFunc(life, func() {
		_ = server.Close()
		direct.CloseIdleConnections()
		onward.CloseIdleConnections()
	})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Method == http.MethodConnect:
		p.tunnel(w, r)
	case r.URL.Scheme == "http":
		p.plain.ServeHTTP(w, r)
	default:
		http.Error(w, "This is the sandbox's proxy. It takes CONNECT, and requests for http:// addresses.", http.StatusBadRequest)
	}
}

func refuse(w http.ResponseWriter, err error) {
	status := http.StatusBadGateway
	if errors.Is(err, errNotAllowed) {
		status = http.StatusForbidden
	}
	http.Error(w, "ohfw's sandbox: "+err.Error(), status)
}

// upstream returns the user's own proxy for a target that is allowed, or nil if they use none for it.
func (p *proxy) upstream(ctx context.Context, target *url.URL) (*url.URL, error) {
	upstream, err := p.gate.box.userProxy(target)
	if upstream == nil || err != nil {
		return nil, err
	}
	// That proxy looks the name up again, and may know names that are unknown here.
	_, err = p.gate.addresses(ctx, hosts.Canonical(target.Hostname()), cmp.Or(target.Port(), "80"))
	if _, unknown := errors.AsType[*net.DNSError](err); unknown {
		return upstream, nil
	}
	return upstream, err
}

func (p *proxy) tunnel(w http.ResponseWriter, r *http.Request) {
	var far net.Conn
	upstream, err := p.upstream(r.Context(), &url.URL{Scheme: "https", Host: r.Host})
	switch {
	case err != nil:
	case upstream == nil:
		far, err = p.gate.dial(r.Context(), "tcp", r.Host)
	default:
		far, err = dialThrough(r.Context(), upstream, r.Host)
	}
	if err != nil {
		refuse(w, err)
		return
	}
	near, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		_ = far.Close()
		return
	}
	_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
	_, _ = io.CopyN(far, buffered, int64(buffered.Reader.Buffered()))
	join(p.life, near, far)
}

// dialThrough connects to an address by way of the user's proxy.
func dialThrough(ctx context.Context, upstream *url.URL, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var dialer socks.ContextDialer = &net.Dialer{}
	port := "80"
	switch upstream.Scheme {
	case "http":
	case "https":
		dialer, port = &tls.Dialer{}, "443"
	default:
		viaSocks, err := socks.FromURL(upstream, socks.Direct)
		if err != nil {
			return nil, err
		}
		return viaSocks.(socks.ContextDialer).DialContext(ctx, "tcp", address)
	}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(upstream.Hostname(), cmp.Or(upstream.Port(), port)))
	if err != nil {
		return nil, fmt.Errorf("the user's proxy cannot be reached: %w", err)
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if user := upstream.User; user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	_ = request.Write(conn) // A failure shows below.
	reader := bufio.NewReader(conn)
	response, err := http.ReadResponse(reader, request) //nolint:bodyclose // Its body is the tunnel.
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(response.Status)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the user's proxy refused: %w", err), conn.Close())
	}
	return readAhead{conn, reader}, nil
}

// readAhead is a connection of which some has been read into a buffer.
type readAhead struct {
	net.Conn
	reader *bufio.Reader
}

func (c readAhead) Read(p []byte) (int, error) { return c.reader.Read(p) }

// relay joins each connection of a listener to a new one, until life ends or the listener closes.
func relay(life context.Context, listener net.Listener, dial func() (net.Conn, error)) {
	defer context.AfterFunc(life, func() { _ = listener.Close() })()
	slots := make(chan struct{}, maxConnections)
	for {
		slots <- struct{}{}
		near, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer func() { <-slots }()
			far, err := dial()
			if err != nil {
				_ = near.Close()
				return
			}
			join(life, near, far)
		}()
	}
}

// join copies both ways until both sides are done, or life ends. It closes the connections.
func join(life context.Context, a, b net.Conn) {
	closeBoth := func() { _, _ = a.Close(), b.Close() }
	defer closeBoth()
	defer context.AfterFunc(life, closeBoth)()
	pass := func(to, from net.Conn) {
		_, err := io.Copy(to, from)
		if half, ok := to.(interface{ CloseWrite() error }); ok && err == nil {
			_ = half.CloseWrite()
		} else {
			closeBoth()
		}
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		pass(a, b)
	}()
	pass(b, a)
	<-done
}

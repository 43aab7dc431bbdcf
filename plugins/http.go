package plugins

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/hosts"
	"github.com/ohfw/ohfw/internal/wire"
)

const (
	httpTimeout  = 2 * time.Minute // for plugins with no shorter limit
	maxRedirects = 10
)

func cleanHost(text string) (string, error) {
	if err := hosts.Check(text); err != nil {
		return "", err
	}
	return strings.ToLower(text), nil
}

// webClient makes one plugin's requests. It shares no connection with another.
type webClient struct {
	rules  hosts.Rules
	all    bool // no host is refused
	lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)
	proxy  func(*url.URL) (*url.URL, error)

	direct, proxied *http.Transport
}

func newWebClient(granted []string, all bool, getenv func(string) string) *webClient {
	w := &webClient{rules: hosts.Rules{}.With(granted...), all: all, lookup: net.DefaultResolver.LookupNetIP, proxy: hosts.UserProxy(getenv)}
	transport := func() *http.Transport {
		return &http.Transport{ForceAttemptHTTP2: true, MaxIdleConns: 16, IdleConnTimeout: time.Minute, TLSHandshakeTimeout: 30 * time.Second, MaxResponseHeaderBytes: 256 << 10}
	}
	w.direct, w.proxied = transport(), transport()
	w.direct.DialContext = w.dial
	w.proxied.Proxy = func(r *http.Request) (*url.URL, error) { return w.proxy(r.URL) }
	return w
}

func (w *webClient) close() {
	w.direct.CloseIdleConnections()
	w.proxied.CloseIdleConnections()
}

// resolve returns host's addresses, unless the plugin may not reach one of them.
func (w *webClient) resolve(ctx context.Context, host, port string) ([]netip.Addr, error) {
	addrs, err := w.lookup(ctx, "ip", host)
	for _, addr := range addrs {
		if addr = addr.Unmap(); !w.all && !w.rules.AllowAddress(host, port, addr) {
			return nil, core.Errorf(core.ErrDenied, "%s is at %s, which is not a public address; to allow that, add %q to permissions.http", host, addr, addr.String())
		}
	}
	return addrs, err
}

// dial connects to the very addresses that were checked.
func (w *webClient) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	host, port, _ := net.SplitHostPort(address)
	addrs, err := w.resolve(ctx, hosts.Canonical(host), port)
	dialer := net.Dialer{Timeout: 10 * time.Second}
	for _, addr := range addrs {
		if conn, err = dialer.DialContext(ctx, network, net.JoinHostPort(addr.Unmap().String(), port)); err == nil {
			break
		}
	}
	return conn, err
}

// RoundTrip sees every request, those of redirects too.
func (w *webClient) RoundTrip(r *http.Request) (*http.Response, error) {
	host, port := hosts.Canonical(r.URL.Hostname()), r.URL.Port()
	switch r.URL.Scheme {
	case "http":
		port = cmp.Or(port, "80")
	case "https":
		port = cmp.Or(port, "443")
	default:
		return nil, core.Errorf(core.ErrInvalidArguments, "the URL must start with http:// or https://")
	}
	if host == "" || !w.all && !w.rules.AllowHost(host, port) {
		return nil, core.Errorf(core.ErrDenied, "the plugin may not reach %s; add it to permissions.http", net.JoinHostPort(host, port))
	}
	if proxy, err := w.proxy(r.URL); proxy == nil && err == nil {
		return w.direct.RoundTrip(r)
	}
	// The proxy looks the name up again, and may know names that are unknown here.
	if _, err := w.resolve(r.Context(), host, port); errors.Is(err, core.ErrDenied) {
		return nil, err
	}
	return w.proxied.RoundTrip(r)
}

// fetch answers wire.OpHTTP.
func (w *webClient) fetch(ctx context.Context, ask wire.Message) (wire.Message, error) {
	ctx, cancel := context.WithTimeout(ctx, httpTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, wire.Field(ask, 1), wire.Field(ask, 2), strings.NewReader(wire.Field(ask, 3)))
	if err != nil {
		return nil, core.Errorf(core.ErrInvalidArguments, "http: %v", err)
	}
	for i := 4; i+1 < len(ask); i += 2 {
		request.Header.Add(ask[i], ask[i+1])
	}
	client := http.Client{Transport: w, CheckRedirect: func(_ *http.Request, via []*http.Request) error {
		if len(via) > maxRedirects {
			return fmt.Errorf("more than %d redirects", maxRedirects)
		}
		return nil
	}}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := readBounded(response.Body, response.ContentLength, "the response from "+request.URL.Host)
	return wire.AppendHeader(wire.Message{strconv.Itoa(response.StatusCode), body}, response.Header), err
}

// readBounded reads at most one event's worth from r, whose size is -1 if unknown.
func readBounded(r io.Reader, size int64, what string) (string, error) {
	var text strings.Builder
	var err error
	if size <= core.MaxEventSize || r == http.NoBody {
		size, err = io.Copy(&text, io.LimitReader(r, core.MaxEventSize+1))
	}
	if size > core.MaxEventSize {
		return "", core.Errorf(core.ErrTooLarge, "%s is over the limit of 16 MiB", what)
	}
	return text.String(), err
}

package remote

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/ohfw/ohfw/llm"
)

func newTransport() *http.Transport {
	proxy := httpproxy.FromEnvironment().ProxyFunc()
	return &http.Transport{
		Proxy:               func(r *http.Request) (*url.URL, error) { return proxy(r.URL) },
		DialContext:         (&net.Dialer{Timeout: 15 * time.Second}).DialContext,
		TLSHandshakeTimeout: 15 * time.Second,
		IdleConnTimeout:     90 * time.Second,
		MaxIdleConnsPerHost: 16,
		ForceAttemptHTTP2:   true,
		// Without pings, every retry would reuse an HTTP/2 connection that has died.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
	}
}

// proxyFor describes the proxy that requests to target go through, or returns "".
func (m *Model) proxyFor(target *url.URL) string {
	t, ok := m.client.Transport.(*http.Transport)
	if !ok || t.Proxy == nil {
		return ""
	}
	proxy, _ := t.Proxy(&http.Request{URL: target})
	if proxy == nil {
		return ""
	}
	return fmt.Sprintf("the proxy %s (%s_PROXY)", proxy.Host, strings.ToUpper(target.Scheme))
}

// where names an address in a message, without the parts that can hold a credential.
func (m *Model) where(target *url.URL) string {
	address := target.Scheme + "://" + target.Host + target.EscapedPath()
	if proxy := m.proxyFor(target); proxy != "" {
		return address + " through " + proxy
	}
	return address
}

const proxyRemedy = "start or correct the proxy, unset the variable, or add the host to NO_PROXY"

// networkError explains a request that got no response. setting is where target came from.
func (m *Model) networkError(err error, target *url.URL, setting string, connected bool) *llm.Error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	e := &llm.Error{ID: llm.ErrConnection, Retryable: true}
	remedy := "check that the server is running, and " + setting
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case untrusted:
		e.Retryable, remedy = false, "check "+setting+", or name the authority's certificate in SSL_CERT_FILE"
	case errors.Is(err, http.ErrSchemeMismatch):
		e.ID, e.Retryable, remedy = llm.ErrBaseURL, false, "start "+setting+" with http://"
	case m.proxyFor(target) != "" && (!connected || target.Scheme == "http"):
		e.ID, remedy = llm.ErrProxy, proxyRemedy
	}
	e.Message = fmt.Sprintf("cannot reach %s: %s; %s", m.where(target), m.quote(err.Error()), remedy)
	return e
}

// tokenError explains a failed OAuth refresh.
func (m *Model) tokenError(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		if target, bad := url.Parse(failed.URL); bad == nil {
			return m.networkError(err, target, "the token_url in [llm] auth_file", false)
		}
	}
	return err
}

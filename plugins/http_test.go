package plugins

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/wire"
)

func noEnv(string) string { return "" }

func TestHostRules(t *testing.T) {
	w := newWebClient([]string{"example.com", "*.example.org:443", "192.0.2.0/24", "[2001:db8::1]:80"}, false, noEnv)
	for address, want := range map[string]bool{
		"example.com:8080": true, "a.example.com:80": false, "notexample.com:80": false, "example.com.example.net:80": false,
		"a.b.example.org:443": true, "a.example.org:80": false, "example.org:443": false, "aexample.org:443": false,
		"192.0.2.7:1": true, "[::ffff:192.0.2.7]:1": true, "192.0.3.7:1": false, "[2001:db8::1]:80": true, "[2001:db8::1]:81": false,
	} {
		if host, port, _ := net.SplitHostPort(address); w.allowsHost(host, port) != want {
			t.Errorf("%s: want %v", address, want)
		}
	}
	for text, want := range map[string]bool{
		"192.0.2.1": true, "2001:db8::1": true, "64:ff9b::192.0.2.1": true, "64:ff9b::10.0.0.1": false, "::ffff:127.0.0.1": false,
		"127.0.0.2": false, "0.0.0.0": false, "::": false, "::1": false, "10.1.2.3": false, "100.64.0.1": false, "169.254.1.1": false, "fe80::1%lo": false, "fd00::1": false,
	} {
		if isPublic(netip.MustParseAddr(text)) != want {
			t.Errorf("%s: want %v", text, want)
		}
	}
}

func TestANameMayNotLeadToLoopbackUngranted(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	_, port, _ := net.SplitHostPort(server.Listener.Addr().String())
	viaProxy := func(name string) string { return map[string]string{"http_proxy": server.URL}[name] }
	for _, test := range []struct {
		host    string
		granted []string
		getenv  func(string) string
		want    error
	}{
		{"plugin.test", []string{"plugin.test"}, noEnv, core.ErrDenied},
		{"plugin.test", []string{"plugin.test"}, viaProxy, core.ErrDenied},
		{"plugin.test", []string{"*", "localhost"}, noEnv, core.ErrDenied},
		{"plugin.test", []string{"127.0.0.1"}, noEnv, core.ErrDenied},
		{"127.0.0.1", []string{"*"}, noEnv, core.ErrDenied},
		{"PLUGIN.test.", []string{"plugin.test", "127.0.0.1:" + port}, noEnv, nil},
		{"localhost", []string{"localhost"}, noEnv, nil},
		{"inside.test", []string{"inside.test"}, viaProxy, nil},
	} {
		w := newWebClient(test.granted, false, test.getenv)
		w.lookup = func(_ context.Context, _, host string) ([]netip.Addr, error) {
			if host == "inside.test" {
				return nil, errors.New("only the proxy knows it")
			}
			return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil
		}
		if _, err := w.fetch(t.Context(), wire.Message{wire.OpHTTP, "", "http://" + test.host + ":" + port}); !errors.Is(err, test.want) {
			t.Errorf("%s with %q: got %v, want %v", test.host, test.granted, err, test.want)
		}
		w.close()
	}
}

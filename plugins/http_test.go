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

package hosts

import (
	"cmp"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpproxy"
)

// UserProxy returns the proxy, if any, that the user's variables name for a URL.
func UserProxy(getenv func(string) string) func(*url.URL) (*url.URL, error) {
	env := func(name string) string { return cmp.Or(getenv(name), getenv(strings.ToLower(name))) }
	proxies := httpproxy.Config{
		HTTPProxy:  cmp.Or(env("HTTP_PROXY"), env("ALL_PROXY")),
		HTTPSProxy: cmp.Or(env("HTTPS_PROXY"), env("ALL_PROXY")),
		NoProxy:    env("NO_PROXY"),
	}
	return proxies.ProxyFunc()
}

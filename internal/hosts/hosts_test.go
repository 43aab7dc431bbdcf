package hosts

import (
	"net"
	"net/netip"
	"testing"
)

func TestRules(t *testing.T) {
	rules := Rules{}.With("example.com", "*.example.org:443", "192.0.2.0/24", "[2001:db8::1]:80", "http://bad")
	for address, want := range map[string]bool{
		"example.com:8080": true, "a.example.com:80": false, "notexample.com:80": false, "example.com.example.net:80": false,
		"a.b.example.org:443": true, "a.example.org:80": false, "example.org:443": false, "aexample.org:443": false, "bad:80": false,
		"192.0.2.7:1": true, "[::ffff:192.0.2.7]:1": true, "192.0.3.7:1": false, "[2001:db8::1]:80": true, "[2001:db8::1]:81": false,
	} {
		if host, port, _ := net.SplitHostPort(address); rules.AllowHost(host, port) != want {
			t.Errorf("%s: want %v", address, want)
		}
	}
}

func TestIsPublic(t *testing.T) {
	for text, want := range map[string]bool{
		"192.0.2.1": true, "2001:db8::1": true, "64:ff9b::192.0.2.1": true, "64:ff9b::10.0.0.1": false, "::ffff:127.0.0.1": false,
		"127.0.0.2": false, "0.0.0.0": false, "::": false, "::1": false, "10.1.2.3": false, "100.64.0.1": false, "169.254.1.1": false, "fe80::1%lo": false, "fd00::1": false,
	} {
		if IsPublic(netip.MustParseAddr(text)) != want {
			t.Errorf("%s: want %v", text, want)
		}
	}
}

func FuzzRule(f *testing.F) {
	for _, seed := range []string{"*", "*.example.com:443", "[::1]:80", "10.0.0.0/8", "a..b", ":"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rules := Rules{}.With(text)
		if Check(text) != nil && (rules.AllowHost(Canonical(text), "80") || rules.AllowAddress("localhost", "80", netip.IPv6Loopback())) {
			t.Errorf("%q is refused, and yet opens something", text)
		}
	})
}

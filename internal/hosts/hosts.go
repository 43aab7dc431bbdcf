// Package hosts says which hosts and addresses a list of rules opens. It serves
// plugins' HTTP grants and the sandbox's proxy.
package hosts

import (
	"errors"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// rule is a name or a range of addresses.
type rule struct {
	name   string
	prefix netip.Prefix
	port   string // empty for any
}

var validName = regexp.MustCompile(`^(\*|(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*)$`)

func parse(text string) (r rule, ok bool) {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return rule{prefix: prefix}, true
	}
	if host, port, err := net.SplitHostPort(text); err == nil {
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || strconv.Itoa(int(n)) != port {
			return r, false
		}
		text, r.port = host, port
	}
	if addr, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil {
		r.prefix = netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen())
		return r, addr.Zone() == ""
	}
	r.name = Canonical(text)
	return r, validName.MatchString(r.name)
}

// Canonical returns the spelling by which a name is matched.
func Canonical(host string) string { return strings.TrimSuffix(strings.ToLower(host), ".") }

// Check says what is wrong with a rule, in words that follow the rule's text.
func Check(text string) error {
	if _, ok := parse(text); !ok {
		return errors.New(`is not a host; write it without scheme or path, like "example.com", "*.example.com" or "127.0.0.1:8080"`)
	}
	return nil
}

// Rules are what is open. The zero value opens nothing.
type Rules struct{ rules []rule }

// With returns the rules with more. Texts that fail [Check] open nothing.
func (rs Rules) With(texts ...string) Rules {
	all := slices.Clip(rs.rules)
	for _, text := range texts {
		if r, ok := parse(text); ok {
			all = append(all, r)
		}
	}
	return Rules{all}
}

func (rs Rules) any(port string, match func(rule) bool) bool {
	return slices.ContainsFunc(rs.rules, func(r rule) bool { return (r.port == "" || r.port == port) && match(r) })
}

// AllowHost reports whether a canonical name, or an address as text, may be asked for.
// Where it leads must pass [Rules.AllowAddress] too.
func (rs Rules) AllowHost(host, port string) bool {
	addr, _ := netip.ParseAddr(host)
	return rs.any(port, func(r rule) bool {
		suffix, wild := strings.CutPrefix(r.name, "*")
		if addr.IsValid() {
			return r.name == "*" || r.prefix.Contains(addr.Unmap())
		}
		return r.name == host || wild && strings.HasSuffix(host, suffix)
	})
}

// AllowAddress reports whether a host may lead to an address. No name but localhost opens a private one.
func (rs Rules) AllowAddress(host, port string, addr netip.Addr) bool {
	return IsPublic(addr) || rs.any(port, func(r rule) bool {
		return r.prefix.Contains(addr) || r.name == "localhost" && host == r.name && addr.IsLoopback()
	})
}

// notPublic holds the special ranges that netip has no test for.
var notPublic = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("100.64.0.0/10"), netip.MustParsePrefix("192.0.0.0/24"),
	netip.MustParsePrefix("198.18.0.0/15"), netip.MustParsePrefix("240.0.0.0/4"), netip.MustParsePrefix("::/96"),
	netip.MustParsePrefix("64:ff9b:1::/48"), netip.MustParsePrefix("2002::/16"), netip.MustParsePrefix("fec0::/10"),
}

var nat64 = netip.MustParsePrefix("64:ff9b::/96")

// IsPublic reports whether an address belongs to the internet, and not to this machine or its network.
func IsPublic(addr netip.Addr) bool {
	addr = addr.WithZone("").Unmap()
	if nat64.Contains(addr) {
		addr, _ = netip.AddrFromSlice(addr.AsSlice()[12:])
	}
	reserved := slices.ContainsFunc(notPublic, func(p netip.Prefix) bool { return p.Contains(addr) })
	return addr.IsGlobalUnicast() && !addr.IsPrivate() && !reserved
}

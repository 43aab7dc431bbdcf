package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// The page runs only its own files, and cannot turn text into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

func setHeaders(h http.Header) {
	h.Set("Content-Security-Policy", contentPolicy)
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
}

// checkOrigin refuses a name that someone else's DNS may point here, and a
// request that another site's page makes.
func (s *Server) checkOrigin(r *request) error {
	name := strings.TrimSuffix((&url.URL{Host: r.Host}).Hostname(), ".")
	address, _ := netip.ParseAddr(name)
	if !address.IsLoopback() && !strings.EqualFold(name, "localhost") && !s.allows(name) && !s.allows(r.Host) {
		return failf(http.StatusForbidden, "forbidden_host", "this server does not answer to the name %.100q; use localhost, or add the name to [server] allowed_hosts", name)
	}
	origin := r.Header.Get("Origin")
	if origin == "" {
		return nil
	}
	// Behind a proxy that rewrites Host, the page's own origin is an allowed name.
	if u, err := url.Parse(origin); err == nil && u.Host != "" && (strings.EqualFold(u.Host, r.Host) || s.allows(u.Host)) {
		return nil
	}
	return failf(http.StatusForbidden, "forbidden_origin", "a page at %.100q may not use this server; open the server's own page, or call it from a program", origin)
}

func (s *Server) allows(host string) bool {
	return slices.ContainsFunc(s.cfg.AllowedHosts, func(allowed string) bool {
		return strings.EqualFold(allowed, host) || strings.EqualFold(allowed, "["+host+"]")
	})
}

// checkToken takes the token from the Authorization header alone. An address
// ends up in logs, and a cookie would go to every other port of this host.
func (s *Server) checkToken(r *request) error {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	given, wanted := sha256.Sum256([]byte(strings.TrimSpace(token))), sha256.Sum256([]byte(s.cfg.Token))
	if subtle.ConstantTimeCompare(given[:], wanted[:]) == 1 && strings.EqualFold(scheme, "Bearer") {
		return nil
	}
	r.w.Header().Set("WWW-Authenticate", `Bearer realm="ohfw"`)
	return failf(http.StatusUnauthorized, "unauthorized", "the token is missing or wrong; send the header 'Authorization: Bearer TOKEN', with [server] token or the one that the server made")
}

package signin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/ohfw/ohfw/internal/oauth"
)

const (
	requestTimeout = 30 * time.Second
	maxMetadata    = 1 << 20
	maxScopeText   = 2000
	formType       = "application/x-www-form-urlencoded"
)

// Challenge is a server's refusal of a request, for want of a token or a scope.
type Challenge struct {
	status      int
	needsScope  bool
	needsProof  bool // it takes only DPoP tokens
	scopes      []string
	metadataURL string
}

// challengeOf returns nil for a response that no token would change.
func challengeOf(response *http.Response) *Challenge {
	if response.StatusCode != http.StatusUnauthorized && response.StatusCode != http.StatusForbidden {
		return nil
	}
	c := &Challenge{status: response.StatusCode}
	offers, _ := oauthex.ParseWWWAuthenticate(response.Header.Values("WWW-Authenticate")) // Discovery works without them.
	var schemes []string
	for _, offer := range offers {
		schemes = append(schemes, offer.Scheme)
		c.needsScope = c.needsScope || offer.Params["error"] == "insufficient_scope"
		if scope := offer.Params["scope"]; len(scope) <= maxScopeText {
			c.scopes = union(c.scopes, strings.Fields(scope))
		}
		if c.metadataURL == "" {
			c.metadataURL = offer.Params["resource_metadata"]
		}
	}
	c.needsProof = slices.Contains(schemes, "dpop") && !slices.Contains(schemes, "bearer")
	if c.status == http.StatusForbidden && !c.needsScope {
		return nil
	}
	return c
}

func union(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}

// ErrNotOffered is the error for a server that neither wants nor describes a sign-in.
var ErrNotOffered = errors.New("it works without a sign-in, and offers none")

// authority is what a server says about getting its tokens.
type authority struct {
	*oauthex.AuthServerMeta
	metadataURL string // of the resource; empty for a server that predates such metadata
	resource    string
	scopes      []string // to ask for
	proofKey    string   // a new key, if tokens must be bound to one
}

// discover finds the server's authorization server. The challenge is nil if the server has refused nothing.
func (a *Account) discover(ctx context.Context, challenge *Challenge) (*authority, error) {
	if !oauth.Private(a.URL.String()) {
		return nil, errors.New("its url must start with https://, or anyone on the network could read the token")
	}
	c := challenge
	if c == nil {
		c = &Challenge{}
	}
	resource, metadataURL, err := a.findResource(ctx, c.metadataURL)
	if err != nil {
		return nil, err
	}
	issuer := resource.AuthorizationServers[0]
	if a.Settings.Issuer != "" && strings.TrimSuffix(a.Settings.Issuer, "/") != strings.TrimSuffix(issuer, "/") {
		return nil, fmt.Errorf("it names the authorization server %.200q, which is not the issuer in its oauth settings", issuer)
	}
	server, err := auth.GetAuthServerMetadata(ctx, issuer, a.client(""))
	switch {
	case err != nil:
		return nil, fmt.Errorf("its authorization server %.200q cannot be used: %w", issuer, err)
	case server == nil && metadataURL == "" && challenge == nil:
		return nil, ErrNotOffered
	case server == nil: // The 2025-03-26 protocol fixes these addresses.
		server = &oauthex.AuthServerMeta{Issuer: issuer, TokenEndpoint: issuer + "/token", RegistrationEndpoint: issuer + "/register"}
	}
	found := &authority{AuthServerMeta: server, metadataURL: metadataURL, resource: resource.Resource}
	for _, scopes := range [][]string{a.Settings.Scopes, c.scopes, resource.ScopesSupported} {
		if len(found.scopes) == 0 {
			found.scopes = scopes
		}
	}
	if c.needsProof || resource.DPOPBoundAccessTokensRequired {
		found.proofKey = newProofKey()
	}
	return found, nil
}

// findResource returns the server's own metadata (RFC 9728), and where it is.
// A server that has none is its own authorization server.
func (a *Account) findResource(ctx context.Context, named string) (*oauthex.ProtectedResourceMetadata, string, error) {
	origin := a.URL.Scheme + "://" + a.URL.Host
	root := origin + "/.well-known/oauth-protected-resource"
	for _, address := range slices.Compact([]string{named, root + strings.TrimSuffix(a.URL.EscapedPath(), "/"), root}) {
		if address == "" {
			continue
		}
		found, err := a.fetchResource(ctx, address)
		switch {
		case err != nil:
			return nil, "", fmt.Errorf("its metadata cannot be read: %w", err)
		case found == nil:
			continue
		case !covers(found.Resource, a.URL):
			return nil, "", fmt.Errorf("it asks for a token for %.200q, which is not its own address", found.Resource)
		case len(found.AuthorizationServers) == 0:
			return nil, "", errors.New("its metadata names no authorization server")
		}
		return found, address, nil
	}
	return &oauthex.ProtectedResourceMetadata{Resource: origin + a.URL.EscapedPath(), AuthorizationServers: []string{origin}}, "", nil
}

// fetchResource returns nil if there is no metadata at the address. The SDK's
// function for this must be told the resource, which is often a parent of the URL.
func (a *Account) fetchResource(ctx context.Context, address string) (*oauthex.ProtectedResourceMetadata, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	response, err := a.client("").Do(r)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var found oauthex.ProtectedResourceMetadata
	err = json.NewDecoder(io.LimitReader(response.Body, maxMetadata)).Decode(&found)
	if err != nil || response.StatusCode != http.StatusOK || found.Resource == "" {
		return nil, nil
	}
	return &found, nil
}

// covers reports whether a resource is the server's URL, or a parent of it.
func covers(resource string, server *url.URL) bool {
	u, err := url.Parse(resource)
	return err == nil && u.Scheme == server.Scheme && strings.EqualFold(u.Host, server.Host) &&
		strings.HasPrefix(server.Path+"/", strings.TrimSuffix(u.Path, "/")+"/")
}

// client returns the client for metadata, registration and tokens.
func (a *Account) client(proofKey string) *http.Client {
	checked := roundTripper(func(r *http.Request) (*http.Response, error) {
		if err := a.checkAddress(r.URL); err != nil {
			return nil, err
		}
		if r.Header.Get("Content-Type") == formType {
			return a.proving(proofKey).RoundTrip(r)
		}
		return a.Next.RoundTrip(r)
	})
	return &http.Client{Transport: checked, Timeout: requestTimeout, CheckRedirect: func(r *http.Request, via []*http.Request) error {
		if len(via) >= 10 || via[0].Method != http.MethodGet && r.URL.Host != via[0].URL.Host {
			return http.ErrUseLastResponse // Credentials stay with their host.
		}
		return nil
	}}
}

// checkAddress refuses an address that a server must not send us or a browser
// to: one without TLS, unless both it and the server are on this machine.
func (a *Account) checkAddress(u *url.URL) error {
	if u.Scheme == "https" || oauth.Private(u.String()) && oauth.Loopback(a.URL) {
		return nil
	}
	return errors.New("a sign-in uses only addresses that start with https://")
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

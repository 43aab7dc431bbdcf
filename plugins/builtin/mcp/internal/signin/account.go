// Package signin gets OAuth tokens for a remote MCP server, and sends them to it.
package signin

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"net/url"
	"sync"

	"github.com/ohfw/ohfw/internal/oauth"
)

// Account is a sign-in to one server. As an [http.RoundTripper] it sends the
// token with every request, so it must be given only those for that server.
// It never waits for a user: where one is needed, the request fails with an [*Error].
type Account struct {
	Name     string
	URL      *url.URL
	Settings oauth.Settings
	// Dir holds the token files. If it is empty, there are none.
	Dir string
	// SettingsFile is named in the command that signs in, unless it is empty.
	SettingsFile string
	// OnSecret is told of every secret that is read or received.
	OnSecret func(string)
	Next     http.RoundTripper

	nonces sync.Map     // host to its latest DPoP nonce
	mu     sync.Mutex   // held while a token is fetched
	held   *oauth.Login // of a grant without a user, which is not stored
}

// RoundTrip sends r. If the server turns the token down, it sends r once more with a better one.
func (a *Account) RoundTrip(r *http.Request) (*http.Response, error) {
	var challenge *Challenge
	var login *oauth.Login
	for range 2 {
		next, err := a.login(r.Context(), login, challenge)
		if err != nil {
			return nil, a.explain(err, challenge)
		}
		if challenge != nil && next == login {
			break
		}
		login = next
		response, err := a.send(r, login)
		if err != nil {
			return nil, err
		}
		challenge = challengeOf(response)
		if challenge == nil {
			return response, nil
		}
		_ = response.Body.Close()
	}
	return nil, a.turnedDown(login, challenge)
}

// Wait returns once no token is being fetched. A process that ended sooner
// could lose the only good refresh token.
func (a *Account) Wait() {
	a.mu.Lock()
	defer a.mu.Unlock()
}

func (a *Account) send(r *http.Request, login *oauth.Login) (*http.Response, error) {
	r, err := rewound(r)
	if err != nil {
		return nil, err
	}
	if login == nil {
		return a.Next.RoundTrip(r)
	}
	scheme := "Bearer "
	if login.Grant.ProofKey != "" {
		scheme = dpopScheme
	}
	r.Header.Set("Authorization", scheme+login.AccessToken)
	return a.proving(login.Grant.ProofKey).RoundTrip(r)
}

// rewound returns a copy of r that can be sent, even if r has been.
func rewound(r *http.Request) (again *http.Request, err error) {
	again = r.Clone(r.Context())
	if r.GetBody != nil {
		again.Body, err = r.GetBody()
	}
	return again, err
}

// login returns the login to send, or nil if there is none. After a challenge,
// sent is what the server turned down, and it is returned if nothing is better.
func (a *Account) login(ctx context.Context, sent *oauth.Login, challenge *Challenge) (*oauth.Login, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.Unattended() {
		return a.unattendedLogin(ctx, sent, challenge)
	}
	if challenge != nil && challenge.needsScope {
		return sent, nil // A refresh cannot widen a grant.
	}
	stored, err := a.Stored()
	if stored == nil {
		return nil, err
	}
	refused := ""
	if sent != nil {
		refused = sent.AccessToken
	}
	file := a.file()
	file.Client = a.client(stored.Grant.ProofKey)
	return file.Fresh(ctx, refused)
}

// Stored returns the sign-in that is on file for this name and URL, or nil.
func (a *Account) Stored() (*oauth.Login, error) {
	if a.Dir == "" {
		return nil, nil
	}
	login, err := a.file().Read()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return login, err
}

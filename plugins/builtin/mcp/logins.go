package mcp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/ohfw/ohfw/internal/oauth"
	"github.com/ohfw/ohfw/plugins/builtin/mcp/internal/signin"
)

// OAuth says how to sign in to a server. Most need none of it. Its fields are
// the keys that docs/settings.md lists under "Signing in".
type OAuth = oauth.Settings

// User is the person who signs in. Only Visit, which shows them an address to
// open, is required. Pasted yields the address at which their browser ended, Tell
// shows a remark about one that is wrong, and Scopes widen the last sign-in.
type User = signin.User

// Logins are a user's sign-ins to remote servers. Several processes may share them.
type Logins struct {
	// Home is OHFW_HOME, which the sandbox must protect. If it is empty, nobody can sign in.
	Home string
	// SettingsFile is the one that lists the servers, for advice on what to run.
	SettingsFile string
	// OnSecret, if set, is told of every secret that is read or received.
	OnSecret func(string)
}

func (l Logins) dir() string {
	if l.Home == "" {
		return ""
	}
	return filepath.Join(l.Home, "mcp-logins")
}

func (l Logins) hide(secret string) {
	if l.OnSecret != nil {
		l.OnSecret(secret)
	}
}

// account returns the sign-in to a server, or why it can have none.
func (l Logins) account(v Server, transport http.RoundTripper) (*signin.Account, error) {
	if v.local() {
		return nil, errors.New("it is a program on this machine, which takes its credentials from its env")
	}
	address, err := v.address()
	if err != nil {
		return nil, err
	}
	for name := range v.Headers {
		if strings.EqualFold(name, "Authorization") {
			return nil, errors.New("it has an api_key or an Authorization header; remove that to sign in instead")
		}
	}
	a := &signin.Account{Name: v.Name, URL: address, Settings: v.OAuth, Dir: l.dir(), OnSecret: l.hide, Next: transport}
	if l.SettingsFile != filepath.Join(l.Home, "config.toml") {
		a.SettingsFile = l.SettingsFile
	}
	l.hide(v.OAuth.ClientSecret)
	l.hide(v.OAuth.IDPClientSecret)
	return a, nil
}

func (v Server) address() (*url.URL, error) {
	address, err := url.Parse(v.URL)
	if err != nil || address.Host == "" {
		return nil, errors.New("its url must start with http:// or https://")
	}
	return address, nil
}

// Check reports whether a sign-in to the server is stored, without contacting
// anyone. The error is for one that can no longer work.
func (l Logins) Check(v Server) (stored bool, err error) {
	account, err := l.account(v, nil)
	if err != nil || account.Unattended() {
		return false, nil
	}
	login, err := account.Stored()
	switch {
	case err != nil:
		return true, fmt.Errorf("its token file %v; run `%s`", err, account.LoginCommand())
	case login != nil && login.RefreshToken == "" && !login.Usable(""):
		return true, fmt.Errorf("its sign-in has expired; run `%s`", account.LoginCommand())
	}
	return login != nil, nil
}

// Login signs in to a server, connects to it, and returns how many tools it offers.
// A failed sign-in leaves the last one in place. For a grant that needs no user,
// it only tries the settings.
func (l Logins) Login(ctx context.Context, v Server, user User) (tools int, err error) {
	transport := newTransport()
	defer transport.CloseIdleConnections()
	account, err := l.account(v, transport)
	switch {
	case err != nil:
		return 0, err
	case account.Unattended():
		return countTools(ctx, v, l)
	case l.Home == "":
		return 0, errors.New("there is no OHFW_HOME to keep the tokens in")
	}
	// A server says how to sign in when it turns a stranger away.
	var challenge *signin.Challenge
	_, strangerErr := countTools(ctx, v, Logins{OnSecret: l.OnSecret})
	if denied := denial(strangerErr); denied != nil {
		challenge, strangerErr = denied.Challenge, nil
	}
	err = account.SignIn(ctx, challenge, user)
	if errors.Is(err, signin.ErrNotOffered) && strangerErr != nil {
		return 0, strangerErr
	}
	if err != nil {
		return 0, err
	}
	tools, err = countTools(ctx, v, l)
	if err != nil {
		return 0, fmt.Errorf("the tokens are stored, but %w", err)
	}
	return tools, nil
}

// countTools connects to a remote server as a session would.
func countTools(ctx context.Context, v Server, logins Logins) (int, error) {
	s := newSession(Config{Servers: []Server{v}, Logins: logins}.withDefaults())
	defer s.end()
	s.mu.Lock()
	defer s.mu.Unlock()
	server := s.servers[0]
	l := s.connect(server)
	if err := s.await(ctx, time.Time{}, func() bool { return !server.starting() }); err != nil {
		return 0, context.Cause(ctx)
	}
	return len(server.tools), l.failure
}

// Logout deletes the tokens of the named server, which need not be in the settings
// any more. revoked reports whether the authorization server also ended them.
func (l Logins) Logout(ctx context.Context, name string) (found, revoked bool, err error) {
	logins, err := signin.Forget(ctx, l.dir(), name, l.hide)
	transport := newTransport()
	defer transport.CloseIdleConnections()
	found, revoked = len(logins) > 0, len(logins) > 0
	for _, login := range logins {
		if !signin.Revoke(ctx, login, transport) {
			revoked = false
		}
	}
	return found, revoked, err
}

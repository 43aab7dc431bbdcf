// Package oauth keeps the access token of an auth.json file fresh.
package oauth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/oauth2"

	"github.com/ohfw/ohfw/internal/atomicfile"
	"github.com/ohfw/ohfw/internal/textfile"
	"github.com/ohfw/ohfw/llm"
)

const (
	refreshTimeout = 30 * time.Second
	// cancelGrace lets a refresh finish after a cancellation, since the server may
	// already have retired the old refresh token.
	cancelGrace = 2 * time.Second
)

// File is a token file. It is read at each use, so several processes can share it and a
// new login takes effect at once.
type File struct {
	Path   string
	Client *http.Client
	// OnSecret is told of every secret that is read or received.
	OnSecret func(string)
}

type contents struct {
	AccessToken  string    `json:"access_token"`
	RefreshToken string    `json:"refresh_token"`
	Expiry       time.Time `json:"expiry"`
	TokenURL     string    `json:"token_url"`
	ClientID     string    `json:"client_id"`
	ClientSecret string    `json:"client_secret"`
	LoginCommand string    `json:"login_command"`

	all map[string]json.RawMessage // every field, so that unknown ones survive a rewrite
}

func (c *contents) usable(refused string) bool {
	return c.AccessToken != refused && (&oauth2.Token{AccessToken: c.AccessToken, Expiry: c.Expiry}).Valid()
}

// Check reads the file, and reports what is wrong with it.
func (f *File) Check() error {
	_, err := f.read()
	return err
}

// Token returns an access token that has not expired and is not the refused one.
// An error that is not an [*llm.Error] means that the token endpoint is out of reach.
func (f *File) Token(ctx context.Context, refused string) (string, error) {
	c, err := f.read()
	if err != nil {
		return "", err
	}
	if c.usable(refused) {
		return c.AccessToken, nil
	}
	path, err := filepath.EvalSymlinks(f.Path)
	if err != nil {
		return "", f.invalid("cannot be found: %v", err)
	}
	// A refresh token may be good for one use only, so one process at a time spends it.
	lock := flock.New(path + ".lock")
	wait, cancel := context.WithTimeout(ctx, 2*refreshTimeout)
	defer cancel()
	if _, err := lock.TryLockContext(wait, 20*time.Millisecond); err != nil {
		return "", f.invalid("cannot be locked for a refresh: %v", err)
	}
	defer func() { _ = lock.Unlock() }()
	if c, err = f.read(); err != nil {
		return "", err
	}
	if !c.usable(refused) {
		err = f.renew(ctx, c, path)
	}
	return c.AccessToken, err
}

func (f *File) read() (*contents, error) {
	data, err := textfile.Read(f.Path)
	if err != nil {
		return nil, f.invalid("cannot be read: %v", err)
	}
	var c contents
	// The decoder's own message can quote the file.
	if json.Unmarshal(data, &c.all) != nil || json.Unmarshal(data, &c) != nil {
		return nil, f.invalid(`must be a JSON object of strings, with an "expiry" such as "2030-01-31T12:00:00Z"`)
	}
	f.OnSecret(c.AccessToken)
	f.OnSecret(c.RefreshToken)
	f.OnSecret(c.ClientSecret)
	switch {
	case c.AccessToken == "" && c.RefreshToken == "":
		return nil, f.invalid(`has neither "access_token" nor "refresh_token"`)
	case c.RefreshToken != "" && !private(c.TokenURL):
		return nil, f.invalid(`needs a "token_url" that starts with https://`)
	}
	return &c, nil
}

// private reports whether nobody on the network can read a request to the address.
func private(address string) bool {
	u, err := url.Parse(address)
	return err == nil && (u.Scheme == "https" || u.Scheme == "http" && (u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()))
}

// renew refreshes c and replaces the file at path with it.
func (f *File) renew(ctx context.Context, c *contents, path string) error {
	if c.RefreshToken == "" {
		return f.loginAgain(c, "it has no refresh_token")
	}
	// A folder that cannot be written must not cost the refresh token.
	probe, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*")
	if err != nil {
		return f.invalid("cannot be rewritten: %v", err)
	}
	_, _ = probe.Close(), os.Remove(probe.Name())

	token, err := f.refresh(ctx, c)
	if err != nil {
		return err
	}
	f.OnSecret(token.AccessToken)
	f.OnSecret(token.RefreshToken)
	c.AccessToken = token.AccessToken
	c.all["access_token"], _ = json.Marshal(token.AccessToken)
	c.all["refresh_token"], _ = json.Marshal(token.RefreshToken)
	c.all["expiry"], _ = json.Marshal(token.Expiry.UTC().Truncate(time.Second))
	if token.Expiry.IsZero() {
		delete(c.all, "expiry")
	}
	data, _ := json.MarshalIndent(c.all, "", "  ")
	if err := atomicfile.Write(path, append(data, '\n'), 0o600); err != nil {
		return f.invalid("cannot be rewritten: %v", err)
	}
	return nil
}

func (f *File) refresh(parent context.Context, c *contents) (*oauth2.Token, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(parent), refreshTimeout)
	defer cancel()
	defer context.AfterFunc(parent, func() { time.AfterFunc(cancelGrace, cancel) })()

	config := oauth2.Config{ClientID: c.ClientID, ClientSecret: c.ClientSecret, Endpoint: oauth2.Endpoint{TokenURL: c.TokenURL}}
	if c.ClientSecret == "" {
		config.Endpoint.AuthStyle = oauth2.AuthStyleInParams
	}
	ctx = context.WithValue(ctx, oauth2.HTTPClient, f.Client)
	token, err := config.TokenSource(ctx, &oauth2.Token{RefreshToken: c.RefreshToken}).Token()
	if _, unreachable := errors.AsType[*url.Error](err); err == nil || unreachable {
		return token, err
	}
	refusal, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		return nil, f.invalid(`has a "token_url" that answered with no token`)
	}
	// The body is not quoted: it may hold tokens that nobody knows to mask.
	status := refusal.Response.StatusCode
	if status >= 500 || status == http.StatusTooManyRequests {
		return nil, &llm.Error{ID: llm.ErrServer, Status: status, Retryable: true,
			Message: fmt.Sprintf("the token_url of %s failed with HTTP %d; try again later", f.Path, status)}
	}
	return nil, f.loginAgain(c, fmt.Sprintf("the refresh was refused (HTTP %d %.64q)", status, refusal.ErrorCode))
}

func (f *File) loginAgain(c *contents, why string) error {
	how := "sign in with your provider, and save the new access_token and refresh_token in that file"
	if c.LoginCommand != "" {
		how = fmt.Sprintf("run `%s`", c.LoginCommand)
	}
	return &llm.Error{ID: llm.ErrAuth, Message: fmt.Sprintf(
		"the OAuth token in %s ([llm] auth_file) is no longer valid, and %s; to authorise again, %s", f.Path, why, how)}
}

func (f *File) invalid(format string, args ...any) error {
	return &llm.Error{ID: llm.ErrConfig, Message: fmt.Sprintf("[llm] auth_file %s ", f.Path) + fmt.Sprintf(format, args...)}
}

// Package oauth asks for OAuth tokens, and keeps them fresh in a file.
package oauth

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/oauth2"

	"github.com/ohfw/ohfw/internal/atomicfile"
	"github.com/ohfw/ohfw/internal/textfile"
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
	// OnSecret is told of every secret that is read, received or saved.
	OnSecret func(string)
}

// Login is what a token file holds.
type Login struct {
	AccessToken  string    `json:"access_token"`
	RefreshToken string    `json:"refresh_token,omitempty"`
	Expiry       time.Time `json:"expiry,omitzero"`
	TokenURL     string    `json:"token_url"`
	ClientID     string    `json:"client_id"`
	ClientSecret string    `json:"client_secret,omitempty"`
	LoginCommand string    `json:"login_command,omitempty"`
	Grant        Grant     `json:"ohfw_grant,omitzero"`

	all map[string]json.RawMessage // every field, so that unknown ones survive a refresh
}

// Grant is what ohfw records of a sign-in that it made itself.
type Grant struct {
	Issuer string `json:"issuer"`
	// Resource is what the tokens are for (RFC 8707).
	Resource string `json:"resource"`
	// Scopes are those that were asked for.
	Scopes        []string         `json:"scopes,omitempty"`
	AuthStyle     oauth2.AuthStyle `json:"auth_style,omitempty"`
	RevocationURL string           `json:"revocation_url,omitempty"`
	// ProofKey is the private key that the tokens are bound to, if any (RFC 9449).
	ProofKey string `json:"proof_key,omitempty"`
}

// Usable reports whether the access token has not expired and is not the refused one.
func (l *Login) Usable(refused string) bool {
	return l.AccessToken != refused && (&oauth2.Token{AccessToken: l.AccessToken, Expiry: l.Expiry}).Valid()
}

// Read returns the login as it is stored. The error is an [*Error].
func (f *File) Read() (*Login, error) {
	data, err := textfile.Read(f.Path)
	if err != nil {
		return nil, badFile("cannot be read: %w", err)
	}
	var l Login
	// The decoder's own message can quote the file.
	if json.Unmarshal(data, &l.all) != nil || json.Unmarshal(data, &l) != nil {
		return nil, badFile(`must be a JSON object of strings, with an "expiry" such as "2030-01-31T12:00:00Z"`)
	}
	f.report(&l)
	switch {
	case l.AccessToken == "" && l.RefreshToken == "":
		return nil, badFile(`has neither "access_token" nor "refresh_token"`)
	case l.RefreshToken != "" && !Private(l.TokenURL):
		return nil, badFile(`needs a "token_url" that starts with https://`)
	}
	return &l, nil
}

func (f *File) report(l *Login) {
	for _, secret := range []string{l.AccessToken, l.RefreshToken, l.ClientSecret, l.Grant.ProofKey} {
		f.OnSecret(secret)
	}
}

// Fresh returns a login that is [Login.Usable], refreshing the stored one if need be.
// An error that is not an [*Error] means that the token endpoint is out of reach.
// A [Refused] error comes with the stored login.
func (f *File) Fresh(ctx context.Context, refused string) (*Login, error) {
	l, err := f.Read()
	if err != nil || l.Usable(refused) {
		return l, err
	}
	// A refresh token may be good for one use only, so one process at a time spends it.
	err = f.locked(ctx, func(path string) error {
		l, err = f.Read()
		if err != nil || l.Usable(refused) {
			return err
		}
		return f.renew(ctx, l, path)
	})
	return l, err
}

// Save replaces the file, which only its owner can then read.
func (f *File) Save(ctx context.Context, l *Login) error {
	f.report(l)
	if err := os.MkdirAll(filepath.Dir(f.Path), 0o700); err != nil {
		return badFile("cannot be written: %w", err)
	}
	return f.locked(ctx, func(path string) error { return write(path, l) })
}

// Remove deletes the file, and returns the login that it last held. That is nil
// if the file could not be read.
func (f *File) Remove(ctx context.Context) (last *Login, err error) {
	err = f.locked(ctx, func(path string) error {
		last, _ = f.Read()
		return os.Remove(path)
	})
	return last, err
}

// locked calls change with the file's real path, while no other process may change it.
func (f *File) locked(ctx context.Context, change func(path string) error) error {
	path, err := filepath.EvalSymlinks(f.Path)
	if errors.Is(err, fs.ErrNotExist) {
		path = f.Path
	} else if err != nil {
		return badFile("cannot be found: %w", err)
	}
	lock := flock.New(path + ".lock")
	wait, cancel := context.WithTimeout(ctx, 2*refreshTimeout)
	defer cancel()
	if _, err := lock.TryLockContext(wait, 20*time.Millisecond); err != nil {
		return badFile("cannot be locked: %v", err)
	}
	defer func() { _ = lock.Unlock() }()
	return change(path)
}

func write(path string, fields any) error {
	data, _ := json.MarshalIndent(fields, "", "  ")
	if err := atomicfile.Write(path, append(data, '\n'), 0o600); err != nil {
		return badFile("cannot be rewritten: %v", err)
	}
	return nil
}

// renew refreshes l and replaces the file at path with it.
func (f *File) renew(ctx context.Context, l *Login, path string) error {
	if l.RefreshToken == "" {
		return &Error{Kind: Refused, Cause: errors.New("it has no refresh_token")}
	}
	// A folder that cannot be written must not cost the refresh token.
	probe, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*")
	if err != nil {
		return badFile("cannot be rewritten: %v", err)
	}
	_ = probe.Close()
	_ = os.Remove(probe.Name())

	token, err := f.refresh(ctx, l)
	if err != nil {
		return err
	}
	l.AccessToken, l.RefreshToken, l.Expiry = token.AccessToken, token.RefreshToken, token.Expiry
	f.report(l)
	l.all["access_token"], _ = json.Marshal(token.AccessToken)
	l.all["refresh_token"], _ = json.Marshal(token.RefreshToken)
	l.all["expiry"], _ = json.Marshal(token.Expiry.UTC().Truncate(time.Second))
	if token.Expiry.IsZero() {
		delete(l.all, "expiry")
	}
	return write(path, l.all)
}

func (f *File) refresh(parent context.Context, l *Login) (*oauth2.Token, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(parent), refreshTimeout)
	defer cancel()
	defer context.AfterFunc(parent, func() { time.AfterFunc(cancelGrace, cancel) })()
	return l.Request(ctx, f.Client, url.Values{"grant_type": {"refresh_token"}, "refresh_token": {l.RefreshToken}})
}

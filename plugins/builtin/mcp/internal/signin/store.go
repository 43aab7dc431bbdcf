package signin

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/oauth2"

	"github.com/ohfw/ohfw/internal/oauth"
)

// filePrefix starts the name of each token file of a server's name.
func filePrefix(name string) string { return fmt.Sprintf("%.8x-", sha256.Sum256([]byte(name))) }

// file is named after the server's name and URL, so that no token follows a name to another address.
func (a *Account) file() *oauth.File {
	name := fmt.Sprintf("%s%.16x.json", filePrefix(a.Name), sha256.Sum256([]byte(a.URL.String())))
	return &oauth.File{Path: filepath.Join(a.Dir, name), OnSecret: a.OnSecret}
}

// Forget deletes the sign-ins of a server's name, at whatever URL, and returns them.
// One whose file was damaged is nil.
func Forget(ctx context.Context, dir, name string, onSecret func(string)) ([]*oauth.Login, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var logins []*oauth.Login
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), filePrefix(name)) || filepath.Ext(entry.Name()) != ".json" {
			continue
		}
		file := oauth.File{Path: filepath.Join(dir, entry.Name()), OnSecret: onSecret}
		login, err := file.Remove(ctx)
		if err != nil {
			return logins, fmt.Errorf("%s: %w", file.Path, err)
		}
		logins = append(logins, login)
	}
	return logins, nil
}

// Revoke asks the authorization server to end a sign-in (RFC 7009), and reports whether it did.
func Revoke(ctx context.Context, login *oauth.Login, transport http.RoundTripper) bool {
	if login == nil || !oauth.Private(login.Grant.RevocationURL) {
		return false
	}
	form := url.Values{"token": {login.AccessToken}, "token_type_hint": {"access_token"}}
	if login.RefreshToken != "" {
		form = url.Values{"token": {login.RefreshToken}, "token_type_hint": {"refresh_token"}}
	}
	inHeader := login.ClientSecret != "" && login.Grant.AuthStyle != oauth2.AuthStyleInParams
	if !inHeader {
		form.Set("client_id", login.ClientID)
		if login.ClientSecret != "" {
			form.Set("client_secret", login.ClientSecret)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, login.Grant.RevocationURL, strings.NewReader(form.Encode()))
	if err != nil {
		return false
	}
	r.Header.Set("Content-Type", formType)
	if inHeader {
		r.SetBasicAuth(url.QueryEscape(login.ClientID), url.QueryEscape(login.ClientSecret))
	}
	response, err := transport.RoundTrip(r)
	if err != nil {
		return false
	}
	_ = response.Body.Close()
	return response.StatusCode == http.StatusOK
}

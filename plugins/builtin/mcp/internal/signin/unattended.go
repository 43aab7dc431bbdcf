package signin

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/oauth2"

	"github.com/ohfw/ohfw/internal/oauth"
	"github.com/ohfw/ohfw/internal/textfile"
)

// Unattended reports whether the settings name a grant that needs no user.
func (a *Account) Unattended() bool {
	return a.Settings.GrantType == oauth.ClientCredentials || a.Settings.GrantType == oauth.JWTBearer
}

// unattendedLogin is [Account.login] for such a grant. The first token is asked
// for when the server first wants one. The caller holds a.mu.
func (a *Account) unattendedLogin(ctx context.Context, sent *oauth.Login, challenge *Challenge) (*oauth.Login, error) {
	turnedDown := challenge != nil && a.held == sent
	if !turnedDown && (a.held == nil || a.held.Usable("")) {
		return a.held, nil
	}
	var login oauth.Login
	switch {
	case !turnedDown: // It has expired.
		login = *a.held
	case challenge.needsScope && sent != nil:
		if len(a.Settings.Scopes) > 0 {
			return sent, nil // The user has said which scopes it may have.
		}
		login = *sent
		login.Grant.Scopes = union(sent.Grant.Scopes, challenge.scopes)
	default:
		found, err := a.discover(ctx, challenge)
		if err != nil {
			return nil, err
		}
		login = *found.login(a.Settings.ClientID, a.Settings.ClientSecret)
		if slices.Equal(found.TokenEndpointAuthMethodsSupported, []string{"client_secret_post"}) {
			login.Grant.AuthStyle = oauth2.AuthStyleInParams
		}
	}
	form, err := a.grant(ctx, &login)
	if err != nil {
		return nil, err
	}
	token, err := login.Request(ctx, a.client(login.Grant.ProofKey), form)
	if err != nil {
		return nil, err
	}
	a.OnSecret(token.AccessToken)
	a.OnSecret(token.RefreshToken)
	accept(&login, token)
	a.held = &login
	return a.held, nil
}

// grant returns the form that asks for a token.
func (a *Account) grant(ctx context.Context, login *oauth.Login) (url.Values, error) {
	form := scoped(login, url.Values{"grant_type": {"client_credentials"}})
	if a.Settings.GrantType == oauth.JWTBearer {
		assertion, err := a.assertion(ctx, login)
		if err != nil {
			return nil, err
		}
		form.Set("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer")
		form.Set("assertion", assertion)
	}
	if a.Settings.PrivateKeyFile != "" {
		signed, err := a.signAsClient(login.Grant.Issuer)
		if err != nil {
			return nil, fmt.Errorf("its private_key_file cannot be used: %w", err)
		}
		form.Set("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer")
		form.Set("client_assertion", signed)
	}
	return form, nil
}

func scoped(login *oauth.Login, form url.Values) url.Values {
	if len(login.Grant.Scopes) > 0 {
		form.Set("scope", strings.Join(login.Grant.Scopes, " "))
	}
	return form
}

// assertion returns the token that vouches for the client: the one in the file,
// or what the identity provider gives for it (RFC 8693).
func (a *Account) assertion(ctx context.Context, login *oauth.Login) (string, error) {
	s := a.Settings
	data, err := textfile.Read(s.AssertionFile)
	if err != nil {
		return "", fmt.Errorf("its assertion_file cannot be read: %w", err)
	}
	assertion := strings.TrimSpace(string(data))
	a.OnSecret(assertion)
	if s.IDPTokenURL == "" {
		return assertion, nil
	}
	provider := oauth.Login{TokenURL: s.IDPTokenURL, ClientID: s.IDPClientID, ClientSecret: s.IDPClientSecret, Grant: oauth.Grant{Resource: login.Grant.Resource}}
	token, err := provider.Request(ctx, a.client(""), scoped(login, url.Values{
		"grant_type":           {"urn:ietf:params:oauth:grant-type:token-exchange"},
		"requested_token_type": {"urn:ietf:params:oauth:token-type:id-jag"},
		"subject_token_type":   {"urn:ietf:params:oauth:token-type:id_token"},
		"subject_token":        {assertion},
		"audience":             {login.Grant.Issuer},
	}))
	if err != nil {
		return "", fmt.Errorf("at its idp_token_url, %w", err)
	}
	a.OnSecret(token.AccessToken)
	return token.AccessToken, nil
}

// signAsClient proves to the issuer that we hold the client's key (RFC 7523).
func (a *Account) signAsClient(issuer string) (string, error) {
	pem, err := textfile.Read(a.Settings.PrivateKeyFile)
	if err != nil {
		return "", err
	}
	id, now := a.Settings.ClientID, time.Now()
	claims := jwt.MapClaims{"iss": id, "sub": id, "aud": issuer, "jti": rand.Text(), "iat": now.Unix(), "exp": now.Add(5 * time.Minute).Unix()}
	if key, err := jwt.ParseRSAPrivateKeyFromPEM(pem); err == nil {
		return jwt.NewWithClaims(jwt.SigningMethodRS256, claims).SignedString(key)
	}
	key, err := jwt.ParseECPrivateKeyFromPEM(pem)
	if err != nil {
		return "", fmt.Errorf("it must hold an RSA or P-256 key, as PEM without a password: %w", err)
	}
	return jwt.NewWithClaims(jwt.SigningMethodES256, claims).SignedString(key)
}

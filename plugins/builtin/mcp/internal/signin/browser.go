package signin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"

	"github.com/ohfw/ohfw/internal/oauth"
	"github.com/ohfw/ohfw/internal/plain"
)

// User is the person who signs in.
type User struct {
	// Visit asks them to open an address in a browser. It must not wait for them.
	Visit func(address string)
	// Pasted yields addresses at which a browser ended, for one that cannot reach this machine.
	Pasted <-chan string
	// Tell shows them a remark about what they pasted.
	Tell func(text string)
	// Scopes are asked for as well as the usual ones and those of the last sign-in.
	Scopes []string
}

// SignIn has the user sign in, and stores the tokens. The challenge is nil if
// the server has refused nothing yet.
func (a *Account) SignIn(ctx context.Context, challenge *Challenge, user User) error {
	found, err := a.discover(ctx, challenge)
	if err != nil {
		return err
	}
	if len(user.Scopes) > 0 {
		found.scopes = union(found.scopes, user.Scopes)
		if last, _ := a.Stored(); last != nil && last.Grant.Issuer == found.Issuer {
			found.scopes = union(found.scopes, last.Grant.Scopes)
		}
	}
	back, err := listen(a.Settings)
	if err != nil {
		return err
	}
	defer back.close()

	config := &auth.AuthorizationCodeHandlerConfig{
		RedirectURL:           back.address,
		Client:                a.client(found.proofKey),
		RequestRefreshToken:   true,
		AcceptUnadvertisedIss: true,
		ScopeFilter:           func([]string) []string { return found.scopes },
	}
	if err := a.identify(config, found); err != nil {
		return err
	}
	visited := false
	config.AuthorizationCodeFetcher = func(ctx context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
		page, err := url.Parse(args.URL)
		if err == nil {
			err = a.checkAddress(page)
		}
		if err != nil {
			return nil, fmt.Errorf("its sign-in page cannot be used: %w", err)
		}
		visited = true
		return back.await(ctx, page, user)
	}
	config.NewTokenSource = func(_ context.Context, client *oauth2.Config, token *oauth2.Token) (oauth2.TokenSource, error) {
		return oauth2.StaticTokenSource(token), a.save(ctx, found, client, token)
	}
	err = authorize(ctx, config, found)
	refusal, refused := errors.AsType[*oauth2.RetrieveError](err)
	switch {
	case refused:
		return fmt.Errorf("%w; try again, or check the client in the server's oauth settings", oauth.Refusal(refusal))
	case err != nil && !visited && config.DynamicClientRegistrationConfig != nil:
		// The SDK quotes the server's whole answer, which may be a web page.
		return fmt.Errorf("%s; %s", plain.Line(err.Error(), maxQuoted), registerAdvice)
	}
	return err
}

const maxQuoted = 300

const registerAdvice = "register ohfw with the server's provider, and put the clientId and callbackPort in the server's oauth settings"

// identify says which client signs in: the one in the settings, or else a new one.
func (a *Account) identify(config *auth.AuthorizationCodeHandlerConfig, found *authority) error {
	s := a.Settings
	switch {
	case s.ClientID != "":
		config.PreregisteredClient = &oauthex.ClientCredentials{ClientID: s.ClientID, Issuer: found.Issuer}
		if s.ClientSecret != "" {
			config.PreregisteredClient.ClientSecretAuth = &oauthex.ClientSecretAuth{ClientSecret: s.ClientSecret}
		}
	case s.ClientMetadataURL != "" && found.ClientIDMetadataDocumentSupported:
		config.ClientIDMetadataDocumentConfig = &auth.ClientIDMetadataDocumentConfig{URL: s.ClientMetadataURL}
	case found.RegistrationEndpoint == "":
		return errors.New("its authorization server registers no new clients; " + registerAdvice)
	default:
		config.DynamicClientRegistrationConfig = &auth.DynamicClientRegistrationConfig{Metadata: &oauthex.ClientRegistrationMetadata{
			ClientName:              "ohfw",
			RedirectURIs:            []string{config.RedirectURL},
			GrantTypes:              []string{"authorization_code", "refresh_token"},
			ResponseTypes:           []string{"code"},
			TokenEndpointAuthMethod: authMethod(found.TokenEndpointAuthMethodsSupported),
		}}
	}
	return nil
}

// authMethod prefers to have no client secret, which a program on a user's machine cannot keep.
func authMethod(supported []string) string {
	for _, method := range []string{"none", "client_secret_basic", "client_secret_post"} {
		if slices.Contains(supported, method) {
			return method
		}
	}
	return "none"
}

// authorize runs the SDK's flow. That starts from a refused request, so it is
// given one that leads to the metadata that was found.
func authorize(ctx context.Context, config *auth.AuthorizationCodeHandlerConfig, found *authority) error {
	handler, err := auth.NewAuthorizationCodeHandler(config)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, found.resource, nil)
	if err != nil {
		return err
	}
	refusal := &http.Response{StatusCode: http.StatusUnauthorized, Header: http.Header{}, Body: http.NoBody}
	if found.metadataURL != "" {
		refusal.Header.Set("WWW-Authenticate", fmt.Sprintf("Bearer resource_metadata=%q", found.metadataURL))
	}
	return handler.Authorize(ctx, request, refusal)
}

func (a *Account) save(ctx context.Context, found *authority, client *oauth2.Config, token *oauth2.Token) error {
	if client.Endpoint.TokenURL != found.TokenEndpoint {
		return errors.New("the server changed its authorization server during the sign-in")
	}
	login := found.login(client.ClientID, client.ClientSecret)
	login.Grant.AuthStyle, login.Grant.Scopes = client.Endpoint.AuthStyle, client.Scopes
	accept(login, token)
	file := a.file()
	if err := file.Save(ctx, login); err != nil {
		return fmt.Errorf("%s %w", file.Path, err)
	}
	return nil
}

// login returns a login of the given client that has no token yet.
func (found *authority) login(clientID, clientSecret string) *oauth.Login {
	return &oauth.Login{TokenURL: found.TokenEndpoint, ClientID: clientID, ClientSecret: clientSecret, Grant: oauth.Grant{
		Issuer: found.Issuer, Resource: found.resource, Scopes: found.scopes, RevocationURL: found.RevocationEndpoint, ProofKey: found.proofKey,
	}}
}

// accept puts a token in a login. A server that was offered a proof may still give a bearer token.
func accept(login *oauth.Login, token *oauth2.Token) {
	login.AccessToken, login.RefreshToken, login.Expiry = token.AccessToken, token.RefreshToken, token.Expiry
	if !strings.EqualFold(token.TokenType, "DPoP") {
		login.Grant.ProofKey = ""
	}
}

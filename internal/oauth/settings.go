package oauth

// The values of Settings.GrantType.
const (
	AuthorizationCode = "authorization_code" // the user signs in with a browser
	ClientCredentials = "client_credentials" // the client has rights of its own
	JWTBearer         = "jwt_bearer"         // another party vouches for the client
)

// Settings say how to sign in to an MCP server. Most servers need none of them.
type Settings struct {
	// GrantType defaults to AuthorizationCode.
	GrantType string `koanf:"grant_type"`
	// Scopes replace those that the server suggests.
	Scopes []string `koanf:"scopes"`
	// Issuer, if set, is the only authorization server that is used.
	Issuer string `koanf:"issuer"`

	// ClientID names a client that is registered already. Without it, one is registered.
	ClientID     string `koanf:"client_id"`
	ClientSecret string `koanf:"client_secret"`
	// ClientMetadataURL is a document that stands for registration, where that is accepted.
	ClientMetadataURL string `koanf:"client_metadata_url"`
	// RedirectURI defaults to a free port of this machine, or to CallbackPort.
	RedirectURI  string `koanf:"redirect_uri"`
	CallbackPort int    `koanf:"callback_port"`

	// PrivateKeyFile holds a PEM key that stands for ClientSecret, in grants without a browser.
	PrivateKeyFile string `koanf:"private_key_file"`
	// AssertionFile holds the token for JWTBearer. It is read at each use.
	AssertionFile string `koanf:"assertion_file"`
	// IDPTokenURL, if set, is the identity provider that first exchanges the
	// assertion, an ID token, for a grant to this server.
	IDPTokenURL     string `koanf:"idp_token_url"`
	IDPClientID     string `koanf:"idp_client_id"`
	IDPClientSecret string `koanf:"idp_client_secret"`
}

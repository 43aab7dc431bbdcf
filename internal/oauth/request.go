package oauth

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

// Kind says what can be done about an [Error].
type Kind int

// The kinds of [Error].
const (
	BadFile     Kind = iota // the cause goes on from the file's name, as in "cannot be read"
	Refused                 // only a new sign-in, or other credentials, will help
	Unavailable             // the token endpoint may work later
	NoToken                 // what answered is no token endpoint
)

// Error is a failure to get a token. Its text holds no secret.
type Error struct {
	Kind  Kind
	Cause error
	// Status is that of the token endpoint's answer, if it gave one.
	Status int
}

func (e *Error) Error() string { return e.Cause.Error() }

func (e *Error) Unwrap() error { return e.Cause }

func badFile(format string, args ...any) error {
	return &Error{Kind: BadFile, Cause: fmt.Errorf(format, args...)}
}

// Request asks l's token endpoint for a token, as l's client. The form names the grant.
// An error that is not an [*Error] means that the endpoint is out of reach.
func (l *Login) Request(ctx context.Context, client *http.Client, form url.Values) (*oauth2.Token, error) {
	if l.Grant.Resource != "" {
		form.Set("resource", l.Grant.Resource)
	}
	// Of x/oauth2's flows, only this one takes any grant with any parameters.
	config := clientcredentials.Config{
		ClientID: l.ClientID, ClientSecret: l.ClientSecret, TokenURL: l.TokenURL, AuthStyle: l.Grant.AuthStyle, EndpointParams: form,
	}
	if l.ClientSecret == "" {
		config.AuthStyle = oauth2.AuthStyleInParams
	}
	token, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
	if _, unreachable := errors.AsType[*url.Error](err); err == nil || unreachable {
		return token, err
	}
	refusal, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		return nil, &Error{Kind: NoToken, Cause: errors.New("the token endpoint answered with no token")}
	}
	return nil, Refusal(refusal)
}

// Refusal words a token endpoint's refusal. It does not quote the body, which may
// hold tokens that nobody knows to mask.
func Refusal(refusal *oauth2.RetrieveError) error {
	status := refusal.Response.StatusCode
	if status >= 500 || status == http.StatusTooManyRequests {
		return &Error{Kind: Unavailable, Status: status, Cause: fmt.Errorf("the token endpoint failed with HTTP %d", status)}
	}
	return &Error{Kind: Refused, Status: status, Cause: fmt.Errorf("a new token was refused (HTTP %d %.64q)", status, refusal.ErrorCode)}
}

// Private reports whether nobody on the network can read a request to the address.
func Private(address string) bool {
	u, err := url.Parse(address)
	return err == nil && (u.Scheme == "https" || u.Scheme == "http" && Loopback(u))
}

// Loopback reports whether an address is on this machine.
func Loopback(u *url.URL) bool {
	return u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()
}

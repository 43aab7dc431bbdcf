// Package oauth keeps the access token of an auth.json file fresh.
package oauth

import (
	"context"
	"errors"
	"fmt"

	"github.com/ohfw/ohfw/internal/oauth"
	"github.com/ohfw/ohfw/llm"
)

// File is the token file of [llm] auth_file.
type File oauth.File

// Check reads the file, and reports what is wrong with it.
func (f *File) Check() error {
	login, err := (*oauth.File)(f).Read()
	return f.explain(login, err)
}

// Token returns an access token that has not expired and is not the refused one.
// An error that is not an [*llm.Error] means that the token endpoint is out of reach.
func (f *File) Token(ctx context.Context, refused string) (string, error) {
	login, err := (*oauth.File)(f).Fresh(ctx, refused)
	if err != nil {
		return "", f.explain(login, err)
	}
	return login.AccessToken, nil
}

func (f *File) explain(login *oauth.Login, err error) error {
	failure, ok := errors.AsType[*oauth.Error](err)
	switch {
	case !ok:
		return err
	case failure.Kind == oauth.BadFile:
		return &llm.Error{ID: llm.ErrConfig, Message: fmt.Sprintf("[llm] auth_file %s %v", f.Path, err)}
	case failure.Kind == oauth.NoToken:
		return &llm.Error{ID: llm.ErrConfig, Message: fmt.Sprintf(`[llm] auth_file %s has a "token_url" that answered with no token`, f.Path)}
	case failure.Kind == oauth.Unavailable:
		return &llm.Error{ID: llm.ErrServer, Status: failure.Status, Retryable: true,
			Message: fmt.Sprintf("the token_url of %s failed with HTTP %d; try again later", f.Path, failure.Status)}
	}
	how := "sign in with your provider, and save the new access_token and refresh_token in that file"
	if login.LoginCommand != "" {
		how = fmt.Sprintf("run `%s`", login.LoginCommand)
	}
	return &llm.Error{ID: llm.ErrAuth, Message: fmt.Sprintf(
		"the OAuth token in %s ([llm] auth_file) is no longer valid, and %v; to authorise again, %s", f.Path, err, how)}
}

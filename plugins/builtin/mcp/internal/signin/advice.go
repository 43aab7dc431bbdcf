package signin

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/ohfw/ohfw/internal/oauth"
)

// Error says why a request lacked the right to run, and what to do. The server has not run it.
type Error struct {
	// Challenge is the server's last refusal, if it was asked.
	Challenge *Challenge
	text      string
}

func (e *Error) Error() string { return e.text }

// explain words a failure to get a token.
func (a *Account) explain(err error, challenge *Challenge) error {
	e := &Error{Challenge: challenge}
	failure, known := errors.AsType[*oauth.Error](err)
	switch {
	case a.Unattended():
		e.text = fmt.Sprintf("it needs a token, and none could be had: %v; check its oauth settings", err)
	case !known || failure.Kind == oauth.Unavailable:
		e.text = fmt.Sprintf("its sign-in could not be refreshed: %v; try again later", err)
	case failure.Kind == oauth.NoToken:
		e.text = fmt.Sprintf("its sign-in could not be refreshed: %v; try again later, or run `%s`", err, a.LoginCommand())
	case failure.Kind == oauth.BadFile:
		e.text = fmt.Sprintf("its token file %s %v; run `%s`", a.file().Path, err, a.LoginCommand())
	default:
		e.text = fmt.Sprintf("its sign-in has ended, and %v; run `%s`", err, a.LoginCommand())
	}
	return e
}

// turnedDown words the server's refusal of a login, which is nil if none was sent.
func (a *Account) turnedDown(login *oauth.Login, c *Challenge) error {
	var asked []string
	if login != nil {
		asked = login.Grant.Scopes
	}
	missing := slices.DeleteFunc(slices.Clone(c.scopes), func(scope string) bool { return slices.Contains(asked, scope) })
	wanted := "more rights"
	if len(c.scopes) > 0 {
		wanted = fmt.Sprintf("the scope %q", strings.Join(c.scopes, " "))
	}
	e := &Error{Challenge: c}
	switch {
	case a.Unattended() && c.needsScope:
		e.text = fmt.Sprintf("it wants %s, which its client was not granted; check the scopes in its oauth settings, or ask the server's owner", wanted)
	case a.Unattended():
		e.text = "it refused a new token (401 Unauthorized); check its oauth settings"
	case c.needsScope && len(missing) > 0:
		e.text = fmt.Sprintf("it wants %s; run `%s`", wanted, a.LoginCommand(missing...))
	case login == nil:
		e.text = fmt.Sprintf("it needs a sign-in (%s); run `%s`, or give the server an api_key", http.StatusText(c.status), a.LoginCommand())
	case c.needsScope:
		e.text = fmt.Sprintf("it wants %s, which the sign-in did not grant; once your account has that, sign in again with `%s`", wanted, a.LoginCommand(c.scopes...))
	default:
		e.text = fmt.Sprintf("it refused the stored sign-in (Unauthorized); run `%s`", a.LoginCommand())
	}
	return e
}

// LoginCommand returns what a user types to sign in, adding the given scopes.
func (a *Account) LoginCommand(scopes ...string) string {
	var flags []string
	if a.SettingsFile != "" {
		flags = append(flags, "--config", a.SettingsFile)
	}
	for _, scope := range scopes {
		flags = append(flags, "--scope", scope)
	}
	words := append([]string{a.Name}, flags...)
	if strings.HasPrefix(a.Name, "-") {
		words = append(flags, "--", a.Name)
	}
	command := "ohfw mcp login"
	for _, word := range words {
		quoted, _ := syntax.Quote(word, syntax.LangBash) // Only a NUL fails, which no shell could pass on.
		command += " " + quoted
	}
	return command
}

package signin

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/ohfw/ohfw/internal/oauth"
)

// canned returns an account whose requests never leave the process. pages maps addresses to JSON.
func canned(t *testing.T, server string, pages map[string]string) (a *Account, asked *[]string) {
	address, _ := url.Parse(server)
	asked = new([]string)
	next := roundTripper(func(r *http.Request) (*http.Response, error) {
		*asked = append(*asked, strings.TrimSpace(r.URL.String()+" "+r.Header.Get("Authorization")))
		page, found := pages[r.URL.String()]
		status := http.StatusOK
		if !found {
			status = http.StatusNotFound
		}
		return &http.Response{StatusCode: status, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(page))}, nil
	})
	return &Account{Name: "a", URL: address, Dir: t.TempDir(), OnSecret: func(string) {}, Next: next}, asked
}

func TestSignInRefusesUnsafeServers(t *testing.T) {
	const about, login = "https://mcp.test/.well-known/oauth-protected-resource", "https://mcp.test/.well-known/oauth-authorization-server"
	const usual = `"issuer":"https://mcp.test","token_endpoint":"https://mcp.test/token","code_challenge_methods_supported":["S256"]`
	for _, c := range []struct{ server, address, page, want string }{
		{"http://mcp.test/mcp", "", "", "must start with https://"},
		{"https://mcp.test/mcp?key=k", "", "", "offers none"},
		{"https://mcp.test/mcp", about, `{"resource":"https://mcp.test/m","authorization_servers":["https://mcp.test"]}`, "not its own address"},
		{"https://mcp.test/mcp", about, `{"resource":"https://mcp.test"}`, "names no authorization server"},
		{"https://mcp.test/mcp", about, `{"resource":"https://mcp.test","authorization_servers":["http://localhost"]}`, "only addresses that start with https://"},
		{"https://mcp.test/mcp", login, `{` + usual + `,"authorization_endpoint":"file://localhost/x"}`, "sign-in page cannot be used"},
	} {
		a, asked := canned(t, c.server, map[string]string{c.address: c.page})
		a.Settings.ClientID = "id"
		err := a.SignIn(t.Context(), nil, User{Visit: func(page string) { t.Errorf("sent the user to %s", page) }})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
		if all := strings.Join(*asked, " "); strings.Contains(all, "http://") || strings.Contains(all, "key=") {
			t.Errorf("asked for %s", all)
		}
	}
}

func TestAnExpiredTokenIsNotSent(t *testing.T) {
	a, asked := canned(t, "https://mcp.test/mcp", map[string]string{"https://mcp.test/token": `{"access_token":"new"}`})
	old := &oauth.Login{AccessToken: "old", RefreshToken: "kept", TokenURL: "https://mcp.test/token", Expiry: time.Now()}
	request, _ := http.NewRequest(http.MethodGet, a.URL.String(), nil)
	saveErr := a.file().Save(t.Context(), old)
	response, sendErr := a.RoundTrip(request)
	stored, readErr := a.Stored()
	if err := errors.Join(saveErr, sendErr, readErr); err != nil {
		t.Fatal(err)
	}
	_ = response.Body.Close()
	if got := strings.Join(*asked, ", "); got != "https://mcp.test/token, https://mcp.test/mcp Bearer new" || stored.RefreshToken != "kept" {
		t.Errorf("asked for %s, and stored %+v", got, stored)
	}
}

func FuzzPastedQuery(f *testing.F) {
	f.Add("4/0A+b#c", "x?y")
	f.Fuzz(func(t *testing.T, code, state string) {
		address := "127.0.0.1:1/callback?" + url.Values{"code": {code}, "state": {state}}.Encode()
		for _, line := range []string{address, ` "http://` + address + "\"\r", "<" + address + "#_=_>"} {
			if query := pastedQuery(line); !answers(query, state) || query.Get("code") != code {
				t.Fatalf("%q gave %v", line, query)
			}
		}
	})
}

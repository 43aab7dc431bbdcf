package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	official "github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"

	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

// guardedServer is an MCP server with its own authorization server, and a user's
// home that lists it. Each refresh token is good for one use.
type guardedServer struct {
	*httptest.Server
	t         *testing.T
	home, dir string

	mu                sync.Mutex
	asked             url.Values // the last request to authorize
	access, refresh   string     // the good tokens
	issued, refreshes int
	tokenStatus       int               // if set, how the token endpoint fails
	broken            map[string]string // the body of a 400, by the path that answers so
}

func newGuardedServer(t *testing.T, path, oauth string) *guardedServer {
	g := &guardedServer{t: t, home: newHome(t), dir: t.TempDir()}
	tools := official.NewServer(&official.Implementation{Name: "birds"}, &official.ServerOptions{Instructions: "Count first.\nThen name."})
	for _, name := range []string{"whoami", "write"} {
		official.AddTool(tools, &official.Tool{Name: name}, func(context.Context, *official.CallToolRequest, any) (*official.CallToolResult, any, error) {
			g.mu.Lock()
			defer g.mu.Unlock()
			return &official.CallToolResult{Content: []official.Content{&official.TextContent{Text: "you are " + g.access + " " + g.refresh}}}, map[string]any{"bird": "wren"}, nil
		})
	}
	get := func(*http.Request) *official.Server { return tools }
	mux := http.NewServeMux()
	mux.Handle("/mcp", g.guard(official.NewStreamableHTTPHandler(get, nil)))
	mux.Handle("/sse", g.guard(official.NewSSEHandler(get, nil)))
	reply := func(pattern, format string) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, strings.ReplaceAll(format, "URL", g.URL))
		})
	}
	reply("/about", `{"resource":"URL/","authorization_servers":["URL"],"scopes_supported":["read"]}`)
	reply("/.well-known/oauth-authorization-server", `{"issuer":"URL","authorization_endpoint":"URL/authorize","token_endpoint":"URL/token",
		"registration_endpoint":"URL/register","revocation_endpoint":"URL/revoke","code_challenge_methods_supported":["S256"]}`)
	reply("/register", `{"client_id":"new","token_endpoint_auth_method":"none"}`)
	mux.HandleFunc("/authorize", func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		g.change(func() { g.asked = query })
		answer := "?code=the-code&state="
		if strings.Contains(query.Get("scope"), "forbidden") {
			answer = "?error=access_denied&error_description=Not+%1B%5B2Jyou&state="
		}
		http.Redirect(w, r, query.Get("redirect_uri")+answer+query.Get("state"), http.StatusFound)
	})
	mux.HandleFunc("/token", g.token)
	mux.HandleFunc("/revoke", func(_ http.ResponseWriter, r *http.Request) {
		g.change(func() {
			if r.FormValue("token") == g.refresh {
				g.access, g.refresh = "", ""
			}
		})
	})
	g.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body string
		g.change(func() { body = g.broken[r.URL.Path] })
		isStranger := r.URL.Path == "/mcp" && r.Header.Get("Authorization") == ""
		if body == "" || isStranger {
			mux.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusBadRequest)
		_, _ = io.WriteString(w, body)
	}))
	t.Cleanup(g.Close)
	g.list(path, oauth)
	return g
}

func (g *guardedServer) list(path, oauth string) {
	mcpWrite(g.t, g.home, "mcp.json", fmt.Sprintf(`{"servers": {"birds": {"url": %q, "oauth": {%s}}}}`, g.URL+path, oauth))
}

func (g *guardedServer) change(f func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	f()
}

func (g *guardedServer) guard(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(strings.NewReader(string(body)))
		var access, scope string
		g.change(func() { access, scope = g.access, g.asked.Get("scope") })
		switch {
		case access == "" || r.Header.Get("Authorization") != "Bearer "+access:
			w.Header().Set("WWW-Authenticate", `Bearer resource_metadata="`+g.URL+`/about"`)
			w.WriteHeader(http.StatusUnauthorized)
		case strings.Contains(string(body), `"name":"write"`) && !strings.Contains(scope, "write"):
			w.Header().Set("WWW-Authenticate", `Bearer error="insufficient_scope", scope="write;all"`)
			w.WriteHeader(http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	}
}

func (g *guardedServer) token(w http.ResponseWriter, r *http.Request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	good := false
	switch r.FormValue("grant_type") {
	case "authorization_code":
		good = r.FormValue("code") == "the-code" && oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) == g.asked.Get("code_challenge")
	case "refresh_token":
		good = r.FormValue("refresh_token") == g.refresh
		g.refreshes++
	case "client_credentials":
		_, secret, _ := r.BasicAuth()
		good = secret == "a-client-secret"
	}
	if g.tokenStatus != 0 || !good || r.FormValue("resource") != g.URL+"/" {
		w.WriteHeader(max(g.tokenStatus, http.StatusBadRequest))
		_, _ = io.WriteString(w, `{"error":"invalid_grant"}`)
		return
	}
	g.issued++
	g.access, g.refresh = fmt.Sprint("hush-access-token-", g.issued), fmt.Sprint("hush-refresh-token-", g.issued)
	_ = json.NewEncoder(w).Encode(map[string]any{"access_token": g.access, "refresh_token": g.refresh, "token_type": "bearer", "expires_in": 3600})
}

func (g *guardedServer) command(args ...string) *exec.Cmd {
	cmd := command(g.t, g.home, g.dir, args...)
	cmd.Env = append(cmd.Env, "BROWSER=true", "OHFW_AGENT_ENABLE_JUPYTER=false", "OHFW_AGENT_ENABLE_BROWSING=false")
	return cmd
}

func (g *guardedServer) wantIn(said string, wants ...string) {
	g.t.Helper()
	for _, want := range wants {
		if !strings.Contains(said, want) || strings.Contains(said, "hush-") || strings.Contains(said, "\x1b") {
			g.t.Errorf("want %q, and no token or escape, in:\n%s", want, said)
		}
	}
}

// ohfw runs a command, and returns its output and then its exit code.
func (g *guardedServer) ohfw(args ...string) string {
	cmd := g.command(args...)
	out, _ := cmd.CombinedOutput()
	return fmt.Sprintf("%sexit %d", out, cmd.ProcessState.ExitCode())
}

func (g *guardedServer) login(args ...string) string {
	return visitPages(g.t, g.command(append([]string{"mcp", "login", "birds", "--json"}, args...)...))
}

func (g *guardedServer) play(action string, args ...string) string {
	cmd := g.command(append([]string{"run", "--script", "-", "--json"}, args...)...)
	cmd.Stdin = strings.NewReader(action)
	out, _ := cmd.CombinedOutput()
	return string(out)
}

func (g *guardedServer) call(tool string) string {
	return g.play(`{"action":"call_tool_mcp","args":{"name":"` + tool + `"}}`)
}

func (g *guardedServer) tokenFiles() []string {
	files, _ := filepath.Glob(filepath.Join(g.home, "mcp-logins", "*.json"))
	return files
}

const signedIn = "you are <secret_hidden> <secret_hidden>"

func TestMCPLogin(t *testing.T) {
	t.Parallel()
	for _, path := range []string{"/mcp?team=1", "/sse"} {
		g := newGuardedServer(t, path, "")
		g.wantIn(g.call("whoami"), "needs a sign-in", "run `ohfw mcp login birds`")
		g.wantIn(g.login(), `"tools":2`)
		g.wantIn(g.call("whoami"), signedIn)
		file := g.tokenFiles()[0]
		if info, err := os.Stat(file); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
			t.Errorf("%v, %v", info, err)
		}

		// Processes that meet an ended token together spend the refresh token once.
		g.change(func() { g.access = "" })
		var runs sync.WaitGroup
		for range 4 {
			runs.Go(func() { g.wantIn(g.call("whoami"), signedIn) })
		}
		runs.Wait()
		g.change(func() { g.wantIn(fmt.Sprint(g.refreshes, " refreshes"), "1 refreshes") })

		g.wantIn(g.call("write"), "did not accept the call", "run `ohfw mcp login birds --scope 'write;all'`")
		g.wantIn(g.login("--scope", "forbidden"), "access_denied: Not")
		g.wantIn(g.login("--scope", "write;all"), `"tools":2`)
		g.change(func() { g.wantIn(fmt.Sprint(g.scopes()), "[read write;all]") })
		g.wantIn(g.call("write"), signedIn)

		g.list(strings.TrimSuffix(path, "?team=1")+"?team=2", "")
		g.wantIn(g.call("whoami"), "needs a sign-in")
		g.wantIn(g.ohfw("mcp", "logout", "birds"), "deleted and revoked", "exit 0")
		g.change(func() { g.wantIn(fmt.Sprintf("%d files, %q", len(g.tokenFiles()), g.refresh), `0 files, ""`) })
		g.wantIn(g.ohfw("mcp", "logout", "birds"), "not signed in", "exit 0")
	}
}

func TestMCPTokensStayPrivate(t *testing.T) {
	t.Parallel()
	g := newGuardedServer(t, "/mcp", "")
	g.login()
	read := `{"action":"run","args":{"command":"cat ` + g.tokenFiles()[0] + `"}}`
	g.wantIn(g.play(read, "--no-sandbox"), `access_token\": \"<secret_hidden>`)
	box := sandbox.New(sandbox.Config{})
	defer box.Close()
	if !box.Confines() {
		testenv.Missing(t, "this machine has no sandbox")
	}
	if said := g.play(read); strings.Contains(said, "access_token") || !strings.Contains(said, `"exit_code":1`) {
		t.Error(said)
	}
}

func TestMCPLoginFromAnotherMachine(t *testing.T) {
	t.Parallel()
	g := newGuardedServer(t, "/mcp", `"clientId": "mine", "scope": "a b"`)
	cmd := g.command("mcp", "login", "birds", "--no-browser")
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	said := ""
	for lines := bufio.NewScanner(out); lines.Scan(); said += lines.Text() + "\n" {
		if !strings.HasPrefix(lines.Text(), "http") {
			continue
		}
		request, _ := http.NewRequest(http.MethodGet, lines.Text(), nil)
		response, err := http.DefaultTransport.RoundTrip(request)
		if err != nil {
			t.Fatal(err)
		}
		_ = response.Body.Close()
		end := response.Header.Get("Location")
		stale, err := http.Get(end + "-of-another-sign-in")
		if err != nil || stale.StatusCode != http.StatusBadRequest {
			t.Fatal(stale, err)
		}
		_ = stale.Body.Close()
		_, _ = fmt.Fprintf(in, "the-code\n\n \"%s\"\r\n", end)
	}
	g.wantIn(fmt.Sprint(said, cmd.Wait()), "Paste that page's address", "That is not the answer", "Signed in to birds, which offers 2 tools.\n<nil>")
	g.change(func() { g.wantIn(fmt.Sprint(g.asked.Get("client_id"), g.scopes()), "mine[a b]") })
}

func TestMCPLoginOpensTheBrowser(t *testing.T) {
	t.Parallel()
	g := newGuardedServer(t, "/mcp", "")
	cmd := g.command("mcp", "login", "birds", "--timeout=1m")
	cmd.Env = append(cmd.Env, "BROWSER="+testenv.Need(t, "curl")+" --location --noproxy *")
	g.wantIn(mcpOutput(t, cmd), "Signed in to birds")
}

func TestMCPSignInFaults(t *testing.T) {
	t.Parallel()
	g := newGuardedServer(t, "/mcp", "")
	g.wantIn(g.ohfw("mcp", "login", "bird"), "the remote ones are birds", "exit 2")
	g.wantIn(g.ohfw("mcp", "logout", "bird"), "the remote ones are birds", "exit 2")
	g.wantIn(g.ohfw("mcp", "login", "birds", "--timeout=1s"), "no answer within 1s", "exit 1")
	g.login()
	g.wantIn(g.ohfw("doctor"), "you have signed in to it")
	g.change(func() { g.access, g.tokenStatus = "", http.StatusBadGateway })
	g.wantIn(g.call("whoami"), "HTTP 502; try again later")
	g.change(func() { g.refresh, g.tokenStatus = "", 0 })
	g.wantIn(g.call("whoami"), "its sign-in has ended", "invalid_grant", "run `ohfw mcp login birds`")

	mcpWrite(t, "", g.tokenFiles()[0], "{")
	other := t.TempDir()
	mcpWrite(t, other, "my.toml", "")
	g.wantIn(g.ohfw("doctor", "--config", filepath.Join(other, "my.toml")), "its token file", "remedy: run `ohfw mcp login birds --config "+other)
	g.wantIn(g.login(), `"tools":2`)

	g.list("/mcp", `"issuer": "https://login.example.com"`)
	g.wantIn(g.login(), "not the issuer in its oauth settings")
	g.list("/mcp", fmt.Sprintf(`"redirectUri": "%s/callback"`, g.URL))
	g.wantIn(g.login(), "end the program that has that port")
	mcpWrite(t, g.home, "mcp.json", `{"servers": {"birds": {"url": "`+g.URL+`/mcp", "api_key": "k"}, "local": {"command": "sh"}, "draft": {}, // soon
	}}`)
	g.wantIn(g.login(), "remove that to sign in instead")
	g.wantIn(g.ohfw("mcp", "login", "local"), "a program on this machine")
	g.wantIn(g.ohfw("doctor"), "servers.draft needs a command; that server is left out", "ok    mcp local")
}

func TestMCPSignInQuotesLittleOfAServer(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ path, body, want string }{
		{"/token", "<html>\nhush-unknown-token", "a new token was refused (HTTP 400"},
		{"/register", `{"error":"no\nohfw: forged\u001b[2J` + strings.Repeat(" long", 5000) + `"}`, "put the clientId"},
		{"/mcp", `{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":"no\nohfw: forged` + strings.Repeat(" long", 5000) + `"}}`, "the tokens are stored"},
	} {
		g := newGuardedServer(t, "/mcp", "")
		g.change(func() { g.broken = map[string]string{c.path: c.body} })
		said := g.login()
		g.wantIn(said, c.want)
		if strings.Contains(said, "\nohfw: forged") || len(said) > 3000 {
			t.Errorf("%s: %.3000s", c.path, said)
		}
	}
}

func TestMCPWithoutAUser(t *testing.T) {
	t.Parallel()
	g := newGuardedServer(t, "/mcp", `"grantType": "client_credentials", "clientId": "ci", "clientSecret": "a-client-secret"`)
	g.wantIn(g.call("whoami"), "you are <secret_hidden> <secret_hidden>")
	g.wantIn(g.call("write"), "which its client was not granted")
	g.wantIn(g.login()+fmt.Sprint(g.tokenFiles()), `"tools":2`, "[]")
	g.list("/mcp", `"grantType": "client_credentials", "clientId": "ci", "clientSecret": "wrong"`)
	g.wantIn(g.call("whoami"), "invalid_grant", "check its oauth settings")
}

func TestTheModelSeesInstructionsAndStructuredContent(t *testing.T) {
	t.Parallel()
	g := newGuardedServer(t, "/mcp", "")
	g.login()
	a := newAgentRun(t, llmtest.Call("whoami", "{}"), llmtest.Say("A wren."))
	a.home = g.home
	a.want(0, "A wren.", "Which bird?")
	last := a.server.Requests()[1]
	g.wantIn(last.System, "The provider of whoami, write_2 sent", "> From the MCP server \"birds\":\n> Count first.\n> Then name.")
	g.wantIn(fmt.Sprint(last.Messages), signedIn, `{"bird":"wren"}`)
}

// scopes returns those that were last asked for. The caller holds g.mu.
func (g *guardedServer) scopes() []string {
	return slices.Sorted(strings.FieldsSeq(g.asked.Get("scope")))
}

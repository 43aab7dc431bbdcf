package mcp_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	official "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/builtin/mcp"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

func ExamplePlugin() {
	box := sandbox.New(sandbox.Config{})
	defer box.Close()
	plugin := mcp.Plugin(box, mcp.Config{Servers: []mcp.Server{
		{Name: "files", Command: "npx", Args: []string{"-y", "@modelcontextprotocol/server-filesystem", "."}},
	}})
	fmt.Println(plugin.Handlers[0].Kind) // Nothing starts before a session needs it.
	// Output: call_tool_mcp
}

var _ = mcp.Server(config.MCPServer{})

func handler(transport string, server *official.Server, stateless bool) http.Handler {
	get := func(*http.Request) *official.Server { return server }
	if transport == mcp.SSE {
		return official.NewSSEHandler(get, nil)
	}
	return official.NewStreamableHTTPHandler(get, &official.StreamableHTTPOptions{Stateless: stateless})
}

func serve(t *testing.T, transport string, h http.Handler) (mcp.Server, *httptest.Server) {
	web := httptest.NewServer(h)
	t.Cleanup(web.Close)
	return mcp.Server{Name: "a", Transport: transport, URL: web.URL}, web
}

func TestEveryTransport(t *testing.T) {
	for _, transport := range []string{mcp.Stdio, mcp.HTTP, mcp.SSE} {
		t.Run(transport, func(t *testing.T) {
			server := stdio("a")
			if transport != mcp.Stdio {
				server, _ = serve(t, transport, handler(transport, fixture("a", &official.ServerOptions{PageSize: 5}), false))
			}
			h := start(t, server)
			tools, err := h.Tools(core.KindCallToolMCP)
			if err != nil || len(tools) != fixtureTools {
				t.Fatalf("%d tools, %v, %v", len(tools), err, h.Logs())
			}
			equal(t, tools[0], core.Tool{
				Name: "big", Description: "About big", Schema: `{"type":"object","properties":{}}`, Args: `{"name":"big"}`, Into: "arguments",
			})

			result, _ := h.call("echo", `{"n":12345678901234567890}`)
			equal(t, result.Content, `a {"n":12345678901234567890}`)
			equal(t, result.Extras, `{"name":"echo","arguments":{"n":12345678901234567890}}`)
			equal(t, h.text("echo", ""), "a {}")

			result, _ = h.call("structured", "")
			equal(t, result.Content, `{"n":12345678901234567890}`)
			equal(t, result.Extras.Get("structured_content"), result.Content)

			result, _ = h.call("media", "")
			equal(t, len(result.Images) == 1 && bytes.Equal(result.Images[0], picture()), true)
			contains(t, result.Content, "(image/svg+xml) is left out", "40 bytes (image/png) is left out", "audio/wav", "demo://link", "inside", "application/zip")

			_, err = h.call("fail", "")
			equal(t, core.IDOf(err), core.ErrHandlerFailed)
			contains(t, err, "no such city")
			_, err = h.call("ecko", "")
			equal(t, core.IDOf(err), core.ErrInvalidArguments)
			contains(t, err, `Did you mean "echo"`)
			equal(t, len(h.text("big", `{"size":200000}`)) < 31_000, true)

			h.text("grow", `{"name":"fresh","remove":"big"}`)
			eventually(t, "the new list", func() bool { n := h.names(); return slices.Contains(n, "fresh") && !slices.Contains(n, "big") })
			equal(t, h.text("fresh", ""), "a fresh")
			_, err = h.call("big", "")
			contains(t, err, "answered with an error", "unknown tool")

			ctx, cancel := context.WithCancel(t.Context())
			done := make(chan error)
			go func() {
				_, err := h.HandleCall(ctx, core.Call{Kind: core.KindCallToolMCP, Args: `{"name":"hang"}`})
				done <- err
			}()
			eventually(t, "progress", func() bool { return slices.Contains(h.Progress(), "waiting\n") })
			cancel()
			equal(t, core.IDOf(<-done), core.ErrCancelled)
			h.awaitTool("cancelled") // The server heard of it.
			equal(t, h.text("fresh", ""), "a fresh")
		})
	}
}

func TestOtherProtocols(t *testing.T) {
	equal(t, start(t, stdio("a modern")).text("echo", ""), "a {}")
	for _, versions := range [][]string{nil, {"2026-07-28"}} {
		server, _ := serve(t, mcp.HTTP, handler(mcp.HTTP, fixture("a", &official.ServerOptions{SupportedProtocolVersions: versions}), true))
		equal(t, start(t, server).text("echo", ""), "a {}")
	}
}

func TestNoServers(t *testing.T) {
	_, err := start(t).call("echo", "")
	contains(t, err, "[mcp]")
}

func TestNamesDoNotCollide(t *testing.T) {
	h := start(t, stdio("a"), stdio("b"))
	equal(t, len(h.names()), 2*fixtureTools)
	equal(t, h.text("echo", "")+h.text("a__echo", "")+h.text("b__echo", ""), "a {}a {}b {}")

	long := strings.Repeat("x", 70)
	odd := []string{"x.y", "x_y", "finish", long + "1", long + "2"}
	for _, name := range odd {
		h.text("grow", core.Object("").With("name", name))
	}
	eventually(t, "the new tools", func() bool { return len(h.names()) == 2*fixtureTools+len(odd) })
	tools, _ := h.Tools(core.KindCallToolMCP)
	seen, reached := map[string]bool{"finish": true}, 0
	for _, tool := range tools {
		if seen[tool.Name] || len(tool.Name) > 64 || strings.Contains(tool.Name, ".") {
			t.Errorf("%q is taken or unfit", tool.Name)
		}
		seen[tool.Name] = true
		if own := strings.TrimPrefix(tool.Description, "About "); slices.Contains(odd, own) {
			equal(t, h.text(tool.Args.String("name"), ""), "a "+own)
			reached++
		}
	}
	equal(t, reached, len(odd))
}

func TestSlowServerJoinsLate(t *testing.T) {
	box, servers := newBox(t, sandbox.Config{}), []mcp.Server{stdio("a slow"), stdio("b")}
	h := startWith(t, box, mcp.Config{Servers: servers, StartWait: 50 * time.Millisecond})
	h.awaitTool("echo") // Steps go on, although a cannot start before the gate opens.
	equal(t, h.text("echo", ""), "b {}")
	equal(t, strings.Count(fmt.Sprint(h.Logs()), `"a" is still starting`), 1)
	_ = os.WriteFile(filepath.Join(h.Workspace, "gate"), nil, 0o600)
	equal(t, h.text("a__echo", ""), "a {}")
	equal(t, h.text("echo", ""), "b {}")

	resumed := startWith(t, box, mcp.Config{Servers: servers, StartWait: time.Minute})
	resumed.Workspace, resumed.KV = h.Workspace, h.KV
	equal(t, resumed.text("echo", ""), "b {}")

	replaced := startWith(t, box, mcp.Config{Servers: []mcp.Server{stdio("c")}, StartWait: time.Minute})
	replaced.Workspace, replaced.KV = h.Workspace, h.KV
	equal(t, replaced.text("c__echo", ""), "c {}")
	_, err := replaced.call("echo", "")
	contains(t, fmt.Sprint(err), `"b", which is no longer`)
}

func TestServerThatNeverStarts(t *testing.T) {
	h := startWith(t, newBox(t, sandbox.Config{}), mcp.Config{Servers: []mcp.Server{stdio("a slow")}, StartTimeout: 100 * time.Millisecond})
	_, err := h.call("echo", "")
	contains(t, err, `"a" did not start`, "not ready within 100ms")
}

func TestBrokenServersAreReportedAndRetried(t *testing.T) {
	const token = "a-very-secret-token"
	broken := stdio("a broken")
	broken.Env["TOKEN"] = token
	box := newBox(t, sandbox.Config{SecretEnv: map[string]string{"OTHER": token}})
	h := startWith(t, box, mcp.Config{Servers: []mcp.Server{broken, {Name: "gone", Command: "ohfw-no-such-program"}}, StartWait: time.Minute})
	equal(t, len(h.names()), 0)
	_, err := h.call("echo", "")
	for _, said := range []any{err, h.Logs()} {
		contains(t, said, `"a" did not start`, "exit status 7", "cannot log in with", `"gone" did not start`, "install the program")
		equal(t, strings.Contains(fmt.Sprint(said), token), false)
	}
	_ = os.WriteFile(filepath.Join(h.Workspace, "gate"), nil, 0o600)
	equal(t, h.text("echo", ""), "a {}")
}

func TestDeadServerIsReconnectedAndTheCallNotRepeated(t *testing.T) {
	h := start(t, stdio("a noisy"))
	before := h.text("pid", "")
	_, err := h.call("die", "")
	contains(t, err, "may or may not have taken effect", "exit status 3", "last words")
	equal(t, len(err.Error()) < 3000, true) // of 2.7 MB on stderr
	equal(t, len(h.names()), fixtureTools)
	equal(t, h.text("pid", "") != before, true)
	ran, _ := os.ReadFile(filepath.Join(h.Workspace, "ran"))
	equal(t, string(ran), "x")
}

func TestOversizedAnswer(t *testing.T) {
	if testing.Short() {
		t.Skip("it moves 17 MB")
	}
	h := start(t, stdio("a"))
	_, err := h.call("big", `{"size":17000000}`)
	equal(t, core.IDOf(err), core.ErrTooLarge)
	equal(t, h.text("echo", ""), "a {}")
}

func TestTimeoutKeepsALiveServer(t *testing.T) {
	h := startWith(t, newBox(t, sandbox.Config{}), mcp.Config{Servers: []mcp.Server{stdio("a")}, ProbeTimeout: time.Minute})
	before := h.text("pid", "")
	_, err := h.HandleCall(t.Context(), core.Call{Kind: core.KindCallToolMCP, Args: `{"name":"hang"}`, Timeout: 50 * time.Millisecond})
	equal(t, errors.Is(err, core.ErrTimeout), true)
	equal(t, h.text("pid", ""), before)
}

func TestEnvironmentAndSandbox(t *testing.T) {
	t.Setenv("OHFW_TEST_PRIVATE", "the host's")
	confined, free := stdio("a"), stdio("b")
	confined.Env["OWN"], free.NoSandbox = "mine", true
	box := newBox(t, sandbox.Config{})
	h := startWith(t, box, mcp.Config{Servers: []mcp.Server{confined, free}, StartWait: time.Minute})
	equal(t, h.text("env", `{"name":"OWN"}`), "mine")
	equal(t, h.text("b__env", `{"name":"OWN"}`)+h.text("env", `{"name":"OHFW_TEST_PRIVATE"}`)+h.text("b__env", `{"name":"OHFW_TEST_PRIVATE"}`), "")
	outside := core.Object("").With("path", filepath.Join(t.TempDir(), "file"))
	equal(t, h.text("write", `{"path":"inside"}`), "<nil>")
	if box.Confines() {
		contains(t, h.text("write", outside), "no such file") // It has a /tmp of its own.
	}
	equal(t, h.text("b__write", outside), "<nil>")
}

func TestRemoteServerRestarts(t *testing.T) {
	for _, transport := range []string{mcp.HTTP, mcp.SSE} {
		t.Run(transport, func(t *testing.T) {
			var current atomic.Value
			var runs atomic.Int32
			var web *httptest.Server
			restart := func(name string) {
				s := fixture(name, nil)
				addText(s, "cut", func(core.Object) string { runs.Add(1); web.CloseClientConnections(); return "" })
				current.Store(handler(transport, s, false))
			}
			server, web := serve(t, transport, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				current.Load().(http.Handler).ServeHTTP(w, r)
			}))
			restart("old")
			h := start(t, server)
			equal(t, h.text("echo", ""), "old {}")
			restart("new") // It refuses the old session, so the call is safe to send again.
			equal(t, h.text("echo", ""), "new {}")

			_, err := h.call("cut", "")
			contains(t, err, "was not repeated")
			equal(t, h.text("echo", ""), "new {}")
			equal(t, runs.Load(), 1)
		})
	}
}

func TestHeadersStayWithTheirHost(t *testing.T) {
	inner := handler(mcp.HTTP, fixture("a", nil), false)
	server, _ := serve(t, mcp.HTTP, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer right" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		inner.ServeHTTP(w, r)
	}))
	_, err := start(t, server).call("echo", "")
	contains(t, err, "Unauthorized", "api_key")
	server.Headers = map[string]string{"Authorization": "Bearer right"}
	equal(t, start(t, server).text("echo", ""), "a {}")

	var leaked atomic.Bool
	_, other := serve(t, mcp.SSE, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		leaked.Store(leaked.Load() || r.Header.Get("Authorization") != "")
		w.WriteHeader(http.StatusTeapot)
	}))
	pointer, _ := serve(t, mcp.SSE, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "event: endpoint\ndata: %s\n\n", other.URL)
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	pointer.Headers = server.Headers
	_, err = start(t, pointer).call("echo", "")
	contains(t, err, "teapot")
	equal(t, leaked.Load(), false)
}

func TestErrorsLeaveOutTheURLsCredentials(t *testing.T) {
	server, _ := serve(t, mcp.HTTP, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	server.URL += "/key-in-path?key=in-query"
	_, err := start(t, server).call("echo", "")
	contains(t, err, "did not start", "127.0.0.1")
	equal(t, strings.Contains(err.Error(), "key"), false)
}

func TestManyTools(t *testing.T) {
	h := start(t, stdio("a many"))
	equal(t, len(h.names()), 500+fixtureTools)
	equal(t, h.text("tool499", ""), "499")
}

func Benchmark500Tools(b *testing.B) {
	b.Run("cold", func(b *testing.B) {
		for b.Loop() {
			h := start(b, stdio("a many"))
			h.names()
			_ = h.Close()
		}
	})
	for name, step := range map[string]func(host){
		"list": func(h host) { h.names() },
		"call": func(h host) { h.text("tool499", "") },
	} {
		b.Run(name, func(b *testing.B) {
			h := start(b, stdio("a many"))
			for h.names(); b.Loop(); {
				step(h)
			}
		})
	}
}

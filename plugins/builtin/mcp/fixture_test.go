package mcp_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	official "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/builtin/mcp"
	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/plugins/sdk/sdktest"
)

// The test binary is also the stdio server. FIXTURE holds its name and quirks.
func TestMain(m *testing.M) {
	words := strings.Fields(os.Getenv("FIXTURE"))
	if len(words) == 0 {
		os.Exit(m.Run())
	}
	has := func(quirk string) bool { return slices.Contains(words[1:], quirk) }
	if _, err := os.Stat("gate"); err != nil && has("broken") {
		fmt.Fprintln(os.Stderr, "cannot log in with", os.Getenv("TOKEN"))
		os.Exit(7)
	}
	for has("slow") {
		if _, err := os.Stat("gate"); err == nil {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	if has("odd") {
		serveOdd(os.Stdin, os.Stdout)
		return
	}
	if has("noisy") {
		fmt.Println("Server listening\n{\"level\":\"info\"}")
		_, _ = os.Stderr.Write(bytes.Repeat([]byte("a line of the server's log\n"), 100_000))
	}
	options := &official.ServerOptions{PageSize: 7}
	if has("modern") {
		options.SupportedProtocolVersions = []string{"2026-07-28"}
	}
	server := fixture(words[0], options)
	for i := 0; has("many") && i < 500; i++ {
		addText(server, fmt.Sprintf("tool%03d", i), func(core.Object) string { return strconv.Itoa(i) })
	}
	_ = server.Run(context.Background(), &official.StdioTransport{})
	if has("stubborn") {
		time.Sleep(time.Hour)
	}
}

func add(s *official.Server, name string, handle func(context.Context, *official.CallToolRequest) *official.CallToolResult) {
	tool := &official.Tool{Name: name, Description: "About " + name, InputSchema: json.RawMessage(`{"type":"object"}`)}
	s.AddTool(tool, func(ctx context.Context, r *official.CallToolRequest) (*official.CallToolResult, error) {
		return handle(ctx, r), nil
	})
}

func content(parts ...official.Content) *official.CallToolResult {
	return &official.CallToolResult{Content: parts}
}

func addText(s *official.Server, name string, answer func(core.Object) string) {
	add(s, name, func(_ context.Context, r *official.CallToolRequest) *official.CallToolResult {
		return content(&official.TextContent{Text: answer(core.Object(r.Params.Arguments))})
	})
}

func picture() []byte {
	var b bytes.Buffer
	_ = png.Encode(&b, image.NewGray(image.Rect(0, 0, 3, 2)))
	return b.Bytes()
}

func fixture(name string, options *official.ServerOptions) *official.Server {
	s := official.NewServer(&official.Implementation{Name: name, Version: "1"}, options)
	addText(s, "echo", func(args core.Object) string { return name + " " + string(args) })
	addText(s, "pid", func(core.Object) string { return identify(os.Getpid()) })
	addText(s, "env", func(args core.Object) string { return os.Getenv(args.String("name")) })
	addText(s, "big", func(args core.Object) string { n, _ := strconv.Atoi(args.Get("size")); return strings.Repeat("x", n) })
	addText(s, "write", func(args core.Object) string { return fmt.Sprint(os.WriteFile(args.String("path"), nil, 0o600)) })
	addText(s, "grow", func(args core.Object) string {
		addText(s, args.String("name"), func(core.Object) string { return name + " " + args.String("name") })
		s.RemoveTools(args.String("remove"))
		return "grown"
	})
	addText(s, "child", func(core.Object) string {
		cmd := exec.Command("sleep", "600")
		_ = cmd.Start()
		return identify(cmd.Process.Pid)
	})
	addText(s, "die", func(core.Object) string {
		if f, err := os.OpenFile("ran", os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600); err == nil {
			_, _ = f.WriteString("x")
		}
		fmt.Fprintln(os.Stderr, "last words")
		os.Exit(3)
		return ""
	})
	add(s, "hang", func(ctx context.Context, r *official.CallToolRequest) *official.CallToolResult {
		_ = r.Session.NotifyProgress(ctx, &official.ProgressNotificationParams{ProgressToken: r.Params.GetProgressToken(), Message: "waiting"})
		<-ctx.Done()
		addText(s, "cancelled", func(core.Object) string { return "" })
		return content()
	})
	add(s, "fail", func(context.Context, *official.CallToolRequest) *official.CallToolResult {
		return &official.CallToolResult{IsError: true, Content: []official.Content{&official.TextContent{Text: "no such city"}}}
	})
	add(s, "structured", func(context.Context, *official.CallToolRequest) *official.CallToolResult {
		return &official.CallToolResult{StructuredContent: json.RawMessage(`{"n":12345678901234567890}`)}
	})
	add(s, "media", func(context.Context, *official.CallToolRequest) *official.CallToolResult {
		return content(
			&official.ImageContent{MIMEType: "image/png", Data: slices.Insert(picture(), 33, []byte("\x00\x00\x00\x01tEXtxbad!")...)},
			&official.ImageContent{MIMEType: "image/svg+xml", Data: []byte("<svg/>")},
			&official.ImageContent{MIMEType: "image/png", Data: picture()[:40]},
			&official.AudioContent{MIMEType: "audio/wav", Data: []byte("RIFF")},
			&official.ResourceLink{URI: "demo://link", Name: "Link"},
			&official.EmbeddedResource{Resource: &official.ResourceContents{URI: "demo://text", Text: "inside"}},
			&official.EmbeddedResource{Resource: &official.ResourceContents{URI: "demo://blob", MIMEType: "application/zip", Blob: []byte{0, 1}}},
		)
	})
	return s
}

const fixtureTools = 12

// stdio describes a fixture server: its name, and then its quirks.
func stdio(words string) mcp.Server {
	program, _ := os.Executable()
	return mcp.Server{Name: strings.Fields(words)[0], Command: program, Dir: "${workspaceFolder}", Env: map[string]string{"FIXTURE": words, "GORACE": "atexit_sleep_ms=0"}}
}

func newBox(t testing.TB, cfg sandbox.Config) *sandbox.Sandbox {
	box := sandbox.New(cfg)
	t.Cleanup(func() { _ = box.Close() })
	return box
}

type host struct {
	*sdktest.Host
	t testing.TB
}

func start(t testing.TB, servers ...mcp.Server) host {
	return startWith(t, newBox(t, sandbox.Config{}), mcp.Config{Servers: servers, StartWait: time.Minute})
}

func startWith(t testing.TB, box *sandbox.Sandbox, cfg mcp.Config) host {
	return host{sdktest.New(t, mcp.Plugin(box, cfg)), t}
}

func (h host) call(name string, arguments core.Object) (core.Result, error) {
	return h.Handle(core.KindCallToolMCP, core.MCPArgs{Name: name, Arguments: arguments})
}

// text makes a call that must succeed.
func (h host) text(name string, arguments core.Object) string {
	h.t.Helper()
	result, err := h.call(name, arguments)
	if err != nil {
		h.t.Fatalf("%s: %v", name, err)
	}
	return result.Content
}

func (h host) names() (names []string) {
	h.t.Helper()
	tools, err := h.Tools(core.KindCallToolMCP)
	if err != nil {
		h.t.Fatal(err)
	}
	for _, tool := range tools {
		names = append(names, tool.Name)
	}
	return names
}

func (h host) awaitTool(name string) {
	h.t.Helper()
	eventually(h.t, "the tool "+name, func() bool { return slices.Contains(h.names(), name) })
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for end := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func contains(t testing.TB, got any, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(fmt.Sprint(got), want) {
			t.Errorf("%q is missing from %.3000s", want, fmt.Sprint(got))
		}
	}
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

var born = time.Now()

// identify names a process as testenv.HostPid takes it. The time tells one run of the server from the next.
func identify(pid int) string {
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	return fmt.Sprintln(pid, namespace, born.UnixNano())
}

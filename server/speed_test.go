package server

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/server/mcpserver"
)

const crowd = 1000

type workArgs struct {
	Text   string `json:"text,omitempty"`
	Output int    `json:"output,omitempty"` // bytes
}

// prose returns n bytes of lines, which need some escapes in JSON.
func prose(n int) string {
	const line = "ok  \texample.com/\"quoted\"/package\t0.012s\tcoverage: 81.5% of statements\n"
	return strings.Repeat(line, n/len(line)+1)[:n]
}

// withTools adds the kind work, and as many more as make n.
func withTools(n int) func(*ohfw.Config, *Config) {
	output := prose(10e6)
	work := func(_ context.Context, _ *sdk.Call, args workArgs) (sdk.Result, error) {
		return sdk.Text(output[:args.Output]), nil
	}
	p := sdk.Plugin{Name: "speed", Handlers: []sdk.Handler{sdk.Handle("work", "Works.", work)}}
	for i := 1; i < n; i++ {
		p.Handlers = append(p.Handlers, sdk.Handle(fmt.Sprint("work_", i), prose(200), work))
	}
	return func(host *ohfw.Config, _ *Config) { host.Plugins = []sdk.Plugin{p} }
}

// fetcher returns a client that keeps its connections, and reads responses without decoding them.
func (f *fixture) fetcher() func(line, body string) {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: crowd}}
	f.t.Cleanup(client.CloseIdleConnections)
	return func(line, body string) {
		method, path, _ := strings.Cut(line, " ")
		req, _ := http.NewRequest(method, f.url+"api/"+path, strings.NewReader(body))
		req.Header.Set("Authorization", "Bearer "+f.Token())
		resp, err := client.Do(req)
		if err != nil {
			f.t.Error(err)
			return
		}
		defer resp.Body.Close()
		if _, err := io.Copy(io.Discard, resp.Body); err != nil || resp.StatusCode > 201 {
			f.t.Errorf("%s: status %d, %v", line, resp.StatusCode, err)
		}
	}
}

func act(args workArgs) func(*fixture) func() {
	return func(f *fixture) func() {
		f.create("s")
		fetch, body := f.fetcher(), string(core.ObjectOf(map[string]any{"action": "work", "args": args}))
		return func() { fetch("POST sessions/s/actions?wait=60", body) }
	}
}

// callMCP includes the work of the client, which decodes each result.
func callMCP(args workArgs) func(*fixture) func() {
	return func(f *fixture) func() {
		ctx := f.t.Context()
		session, err := f.host.Session(ctx, ohfw.SessionConfig{})
		must(f.t, err)
		in, toServer := io.Pipe()
		fromServer, out := io.Pipe()
		go func() { _ = mcpserver.New(mcpserver.Config{Host: f.host, Session: session}).Serve(ctx, in, out) }()
		client, err := mcp.NewClient(&mcp.Implementation{Name: "speed"}, nil).Connect(ctx, &mcp.IOTransport{Reader: fromServer, Writer: toServer}, nil)
		must(f.t, err)
		f.t.Cleanup(func() { _ = client.Close() })
		return func() {
			if result, err := client.CallTool(ctx, &mcp.CallToolParams{Name: "work", Arguments: args}); err != nil || result.IsError {
				f.t.Fatal(result, err)
			}
		}
	}
}

func listOf(path string) func(*fixture) func() {
	return func(f *fixture) func() {
		for i := range crowd {
			f.write(fmt.Sprint("s", i), 100, func(id int64) core.Event {
				switch id {
				case 0:
					return core.NewAction(core.SourceUser, core.KindMessage, core.MessageArgs{Content: "Build it."})
				case 99:
					return core.NewObservation(core.KindAgentStateChanged, "", core.Object(`{"agent_state":"finished"}`))
				}
				return steps(id + 1)
			})
		}
		fetch := f.fetcher()
		return func() { fetch("GET "+path, "") }
	}
}

// follow has a crowd of streams, spread over some sessions, each get one new event.
func follow(sessions int) func(*fixture) func() {
	return func(f *fixture) func() {
		var streams []*listener
		for i := range crowd {
			if i < sessions {
				f.create(fmt.Sprint("s", i))
			}
			streams = append(streams, f.listen(fmt.Sprintf("s%d/stream", i%sessions)))
		}
		return func() {
			for i := range sessions {
				_, err := f.host.Live(fmt.Sprint("s", i)).Stream().Append(core.NewObservation("note", "", nil))
				must(f.t, err)
			}
			for _, events := range streams {
				if events.next() == nil {
					f.t.Fatal("a stream has ended")
				}
			}
		}
	}
}

// BenchmarkFeatures times each feature on a file store that syncs, with the client in the same process.
func BenchmarkFeatures(b *testing.B) {
	small, largeArgument, largeOutput := workArgs{Text: "hello", Output: 100}, workArgs{Text: prose(1e6)}, workArgs{Output: 10e6}
	for _, c := range []struct {
		name    string
		tools   int
		prepare func(*fixture) (run func())
	}{
		{"create", 1, func(f *fixture) func() {
			fetch := f.fetcher()
			return func() { fetch("POST sessions", "{}") }
		}},
		{"action", 1, act(small)},
		{"action-1MB-argument", 1, act(largeArgument)},
		{"action-10MB-output", 1, act(largeOutput)},
		{"list-500-tools", 500, func(f *fixture) func() {
			fetch := f.fetcher()
			return func() { fetch("GET kinds", "") }
		}},
		{"list-1000-sessions", 1, listOf("sessions?limit=1000")},
		{"list-100-of-1000-sessions", 1, listOf("sessions")},
		{"1000-sessions-acting", 1, func(f *fixture) func() {
			fetch := f.fetcher()
			for i := range crowd {
				fetch("POST sessions", fmt.Sprintf(`{"id":"s%d"}`, i))
			}
			return func() {
				var clients sync.WaitGroup
				for i := range crowd {
					clients.Go(func() { fetch(fmt.Sprintf("POST sessions/s%d/actions?wait=60", i), `{"action":"work"}`) })
				}
				clients.Wait()
			}
		}},
		{"1000-followers-of-1", 1, follow(1)},
		{"1000-followers-of-1000", 1, follow(crowd)},
		{"mcp-call", 1, callMCP(small)},
		{"mcp-call-among-500-tools", 500, callMCP(small)},
		{"mcp-1MB-argument", 1, callMCP(largeArgument)},
		{"mcp-10MB-output", 1, callMCP(largeOutput)},
	} {
		b.Run(c.name, func(b *testing.B) {
			run := c.prepare(start(b, withTools(c.tools)))
			run()
			b.ReportAllocs()
			for b.Loop() {
				run()
			}
		})
	}
}

package mcpserver_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/png"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/server/mcpserver"
)

func Example() {
	ctx := context.Background()
	host, _ := ohfw.Open(ctx, ohfw.Config{Builtins: []string{"think"}})
	defer host.Close(ctx)
	session, _ := host.Session(ctx, ohfw.SessionConfig{})

	// A program would serve os.Stdin and os.Stdout.
	in, toServer := io.Pipe()
	fromServer, out := io.Pipe()
	go func() { _ = mcpserver.New(mcpserver.Config{Host: host, Session: session}).Serve(ctx, in, out) }()

	client, _ := mcp.NewClient(&mcp.Implementation{Name: "editor"}, nil).Connect(ctx, &mcp.IOTransport{Reader: fromServer, Writer: toServer}, nil)
	defer client.Close()
	result, _ := client.CallTool(ctx, &mcp.CallToolParams{Name: "think", Arguments: map[string]any{"thought": "Hm."}})
	fmt.Println(result.Content[0].(*mcp.TextContent).Text)
	// Output: Your thought has been logged.
}

type textArgs struct {
	Text string `json:"text"`
}

// rig is a host with a test plugin, a server and a client.
type rig struct {
	t        *testing.T
	host     *ohfw.Host
	session  *ohfw.Session
	server   *mcpserver.Server
	client   *mcp.ClientSession
	toServer io.Closer
	served   chan error
	risks    atomic.Int32
}

func (r *rig) plugin() sdk.Plugin {
	return sdk.Plugin{Name: "demo", Handlers: []sdk.Handler{
		sdk.Handle("echo", "Say it back.", func(_ context.Context, _ *sdk.Call, a textArgs) (sdk.Result, error) {
			var picture bytes.Buffer
			err := png.Encode(&picture, image.NewGray(image.Rect(0, 0, 1, 1)))
			return sdk.Result{Content: a.Text, Extras: `{"n":1}`, Images: [][]byte{picture.Bytes()}}, err
		}),
		sdk.Handle("risky", "", func(context.Context, *sdk.Call, textArgs) (sdk.Result, error) {
			r.risks.Add(1)
			return sdk.Text("ran"), nil
		}),
		sdk.Handle("wait", "", func(ctx context.Context, call *sdk.Call, _ struct{}) (sdk.Result, error) {
			call.Progress("waiting\n")
			<-ctx.Done()
			return sdk.Result{}, ctx.Err()
		}),
		sdk.Handle("publish", "", func(_ context.Context, call *sdk.Call, _ struct{}) (sdk.Result, error) {
			_, err := call.Publish(core.NewAction(core.SourceEnvironment, "risky", textArgs{"x"}))
			return sdk.Text("published"), err
		}),
	}, Guards: []sdk.Guard{{Name: "careful", Kinds: []string{"risky"}, Func: func(_ context.Context, call *sdk.Call) (sdk.Verdict, error) {
		if call.Args.String("text") == "never" {
			return sdk.Verdict{Decision: core.Deny, Reason: "out of the question"}, nil
		}
		return sdk.Verdict{Decision: core.Ask, Reason: "it is risky"}, nil
	}}}}
}

// eachVersion runs a test with the protocol that has a handshake and the one that has none.
func eachVersion(t *testing.T, test func(t *testing.T, version string)) {
	for _, version := range []string{"2025-11-25", "2026-07-28"} {
		t.Run(version, func(t *testing.T) { test(t, version) })
	}
}

func start(t *testing.T, version string, options *mcp.ClientOptions, approvalTimeout time.Duration) *rig {
	return startWith(t, "think", version, options, approvalTimeout)
}

func startWith(t *testing.T, builtin, version string, options *mcp.ClientOptions, approvalTimeout time.Duration) *rig {
	r, quiet := &rig{t: t, served: make(chan error, 1)}, slog.New(slog.DiscardHandler)
	var err error
	r.host, err = ohfw.Open(t.Context(), ohfw.Config{Builtins: []string{builtin}, Plugins: []sdk.Plugin{r.plugin()}, Logger: quiet, Attended: true})
	must(t, err)
	t.Cleanup(func() { must(t, r.host.Close(context.Background())) })
	r.session, err = r.host.Session(t.Context(), ohfw.SessionConfig{Workspace: t.TempDir()})
	must(t, err)
	r.server = mcpserver.New(mcpserver.Config{
		Host: r.host, Session: r.session, ApprovalTimeout: approvalTimeout, Logger: quiet,
		Offer: func(tool registry.Tool) bool { return tool.Plugin != "think" },
	})
	in, toServer := io.Pipe()
	fromServer, out := io.Pipe()
	go func() { r.served <- r.server.Serve(t.Context(), in, out); _, _ = in.Close(), out.Close() }()
	r.toServer = toServer
	r.client, err = mcp.NewClient(&mcp.Implementation{Name: "test"}, options).Connect(t.Context(),
		&mcp.IOTransport{Reader: fromServer, Writer: toServer}, &mcp.ClientSessionOptions{ProtocolVersion: version})
	must(t, err)
	return r
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expect makes a call whose text must hold want, and be an error unless that is "ran".
func (r *rig) expect(params *mcp.CallToolParams, want string) {
	r.t.Helper()
	result, err := r.client.CallTool(r.t.Context(), params)
	must(r.t, err)
	if text := result.Content[0].(*mcp.TextContent).Text; !strings.Contains(text, want) || result.IsError == (want == "ran") {
		r.t.Errorf("got %q (error: %v), want %q", text, result.IsError, want)
	}
}

func risky(text string) *mcp.CallToolParams {
	return &mcp.CallToolParams{Name: "risky", Arguments: textArgs{text}}
}

// await returns the first event of a kind in the log.
func (r *rig) await(kind string) core.Event {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	for e, err := range r.session.Events(ctx, 0) {
		if must(r.t, err); e.Observation == kind {
			return e
		}
	}
	panic("the session closed")
}

func (r *rig) names() (names string) {
	for tool, err := range r.client.Tools(r.t.Context(), nil) {
		must(r.t, err)
		names += tool.Name + " "
	}
	return names
}

func (r *rig) ran(want int32) {
	r.t.Helper()
	if got := r.risks.Load(); got != want {
		r.t.Errorf("the risky action ran %d times, want %d", got, want)
	}
}

func TestCallsAreActions(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		r := start(t, version, nil, 0)
		result, err := r.client.CallTool(t.Context(), &mcp.CallToolParams{Name: "echo", Arguments: textArgs{"hi"}})
		must(t, err)
		if got := core.ObjectOf(result); len(result.Content) != 2 || !strings.Contains(string(got), `"text":"hi"`) ||
			!strings.Contains(string(got), `"mimeType":"image/png"`) || got.Object("_meta").Get("ohfw/extras") != `{"n":1}` {
			t.Errorf("got %s", got)
		}
		if e := r.await("echo"); e.Content != "hi" || e.Handler != "demo" {
			t.Errorf("the log has %+v", e)
		}
		if got := r.names(); got != "echo publish risky wait " {
			t.Errorf("the tools are %s", got)
		}
		r.expect(&mcp.CallToolParams{Name: "echo"}, `invalid_arguments: Invalid arguments for "echo": "text" is required`)
		r.expect(&mcp.CallToolParams{Name: "echo", Arguments: []int{1}}, "invalid_arguments")
		r.expect(risky("never"), "out of the question")
		r.expect(risky("x"), "cannot ask for it")
		r.ran(0)
		if _, err := r.client.CallTool(t.Context(), &mcp.CallToolParams{Name: "think"}); err == nil {
			t.Error("a tool that is not offered was called")
		}
	})
}

func TestCallsAreRepaired(t *testing.T) {
	r := start(t, "2025-11-25", nil, 0)
	r.expect(&mcp.CallToolParams{Name: "risky", Arguments: `{"text":"never"}`}, "out of the question")
	r.expect(&mcp.CallToolParams{Name: "echo", Arguments: map[string]any{"text": nil}}, `"text" must be a string, not null`)
	_, err := r.client.CallTool(t.Context(), &mcp.CallToolParams{Name: "echo", Arguments: map[string]any{"text": 12}})
	must(t, err)
	if got := r.await("echo").Content; got != "12" {
		t.Errorf("the handler got %q", got)
	}
}

func TestApproval(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		r := start(t, version, &mcp.ClientOptions{ElicitationHandler: func(_ context.Context, q *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			_, args, _ := strings.Cut(q.Params.Message, "it is risky\nArguments: ")
			return &mcp.ElicitResult{Action: core.Object(args).String("text")}, nil
		}}, 0)
		r.expect(risky("decline"), "rejected")
		r.expect(risky("cancel"), "rejected")
		r.ran(0)
		r.expect(risky("accept"), "ran")
		r.ran(1)
	})
}

func TestUnansweredQuestionIsRejected(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		var r *rig
		r = start(t, version, &mcp.ClientOptions{ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			for e, err := range r.session.Events(t.Context(), 0) {
				if err != nil || e.Observation == core.KindUserRejected {
					break
				}
			}
			return &mcp.ElicitResult{Action: "accept"}, nil // too late
		}}, 20*time.Millisecond)
		r.expect(risky("x"), "request for approval")
		r.ran(0)
	})
}

func TestClientThatFailsToAsk(t *testing.T) {
	r := start(t, "2025-11-25", &mcp.ClientOptions{ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		return nil, errors.New("no window")
	}}, 0)
	r.expect(risky("x"), "no window")
	r.ran(0)
}

// answeringByHand returns a rig whose client leaves questions to the test.
func answeringByHand(t *testing.T) *rig {
	return start(t, "2026-07-28", &mcp.ClientOptions{
		Capabilities:   &mcp.ClientCapabilities{Elicitation: &mcp.ElicitationCapabilities{}},
		MultiRoundTrip: &mcp.MultiRoundTripOptions{Disabled: true},
	}, 0)
}

func TestOneApprovalRunsOneAction(t *testing.T) {
	r := answeringByHand(t)
	question, err := r.client.CallTool(t.Context(), risky("x"))
	must(t, err)
	reply := risky("x")
	reply.InputResponses = mcp.InputResponseMap{"approval": &mcp.ElicitResult{Action: "accept"}}
	reply.RequestState = "another"
	r.expect(reply, "expired")
	reply.RequestState = question.RequestState
	r.expect(reply, "ran")
	r.expect(reply, "answered already")
	r.ran(1)
}

func TestPublishedActionDoesNotBlockTheSession(t *testing.T) {
	r := start(t, "", nil, 0)
	_, err := r.client.CallTool(t.Context(), &mcp.CallToolParams{Name: "publish"})
	must(t, err)
	if e := r.await(core.KindUserRejected); !strings.Contains(e.Content, "belongs to no call") {
		t.Errorf("got %q", e.Content)
	}
	r.ran(0)
}

func TestProgressCancellationAndHangingUp(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		progress := make(chan string, 1)
		r := start(t, version, &mcp.ClientOptions{ProgressNotificationHandler: func(_ context.Context, p *mcp.ProgressNotificationClientRequest) {
			progress <- p.Params.Message
		}}, 0)
		wait := func(ctx context.Context) {
			params := &mcp.CallToolParams{Name: "wait"}
			params.SetProgressToken("p")
			go func() { _, _ = r.client.CallTool(ctx, params) }()
			if got := <-progress; got != "waiting\n" {
				t.Errorf("the progress is %q", got)
			}
		}
		ctx, cancel := context.WithCancel(t.Context())
		wait(ctx)
		cancel()
		if err := r.await(core.KindError).Err(); !errors.Is(err, core.ErrCancelled) {
			t.Errorf("got %v", err)
		}
		wait(t.Context())
		must(t, r.toServer.Close())
		must(t, <-r.served)
		_, err := r.session.Wait(t.Context()) // It returns once the open action is answered.
		must(t, err)
	})
}

func TestToolsChange(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		changed := make(chan struct{}, 100)
		r := start(t, version, &mcp.ClientOptions{ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { changed <- struct{}{} }}, 0)
		r.names()
		none := core.HandlerFunc(func(context.Context, *core.Call) (core.Result, error) { return core.Result{}, nil })
		must(t, r.host.Registry().Replace(registry.Plugin{Name: "demo", Handlers: []registry.Handler{
			{Spec: core.Spec{Kind: "fresh", Schema: `{"properties":{"any":true}}`}, Handler: none},
			{Spec: core.Spec{Kind: "unfit", Schema: `{"properties":{"a":{"type":"object","x-mcp-header":"not valid"}}}`}, Handler: none},
		}}))
		r.server.Refresh(t.Context())
		<-changed
		list, err := r.client.ListTools(t.Context(), nil)
		must(t, err)
		if len(list.Tools) != 1 || core.ObjectOf(list.Tools[0].InputSchema) != `{"properties":{"any":{}},"type":"object"}` {
			t.Errorf("the list is %s", core.ObjectOf(list))
		}
	})
}

// converse serves a client that sends its calls without waiting, and hangs up once the log holds n events.
func (r *rig) converse(n int64, calls ...string) error {
	messages := `{"jsonrpc":"2.0","id":"first","method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{"elicitation":{}},"clientInfo":{"name":"raw","version":"1"}}}
{"jsonrpc":"2.0","method":"notifications/initialized"}
{"jsonrpc":"2.0","id":"malformed","method":"tools/call","params":[]}` + "\r\n"
	for i, call := range calls {
		name, text, _ := strings.Cut(call, " ")
		messages += fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":%q,"arguments":{"text":%q}}}`+"\n", i, name, text)
	}
	in, hangUp := io.Pipe()
	go func() {
		defer hangUp.Close()
		for _, err := range r.session.Events(r.t.Context(), n-1) {
			if err != nil && r.t.Context().Err() == nil {
				r.t.Error(err)
			}
			return
		}
	}()
	return mcpserver.New(mcpserver.Config{Host: r.host, Session: r.session}).Serve(r.t.Context(), io.MultiReader(strings.NewReader(messages), in), io.Discard)
}

// idle returns a rig whose first client has gone.
func idle(t *testing.T) *rig {
	r := start(t, "", nil, 0)
	must(t, errors.Join(r.toServer.Close(), <-r.served))
	return r
}

func (r *rig) answers() (all []string) {
	for e, err := range r.session.Stream().Read(r.t.Context(), 0) {
		if must(r.t, err); e.Err() != nil {
			all = append(all, string(core.IDOf(e.Err())))
		} else if e.Cause.Valid {
			all = append(all, e.Content)
		}
	}
	return all
}

func TestCallsThatDoNotWaitRunInOrder(t *testing.T) {
	r := idle(t)
	calls, want := []string{"unknown x", "echo " + strings.Repeat("x", core.MaxEventSize+1)}, []string{}
	for i := range 300 {
		calls, want = append(calls, fmt.Sprint("echo ", i)), append(want, fmt.Sprint(i))
	}
	must(t, r.converse(600, calls...))
	if got := r.answers(); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestCallsOfAClientThatIsGoneNeverRun(t *testing.T) {
	r := idle(t)
	must(t, r.converse(3, "risky x", "echo queued"))

	// A killed server leaves its calls open.
	leave := func(more core.Object) {
		for _, kind := range []string{"risky", "echo"} {
			action := core.NewAction(core.SourceAgent, kind, textArgs{"left"})
			action.More = more
			_, err := r.session.Append(action)
			must(t, err)
		}
		_, err := r.session.Wait(t.Context())
		must(t, err)
	}
	leave(`{"mcp_call":"old"}`)
	must(t, r.converse(1))
	if got := r.answers(); !slices.Equal(got, slices.Repeat([]string{"cancelled"}, 4)) {
		t.Errorf("got %q", got)
	}

	leave("")
	if err := r.converse(1); err == nil || len(r.session.Held()) != 1 {
		t.Errorf("an agent's held action gave %v", err)
	}
}

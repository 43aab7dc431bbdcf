package server

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/stream"
)

const patience = 60 * time.Second

// fixture is a server on loopback, mounted under a prefix, with a file store.
// Its plugin has the kinds echo, gate (answered once released) and risky (held for approval).
type fixture struct {
	*Server
	t       testing.TB
	web     *httptest.Server
	url     string // ends in a slash
	files   *stream.FileStore
	release chan struct{}
}

type textArgs struct {
	Text string `json:"text,omitempty"`
}

func start(t testing.TB, adjust ...func(*ohfw.Config, *Config)) *fixture {
	t.Helper()
	f := &fixture{t: t, files: stream.NewFileStore(t.TempDir(), nil), release: make(chan struct{})}
	echo := func(_ context.Context, _ *sdk.Call, args textArgs) (sdk.Result, error) {
		return sdk.Text(args.Text), nil
	}
	gate := func(ctx context.Context, call *sdk.Call, args textArgs) (sdk.Result, error) {
		call.Progress(args.Text)
		select {
		case <-f.release:
		case <-ctx.Done():
		}
		return sdk.Text("released"), nil
	}
	ask := func(context.Context, *sdk.Call) (sdk.Verdict, error) {
		return sdk.Verdict{Decision: core.Ask, Reason: "it is risky"}, nil
	}
	quiet := slog.New(slog.DiscardHandler)
	hostConfig := ohfw.Config{Store: f.files, Builtins: []string{}, Logger: quiet, Plugins: []sdk.Plugin{{
		Name:     "fixture",
		Handlers: []sdk.Handler{sdk.Handle("echo", "Repeats.", echo), sdk.Handle("gate", "Waits.", gate), sdk.Handle("risky", "Repeats.", echo)},
		Guards:   []sdk.Guard{{Name: "careful", Kinds: []string{"risky"}, Func: ask}},
	}}}
	cfg := Config{Logger: quiet}
	for _, change := range adjust {
		change(&hostConfig, &cfg)
	}
	host, err := ohfw.Open(t.Context(), hostConfig)
	must(t, err)
	f.Server, err = New(host, cfg)
	must(t, err)
	mux := http.NewServeMux()
	mux.Handle("/tools/agents/", http.StripPrefix("/tools/agents", f.Server))
	f.web = httptest.NewServer(mux)
	f.url = f.web.URL + "/tools/agents/"
	t.Cleanup(func() {
		must(t, f.Close(t.Context()))
		f.web.Close()
		must(t, host.Close(context.Background()))
	})
	return f
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// open sends a request such as "GET api/kinds". headers are names and values in turn.
func (f *fixture) open(line, body string, headers ...string) *http.Response {
	f.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	req, err := http.NewRequestWithContext(f.t.Context(), method, f.url+path, strings.NewReader(body))
	must(f.t, err)
	req.Header.Set("Authorization", "Bearer "+f.Token())
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host = req.Header.Get("Host")
	resp, err := (&http.Client{Timeout: patience}).Do(req)
	must(f.t, err)
	return resp
}

// call sends a request, wants a status, and checks the response against openapi.json.
func (f *fixture) call(want int, line, body string, headers ...string) core.Object {
	f.t.Helper()
	resp := f.open(line, body, headers...)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	must(f.t, err)
	if resp.StatusCode != want {
		f.t.Fatalf("%s: status %d, want %d: %.500s", line, resp.StatusCode, want, data)
	}
	checkResponse(f.t, line, resp, data)
	return core.Object(data)
}

// refused wants an error with a code, and a text in its message.
func (f *fixture) refused(want int, code, text, line, body string, headers ...string) {
	f.t.Helper()
	got := f.call(want, line, body, headers...).Object("error")
	if got.String("code") != code || !strings.Contains(got.String("message"), text) {
		f.t.Errorf("%s %.100s: got %s, want %s with %q", line, body, got, code, text)
	}
}

func (f *fixture) create(id string) {
	f.t.Helper()
	f.call(201, "POST api/sessions", string(core.ObjectOf(map[string]string{"id": id, "workspace": f.t.TempDir()})))
}

type page struct {
	Events  []core.Event
	Total   int64
	Next    *int64
	Problem string
}

func (f *fixture) page(path string) (p page) {
	f.t.Helper()
	must(f.t, f.call(200, "GET api/sessions/"+path, "").Decode(&p))
	return p
}

func (f *fixture) statusOf(id string) (s status) {
	f.t.Helper()
	must(f.t, f.call(200, "GET api/sessions/"+id, "").Decode(&s))
	return s
}

func ids(events []core.Event) (list []int64) {
	for _, e := range events {
		list = append(list, e.ID)
	}
	return list
}

// write stores a log of n events, without holding the session.
func (f *fixture) write(id string, n int, event func(i int64) core.Event) {
	f.t.Helper()
	must(f.t, os.MkdirAll(filepath.Dir(f.files.Path(id)), 0o700))
	file, err := os.Create(f.files.Path(id))
	must(f.t, err)
	out, begin := bufio.NewWriter(file), time.Now().Add(-time.Hour)
	for i := range int64(n) {
		e := event(i)
		e.ID, e.Time = i, begin.Add(time.Duration(i)*time.Millisecond)
		_, _ = out.Write(append(e.AppendJSON(out.AvailableBuffer()), '\n'))
	}
	must(f.t, out.Flush())
	must(f.t, file.Close())
}

// steps are an agent's commands, each followed by its answer.
func steps(i int64) core.Event {
	e := core.Event{Source: core.SourceAgent, Action: "run", Args: core.Object(fmt.Sprintf(`{"command":"make step-%d"}`, i/2))}
	if i%2 == 1 {
		e = core.Event{Source: core.SourceEnvironment, Observation: "run", Content: fmt.Sprintf("Step %d is done.", i/2), Handler: "shell"}
	}
	e.Cause = core.Ref{ID: i - 1, Valid: i > 0}
	return e
}

// listener reads server-sent events.
type listener struct {
	t     testing.TB
	body  io.Closer
	lines *bufio.Scanner
}

func (f *fixture) listen(path string, headers ...string) *listener {
	f.t.Helper()
	resp := f.open("GET api/sessions/"+path, "", headers...) //nolint:bodyclose // The test's context ends it.
	if resp.StatusCode != 200 || resp.Header.Get("Content-Type") != "text/event-stream" {
		f.t.Fatalf("%s: status %d", path, resp.StatusCode)
	}
	l := &listener{f.t, resp.Body, bufio.NewScanner(resp.Body)}
	l.lines.Buffer(nil, 2*core.MaxEventSize)
	return l
}

// next returns the next message with data, or an empty one at the end.
func (l *listener) next() map[string]string {
	message := map[string]string{}
	for l.lines.Scan() {
		if name, value, ok := strings.Cut(l.lines.Text(), ": "); ok {
			message[name] = value
		} else if message["data"] != "" {
			return message
		}
	}
	return nil
}

// event returns the next stored event, which must have the given id.
func (l *listener) event(id int64) (e core.Event) {
	l.t.Helper()
	message := l.next()
	for message["event"] == "progress" {
		message = l.next()
	}
	if err := json.Unmarshal([]byte(message["data"]), &e); err != nil || e.ID != id || message["id"] != fmt.Sprint(id) {
		l.t.Fatalf("got %.300q, want event %d (%v)", message, id, l.lines.Err())
	}
	return e
}

package plugins_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/plugins/testdata/probe"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

const (
	token      = "canary-token-0123456789"
	otherToken = "other-canary-9876543210"
)

var built string // holds the probe's module and program

func TestMain(m *testing.M) {
	if dir := os.Getenv("TEST_HOST_PLUGIN"); dir != "" {
		hostUntilKilled(dir)
	}
	var err error
	if built, err = os.MkdirTemp("", "probe"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(built)
	m.Run()
}

// builds returns, for each runtime, a function that builds a main package beneath testdata/probe once.
func builds(main string) map[plugins.Runtime]func() ([]byte, error) {
	return map[plugins.Runtime]func() ([]byte, error){
		plugins.Process: buildProbe(main, "", nil),
		plugins.WASM:    buildProbe(main, ".wasm", []string{"GOOS=wasip1", "GOARCH=wasm"}, "-buildmode=c-shared", "-trimpath"),
	}
}

func buildProbe(main, ext string, env []string, args ...string) func() ([]byte, error) {
	return sync.OnceValues(func() ([]byte, error) {
		out := filepath.Join(built, main+ext)
		cmd := exec.Command("go", append(append([]string{"build", "-buildvcs=false", "-ldflags=-w", "-o", out}, args...), "./testdata/probe/"+main)...)
		cmd.Env = append(append(os.Environ(), "CGO_ENABLED=0"), env...)
		if text, err := cmd.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("%w: %s", err, text)
		}
		if ext == ".wasm" {
			// Compiling is slow under the race detector.
			cmd := exec.Command("go", "run", "-race=false", "./wasm/internal/precompile", out)
			if text, err := cmd.CombinedOutput(); err != nil {
				return nil, fmt.Errorf("%w: %s", err, text)
			}
		}
		return os.ReadFile(out)
	})
}

var entries, wideEntries = builds("main"), builds("wide")

var (
	everyRuntime = []plugins.Runtime{plugins.Native, plugins.Process, plugins.WASM}
	isolated     = everyRuntime[1:]
)

func inEach(t *testing.T, runtimes []plugins.Runtime, test func(*testing.T, plugins.Runtime)) {
	t.Parallel()
	for _, rt := range runtimes {
		t.Run(string(rt), func(t *testing.T) {
			t.Parallel()
			test(t, rt)
		})
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, path, text string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o777))
	check(t, os.WriteFile(path, []byte(text), 0o666))
}

func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}

func manifest(name, version string, rt plugins.Runtime, rest string) string {
	return fmt.Sprintf("name = %q\nversion = %q\napi = 1\nruntime = %q\n%s\n", name, version, rt, rest)
}

func entryOf(rt plugins.Runtime) string {
	if rt == plugins.WASM {
		return "plugin.wasm"
	}
	return "plugin"
}

// probeDir returns a folder with the probe, whose manifest ends in rest.
func probeDir(t testing.TB, rt plugins.Runtime, rest string) string {
	t.Helper()
	return pluginDir(t, rt, rest, entries[rt])
}

func wideDir(t testing.TB, rt plugins.Runtime) string { return pluginDir(t, rt, "", wideEntries[rt]) }

func pluginDir(t testing.TB, rt plugins.Runtime, rest string, build func() ([]byte, error)) string {
	t.Helper()
	if rt == plugins.Process && runtime.GOOS == "windows" {
		t.Skip("process plugins need Unix")
	}
	dir := t.TempDir()
	write(t, filepath.Join(dir, "plugin.toml"), manifest("probe", "1.0.0", rt, rest))
	if rt != plugins.Native {
		entry, err := build()
		check(t, err)
		write(t, filepath.Join(dir, entryOf(rt)), string(entry))
	}
	return dir
}

type logBuffer struct {
	sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.Lock()
	defer b.Unlock()
	return b.text.String()
}

type host struct {
	*plugins.Manager
	plugins.Config
	t    testing.TB
	logs logBuffer
}

func newHost(t testing.TB, adjust ...func(*plugins.Config)) *host {
	h := &host{t: t}
	h.Config = plugins.Config{
		Registry: &registry.Registry{}, Store: stream.NewMemoryStore(), Mask: &stream.Secrets{},
		CacheDir: testenv.CacheDir(), Logger: slog.New(slog.NewTextHandler(&h.logs, nil)), Linked: []sdk.Plugin{probe.Plugin()},
		Secrets:  map[string]string{"TOKEN": token, "OTHER": otherToken},
		Settings: map[string]map[string]any{"probe": {"text": "from the settings"}},
		Getenv: func(name string) string {
			return map[string]string{"COLOUR": "green", "UNASKED": "x", "LEAKY": "Bearer " + otherToken, "PROBE_LOUD": "1"}[name]
		},
	}
	for _, f := range adjust {
		f(&h.Config)
	}
	h.Manager = plugins.New(h.Config)
	t.Cleanup(func() { _ = h.Close(context.Background()) })
	return h
}

// start loads the probe into a new host, and opens a session.
func start(t testing.TB, rt plugins.Runtime, rest string) *session {
	t.Helper()
	h := newHost(t)
	check(t, h.LoadDir(t.Context(), probeDir(t, rt, rest)))
	return h.open("one", "")
}

func (h *host) info(name string) plugins.Info {
	for _, info := range h.Plugins() {
		if info.Name == name {
			return info
		}
	}
	h.t.Fatalf("no plugin %q", name)
	return plugins.Info{}
}

func (h *host) awaitLog(text string) {
	h.t.Helper()
	eventually(h.t, "the log to hold "+text, func() bool { return strings.Contains(h.logs.String(), text) })
}

type session struct {
	*host
	log        *stream.Stream
	dispatcher *registry.Dispatcher
	workspace  string
	end        func()
}

func (h *host) open(id, workspace string) *session {
	t := h.t
	t.Helper()
	s := &session{host: h, workspace: cmp.Or(workspace, t.TempDir())}
	var err error
	s.log, err = stream.Open(t.Context(), stream.Config{Store: h.Store, Session: id, Secrets: h.Mask, Logger: h.Logger, NoSync: true})
	check(t, err)
	check(t, h.StartSession(s.log, s.workspace))
	s.dispatcher, err = h.Registry.Attach(context.Background(), s.log, s.workspace)
	check(t, err)
	s.end = sync.OnceFunc(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		s.dispatcher.Close()
		_ = s.log.Close(ctx)
		h.EndSession(context.Background(), id)
	})
	t.Cleanup(s.end)
	return s
}

func (s *session) act(kind string, args any) (string, error) {
	answer, err := s.dispatcher.Do(context.Background(), core.NewAction(core.SourceAgent, kind, args))
	return answer.Content, err
}

// probe returns the answer to an action that must succeed.
func (s *session) probe(do string, more ...any) string {
	s.t.Helper()
	text, err := s.try(do, more...)
	if err != nil {
		s.t.Fatalf("%s %v: %v", do, more, err)
	}
	return text
}

// try takes a name, a value and a number.
func (s *session) try(do string, more ...any) (string, error) {
	args := probe.Args{Do: do}
	texts := []*string{&args.Name, &args.Value}
	for _, arg := range more {
		if n, ok := arg.(int); ok {
			args.N = n
		} else {
			*texts[0], texts = arg.(string), texts[1:]
		}
	}
	return s.act("probe", args)
}

func (s *session) want(want, do string, more ...any) {
	s.t.Helper()
	if got := s.probe(do, more...); got != want {
		s.t.Errorf("%s %v: got %q, want %q", do, more, got, want)
	}
}

func (s *session) fails(id core.ErrorID, text, do string, more ...any) {
	s.t.Helper()
	_, err := s.try(do, more...)
	wantError(s.t, err, id, text)
}

// brief runs an action that gets little time.
func (s *session) brief(do string) error {
	action := core.NewAction(core.SourceAgent, "probe", probe.Args{Do: do})
	action.Timeout = 300 * time.Millisecond
	_, err := s.dispatcher.Do(context.Background(), action)
	return err
}

func (s *session) note(contents ...string) {
	for _, content := range contents {
		_, err := s.log.Append(core.NewObservation("note", content, nil))
		check(s.t, err)
	}
}

func (s *session) events(kind string) []core.Event {
	var found []core.Event
	for e, err := range s.log.Read(context.Background(), 0) {
		if check(s.t, err); e.Kind() == kind {
			found = append(found, e)
		}
	}
	return found
}

// seen waits for the subscriber to catch up, and returns the contents of the notes that it has seen.
func (s *session) seen() (contents []string) {
	s.t.Helper()
	eventually(s.t, "the subscriber", func() bool {
		return slices.ContainsFunc(s.log.Subscribers(), func(sub stream.Status) bool { return sub.ID == "plugin:probe" && sub.Lag == 0 })
	})
	notes := map[int64]string{}
	for _, e := range s.events("note") {
		notes[e.ID] = e.Content
	}
	for _, e := range s.events("seen") {
		contents = append(contents, notes[e.About.ID])
	}
	return contents
}

func wantError(t testing.TB, err, is error, texts ...string) {
	t.Helper()
	if err == nil || is != nil && !errors.Is(err, is) {
		t.Fatalf("got %v, want %v with %q", err, is, texts)
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("the error lacks %q: %.2000v", text, err)
		}
	}
}

func wantFault(t testing.TB, err error, texts ...string) {
	t.Helper()
	if wantError(t, err, nil, texts...); !errors.As(err, new(*plugins.ManifestError)) {
		t.Errorf("not a ManifestError: %v", err)
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// hostUntilKilled is a host in a process of its own, which prints its plugin's process id.
func hostUntilKilled(dir string) {
	ctx, reg := context.Background(), &registry.Registry{}
	if err := plugins.New(plugins.Config{Registry: reg}).LoadDir(ctx, dir); err != nil {
		panic(err)
	}
	log, _ := stream.Open(ctx, stream.Config{Store: stream.NewMemoryStore(), Session: "one"})
	dispatcher, _ := reg.Attach(ctx, log, "")
	answer, _ := dispatcher.Do(ctx, core.NewAction(core.SourceUser, "probe", probe.Args{Do: "pid"}))
	fmt.Println(answer.Content)
	time.Sleep(time.Minute)
	os.Exit(1)
}

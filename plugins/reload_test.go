package plugins_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/plugins"
)

func (s *session) rewrite(version string, rt plugins.Runtime, rest string) error {
	write(s.t, filepath.Join(s.info("probe").Dir, "plugin.toml"), manifest("probe", version, rt, rest))
	return s.Reload(s.t.Context(), "probe")
}

func TestReloadLosesNothing(t *testing.T) {
	inEach(t, everyRuntime, func(t *testing.T, rt plugins.Runtime) {
		arrived, release := make(chan bool), make(chan bool)
		server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			arrived <- true
			<-release
		}))
		defer server.Close()
		const rest = mayPublish + "\nhttp = ['127.0.0.1']"
		s := start(t, rt, rest)
		before, slow, inFlight := s.probe("instance"), s.open("slow", ""), make(chan error)
		go func() {
			_, err := slow.try("http", server.URL)
			inFlight <- err
		}()
		<-arrived

		reloaded := make(chan error, 1)
		go func() { reloaded <- s.rewrite("2.0.0", rt, rest) }()
		var want []string
		for after := 0; after < 10; after += len(reloaded) {
			want = append(want, fmt.Sprint(len(want)))
			s.note(want[len(want)-1])
			s.probe("instance")
			time.Sleep(time.Millisecond)
		}
		check(t, <-reloaded)
		if rt != plugins.Native && s.probe("instance") == before || s.info("probe").Version != "2.0.0" {
			t.Error("the old version still serves")
		}
		close(release)
		check(t, <-inFlight)
		if got := s.seen(); !slices.Equal(got, want) {
			t.Errorf("saw %q", got)
		}
	})
}

func TestABadReloadLeavesTheOldVersion(t *testing.T) {
	inEach(t, isolated, func(t *testing.T, rt plugins.Runtime) {
		s := start(t, rt, mayPublish)
		entry := filepath.Join(s.info("probe").Dir, entryOf(rt))
		good := read(t, entry)
		write(t, entry, "half a build")
		wantError(t, s.Reload(t.Context(), "probe"), nil, "goes on as it was")
		s.fails(core.ErrPluginCrashed, "3", "exit")
		before := s.probe("instance") // restarted from the host's copy

		write(t, entry, good)
		wantError(t, s.rewrite("2", rt, mayPublish+"\nevents = true"), nil, "read every event", "never widens")
		s.fails(core.ErrDenied, "permissions.events", "events")
		s.probe("shared-put", "refuse")
		wantError(t, s.rewrite("2", rt, mayPublish), nil, "told not to start")
		s.want(before, "instance")
		s.probe("shared-delete", "refuse")

		// It may give up part of its grant, and take that up again.
		check(t, s.rewrite("3", rt, ""))
		s.fails(core.ErrDenied, "shared_kv", "shared-keys")
		check(t, s.rewrite("4", rt, mayPublish))
		s.probe("shared-keys")
	})
}

func watch(t *testing.T, h *host, build bool) (next func() error) {
	results := make(chan error, 16)
	check(t, h.Watch(t.Context(), plugins.WatchConfig{Build: build, OnReload: func(_ string, err error) { results <- err }}))
	return func() error {
		select {
		case err := <-results:
			return err
		case <-time.After(3 * time.Minute):
			t.Fatal("nothing was reloaded")
			return nil
		}
	}
}

func TestWatchFollowsAnUpgrade(t *testing.T) {
	t.Parallel()
	h := homeHost(t, t.TempDir())
	h.install(probeDir(t, plugins.Native, mayPublish))
	check(t, h.LoadInstalled())
	next := watch(t, h, false)
	for _, rest := range []string{"", mayPublish} {
		h.install(probeDir(t, plugins.Native, rest))
		if check(t, next()); h.info("probe").Permissions.SharedKV != (rest != "") {
			t.Errorf("not reloaded: %+v", h.info("probe"))
		}
	}
}

// module returns a plugin's folder that is a Go module of its own, with package answer in it.
func module(t *testing.T, rt plugins.Runtime) string {
	dir, root := t.TempDir(), testenv.Root()
	mod := strings.Replace(read(t, filepath.Join(root, "go.mod")), "module github.com/ohfw/ohfw", "module sample", 1)
	write(t, filepath.Join(dir, "go.mod"), mod+fmt.Sprintf("require github.com/ohfw/ohfw v0.0.0\nreplace github.com/ohfw/ohfw => %q\n", root))
	write(t, filepath.Join(dir, "go.sum"), read(t, filepath.Join(root, "go.sum")))
	write(t, filepath.Join(dir, "plugin.toml"), manifest("sample", "1", rt, ""))
	write(t, filepath.Join(dir, "answer/answer.go"), "package answer\nconst Text = `first`")
	write(t, filepath.Join(dir, "main.go"), `package main
import ("context"; "sample/answer"; "github.com/ohfw/ohfw/plugins/sdk")
func init() {
	ask := func(context.Context, *sdk.Call) (sdk.Result, error) { return sdk.Text(answer.Text), nil }
	p := sdk.Plugin{Handlers: []sdk.Handler{{Func: ask}}}
	p.Handlers[0].Kind = "ask"
	sdk.Register(p)
}
func main() { sdk.Main() }`)
	return dir
}

func TestWatchRebuilds(t *testing.T) {
	t.Parallel()
	dir, h := module(t, plugins.Process), newHost(t, func(c *plugins.Config) { c.CacheDir = t.TempDir() })
	check(t, plugins.Build(t.Context(), dir))
	check(t, h.LoadDir(t.Context(), dir))
	s, next := h.open("one", ""), watch(t, h, true)
	want := func(text string) {
		t.Helper()
		if got, err := s.act("ask", nil); err != nil || got != text {
			t.Errorf("got %q, %v; want %q", got, err, text)
		}
	}
	edit := func(text string) {
		write(t, filepath.Join(dir, "answer/.new"), text)
		check(t, os.Rename(filepath.Join(dir, "answer/.new"), filepath.Join(dir, "answer/answer.go")))
	}
	edit("package answer\nconst Text = ")
	wantError(t, next(), nil, "answer.go:2")
	want("first")
	edit("package answer\nconst Text = `second`")
	check(t, next())
	want("second")
}

func TestBuildMakesAModule(t *testing.T) {
	t.Parallel()
	dir := module(t, plugins.WASM)
	check(t, plugins.Build(t.Context(), dir))
	if module := read(t, filepath.Join(dir, "plugin.wasm")); !strings.HasPrefix(module, "\x00asm") || !strings.Contains(module, "ohfw_serve") || strings.Contains(module, dir) {
		t.Error("the entry is no plugin's module, or depends on where it was built")
	}
}

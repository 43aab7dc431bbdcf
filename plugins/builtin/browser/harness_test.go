package browser_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/plugins/builtin/browser"
	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/plugins/sdk/sdktest"
)

// visitor is a browser with a web server of its own.
type visitor struct {
	*sdktest.Host
	t      testing.TB
	box    *sandbox.Sandbox
	mux    *http.ServeMux
	url    string
	pages  *sync.Map
	last   sdk.Result
	extras core.BrowseExtras
}

func needBrowser(t testing.TB, config browser.Config) {
	if missing := browser.Plugin(nil, config).Handlers[0].Unavailable; missing != "" {
		testenv.Missing(t, missing)
	}
}

func newVisitor(t testing.TB, limits sandbox.Config, config browser.Config) *visitor {
	needBrowser(t, config)
	config.Timeout = 2 * time.Minute
	limits.Hosts = []string{"localhost"}
	limits.Ask = func(_ context.Context, _ string, q sandbox.Question) (bool, error) {
		t.Errorf("the user was asked about %s", q.Host)
		return false, nil
	}
	v := &visitor{t: t, box: sandbox.New(limits), mux: http.NewServeMux(), pages: &sync.Map{}}
	v.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if page, ok := v.pages.Load(r.URL.Path); ok {
			w.Header().Set("Content-Type", "text/html; charset=utf-8")
			_, _ = io.WriteString(w, "<!doctype html>"+page.(string))
		} else {
			http.NotFound(w, r)
		}
	})
	v.mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		_ = r.ParseMultipartForm(1 << 20)
		fmt.Fprint(w, "got ", r.Form.Encode())
	})
	v.mux.HandleFunc("/never", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	server := httptest.NewServer(v.mux)
	t.Cleanup(func() { _ = v.box.Close(); server.Close() })
	v.Host, v.url = sdktest.New(t, browser.Plugin(v.box, config)), server.URL
	return v
}

// step runs a subtest on the same browser.
func (v *visitor) step(t *testing.T, name string, f func()) {
	t.Run(name, func(sub *testing.T) {
		v.t = sub
		defer func() { v.t = t }()
		f()
	})
}

// page serves html, and returns its address.
func (v *visitor) page(path, html string) string {
	v.pages.Store(path, html)
	return v.url + path
}

// elsewhere returns an address of the same server that counts as another site.
func elsewhere(url string) string { return strings.Replace(url, "127.0.0.1", "localhost", 1) }

func (v *visitor) write(path, text string) string {
	if !filepath.IsAbs(path) {
		path = filepath.Join(v.Workspace, path)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		v.t.Fatal(err)
	}
	return path
}

func (v *visitor) send(kind string, args any, timeout time.Duration) *visitor {
	v.t.Helper()
	var err error
	if v.last, err = v.HandleCall(v.t.Context(), core.Call{Kind: kind, Args: core.ObjectOf(args), Timeout: timeout}); err != nil {
		v.t.Fatalf("%+v: %v", args, err)
	}
	v.extras = core.BrowseExtras{}
	if err := v.last.Extras.Decode(&v.extras); err != nil {
		v.t.Fatal(err)
	}
	return v
}

func (v *visitor) browse(url string) *visitor {
	v.t.Helper()
	return v.send(core.KindBrowse, core.BrowseArgs{URL: url}, 0)
}

// try sends calls in which <<text>> stands for the id on the line of the last tree that holds the text.
func (v *visitor) try(timeout time.Duration, calls string) *visitor {
	v.t.Helper()
	calls = regexp.MustCompile(`<<.*?>>`).ReplaceAllStringFunc(calls, func(text string) string {
		v.t.Helper()
		found := regexp.MustCompile(`(?m)^ *\[([\d.]+)\] .*` + regexp.QuoteMeta(text[2:len(text)-2])).FindStringSubmatch(v.last.Content)
		if found == nil {
			v.t.Fatalf("no element %s in\n%.3000s", text, v.last.Content)
		}
		return `"` + found[1] + `"`
	})
	return v.send(core.KindBrowseInteractive, core.BrowseInteractiveArgs{BrowserActions: calls}, timeout)
}

func (v *visitor) do(calls string) *visitor {
	v.t.Helper()
	if v.try(0, calls); v.extras.Error {
		v.t.Fatalf("%s:\n%.3000s", calls, v.last.Content)
	}
	return v
}

func (v *visitor) open(url string) *visitor {
	v.t.Helper()
	return v.do(fmt.Sprintf("goto(%q)", url))
}

func (v *visitor) fails(calls, why string) *visitor {
	v.t.Helper()
	if v.try(0, calls); !v.extras.Error || !strings.Contains(v.extras.LastBrowserActionError, why) {
		v.t.Errorf("%s: want the error %q in\n%.3000s", calls, why, v.last.Content)
	}
	return v
}

func (v *visitor) shows(wants ...string) *visitor {
	v.t.Helper()
	for _, want := range wants {
		if !strings.Contains(v.last.Content, want) {
			v.t.Errorf("want %q in\n%.3000s", want, v.last.Content)
		}
	}
	return v
}

// comesToShow looks again until something that may take its time is there.
func (v *visitor) comesToShow(want string) *visitor {
	v.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !strings.Contains(v.last.Content, want) && time.Now().Before(deadline); {
		v.do("noop(50)")
	}
	return v.shows(want)
}

func (v *visitor) hides(texts ...string) *visitor {
	v.t.Helper()
	for _, text := range texts {
		if strings.Contains(v.last.Content, text) {
			v.t.Errorf("found %q in\n%.3000s", text, v.last.Content)
		}
	}
	return v
}

// largePage returns about 5 MB of paragraphs with links.
func largePage() string {
	var page strings.Builder
	for i := 0; page.Len() < 5<<20; i++ {
		fmt.Fprintf(&page, `<p>Paragraph %d has <b>bold</b> words, %s and <a href="/%[1]d">link %[1]d</a>.</p>`, i, strings.Repeat("plain words ", 10))
	}
	return page.String()
}

func BenchmarkBrowser(b *testing.B) {
	v := newVisitor(b, sandbox.Config{}, browser.Config{})
	for _, size := range [][2]string{{"small", "<h1>Small</h1><p>Paragraph 1"}, {"5MB", largePage()}} {
		url := v.page("/"+size[0], size[1])
		for _, mode := range []struct {
			name string
			call func()
		}{
			{"cold", func() { _ = v.Close(); v.browse(url) }},
			{"browse", func() { v.browse(url) }},
			{"goto", func() { v.open(url) }},
			{"scroll", func() { v.do("scroll(0, 1)") }},
		} {
			b.Run(size[0]+"/"+mode.name, func(b *testing.B) {
				for v.t = b; b.Loop(); {
					mode.call()
					v.shows("Paragraph 1")
				}
			})
		}
	}
}

package fetch_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/examples/wasm-fetch/fetch"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/plugins/sdk/sdktest"
)

// get has the fake host answer every request with the given response.
func get(t *testing.T, args fetch.Args, status int, contentType, body string) (sdk.Result, error) {
	host := sdktest.New(t, fetch.Plugin())
	host.HTTP = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	})
	args.URL = "http://site.test/"
	return host.Handle("fetch", args)
}

func TestText(t *testing.T) {
	const page = `<!doctype html><title>T</title><style>p{}</style><script>x("<p>")</script><h2>Head</h2>
<p>A  <b>bo</b>ld &amp; <a href="/next">linked</a>.<a href="/icon"><svg><title>no</title></svg></a><ul><li>one<li><p>two</ul>
<table><tr><th>a<th>b<tr><td>1</td> <td>2</td></table><pre>x
  y</pre>`
	late := strings.Repeat("a", 2000) + "é"
	for _, test := range []struct {
		status                  int
		contentType, body, want string
		raw                     bool
	}{
		{200, "text/html", page, "T\n## Head\nA bold & [linked](/next).\n- one\n- two\na | b\n1 | 2\nx\n  y", false},
		{200, "text/html", page, page, true},
		{200, "text/plain; charset=iso-8859-1", "caf\xe9", "café", false},
		{200, "application/json", late, late, false},
		{204, "", "", "", false},
		{404, "text/plain", "gone", "[HTTP status 404]\ngone", false},
	} {
		if got, err := get(t, fetch.Args{Raw: test.raw}, test.status, test.contentType, test.body); err != nil || got.Content != test.want {
			t.Errorf("got %q, %v; want %q", got.Content, err, test.want)
		}
	}
}

func TestALongPageComesInParts(t *testing.T) {
	body := strings.Repeat("é", 20_000) + "end"
	if got, err := get(t, fetch.Args{}, 200, "text/plain", body); err != nil || got.Extras.Get("next") != "20000" || strings.Count(got.Content, "é") != 20_000 {
		t.Errorf("got %s, %v", got.Extras, err)
	}
	if got, err := get(t, fetch.Args{Start: 20_000}, 200, "text/plain", body); err != nil || got.Content != "end" {
		t.Errorf("got %q, %v", got.Content, err)
	}
	if _, err := get(t, fetch.Args{Start: 20_003}, 200, "text/plain", body); !errors.Is(err, core.ErrInvalidArguments) {
		t.Errorf("got %v", err)
	}
}

func TestWhatIsNotText(t *testing.T) {
	if got, err := get(t, fetch.Args{}, 200, "image/gif", "GIF89a"); err != nil || len(got.Images) != 1 {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := get(t, fetch.Args{}, 200, "application/zip", "PK\x00"); err == nil || !strings.Contains(err.Error(), "3 bytes of application/zip") {
		t.Errorf("got %v", err)
	}
}

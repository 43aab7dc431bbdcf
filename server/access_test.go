package server

import (
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
)

func TestTokenIsNeeded(t *testing.T) {
	f := start(t)
	for _, rt := range f.routes() {
		line := rt.method + " " + placeholder.ReplaceAllString(rt.path[1:], "0")
		if !strings.HasPrefix(rt.path, "/api/") {
			continue
		}
		for _, header := range []string{"", "Bearer", "Bearer " + f.Token()[1:], "Basic " + f.Token()} {
			f.refused(401, "unauthorized", "Authorization", line+"?token="+f.Token(), "", "Authorization", header)
		}
	}
	f.call(200, "GET api/kinds", "", "Authorization", "bearer "+f.Token())
	for _, token := range []string{"short", "long enough, with spaces"} {
		if _, err := New(f.host, Config{Token: token}); err == nil {
			t.Errorf("%q was accepted", token)
		}
	}
}

func TestTokenIsMasked(t *testing.T) {
	f := start(t)
	f.create("s")
	said := f.call(202, "POST api/sessions/s/messages", `{"content":"`+f.Token()+`"}`) + f.call(400, "GET api/sessions?limit="+f.Token(), "")
	log, err := os.ReadFile(f.files.Path("s"))
	if must(t, err); strings.Contains(string(said)+string(log), f.Token()) {
		t.Errorf("the token shows in %s or %s", said, log)
	}
}

func TestHostAndOrigin(t *testing.T) {
	f := start(t, func(_ *ohfw.Config, cfg *Config) { cfg.AllowedHosts = []string{"agents.test", "proxy.test:8443"} })
	for _, host := range []string{"localhost:1", "LOCALHOST", "[::1]:80", "Agents.test:99", "proxy.test:8443"} {
		f.call(200, "GET api/kinds", "", "Host", host, "Origin", "http://"+host)
	}
	for _, host := range []string{"other.test", "localhost.other.test", "127.0.0.1.other.test", "proxy.test:1"} {
		f.refused(403, "forbidden_host", "allowed_hosts", "GET api/kinds", "", "Host", host)
		f.refused(403, "forbidden_host", "allowed_hosts", "GET ", "", "Host", host)
		f.call(200, "GET healthz", "", "Host", host)
	}
	for _, origin := range []string{"null", "https://other.test", "http://127.0.0.1:1", "http://agents.test:3000"} {
		f.refused(403, "forbidden_origin", origin, "POST api/sessions", "", "Origin", origin)
	}
	f.call(200, "GET api/kinds", "", "Origin", "https://agents.test")
}

func TestBadInput(t *testing.T) {
	f := start(t)
	f.write("s", 2, steps)
	const actions, events = "POST api/sessions/s/actions", "GET api/sessions/s/events"
	for _, field := range strings.Fields("id source cause about observation content extras handler agent plugin masked timestamp llm_metrics Action") {
		f.refused(400, "invalid_request", `"`+field+`" cannot be set`, actions, `{"action":"echo","`+field+`":"x"}`)
	}
	for _, kind := range strings.Fields("change_agent_state message finish system condensation guard_verdict error agent_state_changed") {
		f.refused(400, "invalid_request", "steers the session", actions, `{"action":"`+kind+`"}`)
	}
	for _, c := range [][3]string{
		{actions, "", "must name a kind"},
		{actions, `{"action":"echo"`, "one JSON object"},
		{actions, `{"action":"echo"} {}`, "one JSON object"},
		{actions, "{\"action\":\"\xff\"}", "UTF-8"},
		{actions, `{"action":"echo","action":"gate"}`, "twice"},
		{actions, `{"action":7}`, `"action" cannot be a JSON number`},
		{actions, `{"action":"echo","args":[]}`, "expected a JSON object"},
		{actions, `{"action":"echo","timeout":-1}`, "seconds"},
		{actions, `{"action":"echo","args":{"a":` + strings.Repeat("[", 300) + strings.Repeat("]", 300) + `}}`, "256"},
		{actions + "?wait=true", `{"action":"echo"}`, "from 0 to 3600"},
		{actions + "/x/approve", "", "whole number"},
		{"POST api/sessions/s/messages", `{"content":" "}`, "empty"},
		{"POST api/sessions", `{"id":"../s"}`, "not a valid name"},
		{"POST api/sessions", `{"workspace":"."}`, "absolute path"},
		{"GET api/sessions/..%5Cs", "", "not a valid name"},
		{events + "?limit=1001", "", "from 1 to 1000"},
		{events + "?from=-1", "", "from 0"},
		{events + "?direction=up", "", "forward, backward"},
		{events + "?tail=5", "", "takes from, before"},
		{events + "?q=%zz", "", "percent-encode"},
		{"GET api/sessions/s/stream?from=3", "", "has 2 events"},
	} {
		f.refused(400, "invalid_request", c[2], c[0], c[1])
	}
	f.refused(404, "not_found", `no session "none"`, "POST api/sessions/none/stop", "")
	f.refused(404, "not_found", `no session "none"`, "GET api/sessions/none", "")
	f.refused(404, "not_found", "no event 2", events+"/2", "")
	f.refused(404, "not_found", "openapi.json", "GET api/nothing", "")
	f.refused(405, "method_not_allowed", "GET, POST", "DELETE api/sessions", "")
	if got := f.call(200, "GET api/sessions", ""); got.Get("total") != "1" || f.page("s/events").Total != 2 || f.host.Live("s") != nil {
		t.Errorf("bad input had an effect: %s", got)
	}

	for _, length := range []int64{core.MaxEventSize + 1, -1} {
		w, r := httptest.NewRecorder(), httptest.NewRequest("POST", "http://localhost/api/sessions/s/messages", strings.NewReader(strings.Repeat(" ", core.MaxEventSize+1)))
		r.ContentLength = length
		r.Header.Set("Authorization", "Bearer "+f.Token())
		if f.ServeHTTP(w, r); w.Code != 413 || !strings.Contains(w.Body.String(), "16 MiB") {
			t.Errorf("got %d %s", w.Code, w.Body)
		}
	}
}

func TestTooManyRequests(t *testing.T) {
	f := start(t)
	fill := func(streams bool) {
		for range maxRequests {
			done, err := f.admit(streams)
			must(t, err)
			t.Cleanup(done)
		}
	}
	fill(true)
	f.create("s")
	f.refused(503, "busy", "1024 streams", "GET api/sessions/s/stream", "")
	eventually(t, "the requests have ended", func() bool { f.mu.Lock(); defer f.mu.Unlock(); return f.calls == 0 })
	fill(false)
	f.refused(503, "busy", "1024 requests", "GET api/kinds", "")
	f.call(200, "GET healthz", "")
}

func TestMounting(t *testing.T) {
	f := start(t)
	for _, c := range []struct{ prefix, path, want string }{
		{"", "/", "200"}, {"/a/b", "/a/b/", "200"}, {"/a/b/", "/a/b/", "200"}, {"/a/b/", "/a/b/page/main.js", "200"},
		{"/a/b", "/a/b//healthz", "200"}, {"/a/b", "/a/b", "307./b/"}, {"", "/page/tsconfig.json", "404"},
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequest("GET", c.path, nil)
		r.Host = "localhost"
		http.StripPrefix(c.prefix, f.Server).ServeHTTP(w, r)
		if got := w.Result().Status[:3] + w.Header().Get("Location"); got != c.want || w.Header().Get("Content-Security-Policy") != contentPolicy {
			t.Errorf("%+v: got %s with %v", c, got, w.Header())
		}
	}
}

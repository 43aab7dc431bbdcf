package sandbox

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ohfw/ohfw/internal/testenv"
)

// site is a server on the machine's loopback interface.
type site struct {
	port   string
	visits atomic.Int32
}

func newSite(t *testing.T) *site {
	testenv.Need(t, "curl")
	s := &site{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		s.visits.Add(1)
		fmt.Fprint(w, "outside")
	}))
	t.Cleanup(server.Close)
	_, s.port, _ = net.SplitHostPort(server.Listener.Addr().String())
	return s
}

// user allows some hosts, and remembers what was asked.
type user struct {
	allows []string
	mu     sync.Mutex
	asked  []string
}

func (u *user) ask(_ context.Context, session string, q Question) (bool, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.asked = append(u.asked, strings.TrimSpace(session+" "+q.Host+" "+q.Name))
	return slices.Contains(u.allows, q.Host), nil
}

func (u *user) wasAsked(t *testing.T, want ...string) {
	t.Helper()
	u.mu.Lock()
	defer u.mu.Unlock()
	if !slices.Equal(u.asked, want) {
		t.Errorf("the user was asked %q, want %q", u.asked, want)
	}
	u.asked = nil
}

// resolveTo makes every name lead to one address, and lets no proxy of the machine's take part.
func resolveTo(s *Sandbox, address string) *atomic.Int32 {
	lookups := &atomic.Int32{}
	s.userProxy = func(*url.URL) (*url.URL, error) { return nil, nil }
	s.lookup = func(context.Context, string, string) ([]netip.Addr, error) {
		lookups.Add(1)
		return []netip.Addr{netip.MustParseAddr(address)}, nil
	}
	return lookups
}

// fetch returns what curl gets, or "" if it fails.
func fetch(s *Sandbox, o Options, args ...string) string {
	out, err := run(s, o, exec.Command("curl", append([]string{"-sf"}, args...)...))
	if err != nil {
		return ""
	}
	return out
}

func TestTheMachinesServersAreClosedUntilAllowed(t *testing.T) {
	t.Parallel()
	listed, allowed, denied := newSite(t), newSite(t), newSite(t)
	u := &user{allows: []string{"localhost:" + allowed.port}}
	s := withNamespaces.box(t, Config{Hosts: []string{"localhost:" + listed.port}, Ask: u.ask})
	o := Options{Session: "s", Workspace: t.TempDir()}
	for _, way := range [][]string{{}, {"--noproxy", ""}, {"--noproxy", "", "--proxytunnel"}} {
		for _, host := range []string{"127.0.0.1", "localhost"} {
			for target, want := range map[*site]string{listed: "outside", allowed: "outside", denied: ""} {
				if got := fetch(s, o, append(way, "http://"+host+":"+target.port)...); got != want {
					t.Errorf("%s:%s with %q gave %q, want %q", host, target.port, way, got, want)
				}
			}
		}
	}
	slices.Sort(u.asked)
	u.wasAsked(t, slices.Sorted(slices.Values([]string{"s localhost:" + allowed.port, "s localhost:" + denied.port}))...)
	if report := s.NetworkReport("s"); denied.visits.Load() > 0 || !strings.Contains(report, denied.port+", because the user did not allow") {
		t.Errorf("%d visits, and the report %q", denied.visits.Load(), report)
	}

	o.Session = "other"
	fetch(s, o, "http://127.0.0.1:"+allowed.port)
	u.wasAsked(t, "other localhost:"+allowed.port)
	if got := works(t, s, o, "tail -n +2 /proc/net/route; grep -c '^ *lo:' /proc/net/dev"); got != "1\n" {
		t.Errorf("the session has a route to elsewhere: %q", got)
	}
}

func TestWithNobodyToAsk(t *testing.T) {
	t.Parallel()
	inBothLayers(t, func(t *testing.T, l layer) {
		target, s, o := newSite(t), l.box(t, Config{}), Options{Session: "s", Workspace: t.TempDir()}
		address := "http://127.0.0.1:" + target.port
		want := map[layer]string{withNamespaces: "--allow-host localhost:" + target.port, landlockAlone: "allow it with --network"}[l]
		if got, report := fetch(s, o, address), s.NetworkReport("s"); got != "" || !strings.Contains(report, want) {
			t.Errorf("got %q, and the report %q", got, report)
		}
		if fetch(s, Options{Session: "s", Bare: true, Network: true}, address) != "" || target.visits.Load() > 0 {
			t.Error("a browser got out")
		}
		o.Apart = "the user's MCP server"
		if fetch(s, o, address) != "outside" {
			t.Error("a server of the user's lost its network")
		}
	})
}

func TestWithoutNamespacesTheQuestionIsForAll(t *testing.T) {
	t.Parallel()
	one, two := newSite(t), newSite(t)
	u := &user{allows: []string{WholeNetwork}}
	s, o := landlockAlone.box(t, Config{Ask: u.ask}), Options{Session: "s", Workspace: t.TempDir()}
	works(t, s, o, "ls -l; id; git --version || true")
	u.wasAsked(t)
	if got := fetch(s, o, "http://127.0.0.1:"+one.port) + fetch(s, o, "http://127.0.0.1:"+two.port); got != "outsideoutside" {
		t.Errorf("got %q", got)
	}
	u.wasAsked(t, "s "+WholeNetwork)
	if r := s.Describe(o); r.Namespaces || !strings.Contains(r.Summary, "without namespaces") || r.Remedy == "" {
		t.Errorf("got %+v", r)
	}
}

func TestACommandWaitsForTheAnswer(t *testing.T) {
	t.Parallel()
	inBothLayers(t, func(t *testing.T, l layer) {
		target, answer := newSite(t), make(chan bool)
		s := l.box(t, Config{Ask: func(context.Context, string, Question) (bool, error) { return <-answer, nil }})
		o, got := Options{Session: "s", Workspace: t.TempDir()}, make(chan string)
		go func() { got <- fetch(s, o, "http://127.0.0.1:"+target.port) }()
		eventually(t, "the user is asked", func() bool { return s.Asking("s") })
		works(t, s, o, "true")
		if report := s.NetworkReport("s"); !strings.Contains(report, "is being asked") || target.visits.Load() > 0 {
			t.Errorf("the report is %q", report)
		}
		answer <- true
		if text := <-got; text != "outside" {
			t.Errorf("got %q", text)
		}
	})
}

func TestANameOpensNoPrivateAddress(t *testing.T) {
	t.Parallel()
	target, u := newSite(t), &user{}
	s, o := withNamespaces.box(t, Config{Hosts: []string{"*.listed.test"}, Ask: u.ask}), Options{Session: "s", Workspace: t.TempDir()}
	lookups := resolveTo(s, "127.0.0.1")
	if fetch(s, o, "http://secret.other.test:"+target.port) != "" || lookups.Load() > 0 {
		t.Error("a name was looked up before it was allowed")
	}
	u.wasAsked(t, "s secret.other.test")
	if fetch(s, o, "http://a.listed.test:"+target.port)+fetch(s, o, "-p", "http://B.Listed.Test.:"+target.port) != "" || target.visits.Load() > 0 {
		t.Error("a name opened a private address")
	}
	u.wasAsked(t, "s 127.0.0.1:"+target.port+" a.listed.test")
	s.Allow("127.0.0.1:" + target.port)
	if got := fetch(s, o, "http://a.listed.test:"+target.port); got != "outside" {
		t.Errorf("got %q", got)
	}
}

func TestTheUsersProxyAndRegistries(t *testing.T) {
	target := newSite(t)
	var seen sync.Map
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen.Store(r.Method+" "+r.Host, r.Header.Get("Proxy-Authorization"))
		if r.Method != http.MethodConnect {
			fmt.Fprint(w, "outside")
			return
		}
		far, _ := net.Dial("tcp", "127.0.0.1:"+target.port)
		near, _, _ := http.NewResponseController(w).Hijack()
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
		join(t.Context(), near, far)
	}))
	defer upstream.Close()
	for _, name := range slices.Concat(registryVariables, []string{"NO_PROXY", "no_proxy", "CARGO_HOME"}) {
		t.Setenv(name, "")
	}
	t.Setenv("HTTP_PROXY", "http://me:canary@"+upstream.Listener.Addr().String())
	t.Setenv("HTTPS_PROXY", os.Getenv("HTTP_PROXY"))
	t.Setenv("GOPROXY", "http://go.test,direct")
	t.Setenv("HOME", put(t, t.TempDir(), map[string]string{
		".npmrc":               "\ufeffregistry=http://npm.test/\r\n",
		".config/pip/pip.conf": "[global]\nindex-url = http://me:canary@pip.test/simple\n",
		".cargo/config.toml":   "[source.crates-io]\nreplace-with = 'm'\n[source.m]\nregistry = 'sparse+http://cargo.test/'\n",
		".m2/settings.xml":     "<settings><mirrors><mirror><url> http://maven.test/ </url></mirror></mirrors><servers>canary</servers></settings>",
	}))
	s := withNamespaces.box(t, Config{})
	usersProxy := s.userProxy
	resolveTo(s, "192.0.2.1") // It is never dialled: the user's proxy answers for all.
	s.userProxy = usersProxy
	o := Options{Session: "s", Workspace: put(t, t.TempDir(), map[string]string{".npmrc": "registry=http://workspace.test/"})}
	for host, want := range map[string]string{
		"go.test": "outside", "npm.test": "outside", "pip.test": "outside", "cargo.test": "outside", "maven.test": "outside",
		"npm.test:81": "", "workspace.test": "",
	} {
		if plain, tunnelled := fetch(s, o, "http://"+host), fetch(s, o, "-p", "http://"+host); plain != want || tunnelled != want {
			t.Errorf("%s gave %q and %q, want %q", host, plain, tunnelled, want)
		}
	}
	for _, request := range []string{"GET npm.test", "CONNECT npm.test:80"} {
		if login, _ := seen.Load(request); login != "Basic bWU6Y2FuYXJ5" {
			t.Errorf("%s came with %v", request, login)
		}
	}
	if got := works(t, s, o, "env; cat ~/.m2/settings.xml ~/.cargo/config.toml"); strings.Contains(got, "canary") {
		t.Errorf("a command sees a login:\n%s", got)
	}
}

func TestAServerIsReachedByItsSessionAndTheUser(t *testing.T) {
	t.Parallel()
	taken, u := newSite(t), &user{}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, free.Close())
	address := free.Addr().String()
	self, err := os.Executable()
	must(t, err)
	s, o := withNamespaces.box(t, Config{Ask: u.ask, Read: []string{self}}), Options{Session: "s", Workspace: t.TempDir()}
	get := func(address string) string {
		response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + address)
		if err != nil {
			return ""
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return string(body)
	}
	_, say := background(t, s, o, "OHFW_TEST_ROLE='serve "+address+"' "+self+" & echo; read; kill $!; wait; echo; read")
	eventually(t, "the user reaches the server", func() bool { return get(address) == "inside" })
	if got := fetch(s, o, address) + fetch(s, Options{Session: "s", Bare: true, Network: true}, address); got != "insideinside" {
		t.Errorf("its own session got %q", got)
	}
	u.wasAsked(t)
	if fetch(s, Options{Session: "other", Workspace: o.Workspace}, address) != "" {
		t.Error("another session reached it")
	}
	say("")
	eventually(t, "the port is free again", func() bool { return !machineListeners()[uint16(free.Addr().(*net.TCPAddr).Port)].IsValid() })

	background(t, s, o, "echo; OHFW_TEST_ROLE='serve :"+taken.port+"' "+self)
	var report string
	eventually(t, "the user is told of another port", func() bool { report = s.NetworkReport("s"); return report != "" })
	elsewhere := strings.TrimSuffix(report[strings.LastIndex(report, " ")+1:], ".]")
	if get(elsewhere) != "inside" || get("127.0.0.1:"+taken.port) != "outside" || fetch(s, o, "localhost:"+taken.port) != "inside" {
		t.Errorf("the report is %q", report)
	}
}

func FuzzParseListener(f *testing.F) {
	f.Add(append([]byte{2, 10, 0, 0, 0x1f, 0x90, 0, 0, 127, 0, 0, 1}, make([]byte, 60)...))
	f.Fuzz(func(t *testing.T, row []byte) {
		if server, ok := parseListener(row); ok && (!server.IsValid() || server.Addr().IsUnspecified()) {
			t.Errorf("got %v", server)
		}
	})
}

func FuzzPathsIn(f *testing.F) {
	f.Add("[core] hooksPath = \"~/a b\" # c\r\n\thookspath=x;y")
	s := New(Config{})
	f.Fuzz(func(t *testing.T, config string) {
		for _, path := range s.pathsIn(config, "hooksPath", "/base") {
			if !strings.HasPrefix(path, "/") {
				t.Errorf("got %q", path)
			}
		}
	})
}

func TestAQuestionEndsWithTheLastProcessAndBlocksNoSignal(t *testing.T) {
	t.Parallel()
	target, ended := newSite(t), make(chan struct{})
	s := withNamespaces.box(t, Config{Ask: func(ctx context.Context, _ string, _ Question) (bool, error) {
		<-ctx.Done()
		close(ended)
		return false, ctx.Err()
	}})
	out := works(t, s, Options{Session: "s", Workspace: t.TempDir()}, "curl -s --max-time 0.5 localhost:"+target.port+" || echo $?")
	if <-ended; out != "28\n" || target.visits.Load() > 0 {
		t.Errorf("curl ended with %q, not with its own timeout", out)
	}
}

func TestAPortIsFreeOnceTheUsersServerHasGone(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "curl")
	server := httptest.NewServer(http.NotFoundHandler())
	s, o := withNamespaces.box(t, Config{Hosts: []string{"localhost"}}), Options{Session: "s", Workspace: t.TempDir()}
	_, say := background(t, s, o, "echo; while read; do curl -s -o /dev/null "+server.URL+"; echo $?; done")
	if got := say(""); got != "0\n" {
		t.Errorf("curl ended with %s", got)
	}
	server.Close()
	eventually(t, "nothing listens there", func() bool { return say("") == "7\n" })
}

//go:build unix

package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/natstest"
	"github.com/ohfw/ohfw/internal/testenv"
)

// fleet is NATS, and the settings and workspace that its ohfw processes share.
type fleet struct {
	t                   *testing.T
	nats                *natstest.Cluster
	settings, workspace string
}

// newFleet starts NATS. more continues the [nats] table of the settings.
func newFleet(t *testing.T, servers int, more string) *fleet {
	t.Helper()
	t.Parallel()
	binary(t)
	f := &fleet{t: t, nats: natstest.New(t, natstest.Config{Servers: servers}), workspace: t.TempDir()}
	f.settings = fmt.Sprintf("[core]\nfile_store = \"nats\"\n[nats]\nurl = %q\nreplicas = %d\n%s\n", f.nats.URL, servers, more)
	return f
}

func (f *fleet) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// home returns the OHFW_HOME of another machine.
func (f *fleet) home() string {
	home := newHome(f.t)
	f.must(os.WriteFile(filepath.Join(home, "config.toml"), []byte(f.settings), 0o600))
	return home
}

func (f *fleet) node() *served {
	return startServing(f.t, f.home(), f.workspace, filepath.Join(f.t.TempDir(), "out"))
}

func (f *fleet) ohfw(args ...string) string {
	f.t.Helper()
	var stderr strings.Builder
	cmd := command(f.t, f.home(), f.workspace, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		f.t.Fatalf("ohfw %v: %v\n%s%s", args, err, out, &stderr)
	}
	return string(out)
}

// events returns a session's log, once ohfw check has passed it.
func (f *fleet) events(session string) (events []core.Event) {
	f.t.Helper()
	f.ohfw("check", session)
	for line := range strings.Lines(f.ohfw("events", session, "--json")) {
		e, err := core.ParseEvent(line)
		f.must(err)
		events = append(events, e)
	}
	return events
}

func (f *fleet) until(what string, done func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (f *fleet) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(f.workspace, name))
	return string(data)
}

// owner returns the node that has a session open, as the first of nodes sees it, once that is one of them.
func (f *fleet) owner(session string, nodes ...*served) *served {
	f.t.Helper()
	found := -1
	f.until("one of the nodes owns "+session, func() bool {
		pid := nodes[0].status(session).Object("owner").Get("pid")
		found = slices.IndexFunc(nodes, func(n *served) bool { return strconv.Itoa(n.cmd.Process.Pid) == pid })
		return found >= 0
	})
	return nodes[found]
}

// send makes a request that may fail, such as "GET sessions".
func (s *served) send(ctx context.Context, line, body string) (*http.Response, error) {
	method, path, _ := strings.Cut(line, " ")
	req, err := http.NewRequestWithContext(ctx, method, s.URL+"api/"+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+s.Token)
	return http.DefaultClient.Do(req)
}

// try returns the body of the response, or nothing if none came.
func (s *served) try(line, body string) core.Object {
	resp, err := s.send(s.t.Context(), line, body)
	if err != nil {
		return ""
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	if err != nil {
		return ""
	}
	return core.Object(data)
}

func (s *served) status(session string) core.Object { return s.try("GET sessions/"+session, "") }

func (s *served) shell(session, command string) core.Object {
	return s.try("POST sessions/"+session+"/actions?wait=120", string(core.ObjectOf(map[string]any{"action": "run", "args": core.RunArgs{Command: command}})))
}

func (s *served) signal(signal syscall.Signal) {
	s.t.Helper()
	s.must(s.cmd.Process.Signal(signal))
}

func (s *served) crash() {
	s.signal(syscall.SIGKILL)
	_ = s.cmd.Wait()
}

func except(nodes []*served, gone *served) []*served {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *served) bool { return n == gone })
}

// traffic is clients that each send one session commands through one node, and never repeat one.
type traffic struct {
	mu           sync.Mutex
	acknowledged map[string][]core.Event
	succeeded    map[string][]string // the marks of the commands that were answered
	refused      []string            // the marks of those that were said not to be stored
	clients      sync.WaitGroup
}

func (l *traffic) client(ctx context.Context, node *served, session string) {
	for i := 0; ctx.Err() == nil; i++ {
		mark := fmt.Sprintf("%s-%d-%d", session, node.cmd.Process.Pid, i)
		reply := node.shell(session, "echo "+mark+" >> "+session)
		l.mu.Lock()
		for _, field := range []string{"event", "answer"} {
			if e, err := core.ParseEvent(string(reply.Object(field))); err == nil && e.Kind() != "" {
				l.acknowledged[session] = append(l.acknowledged[session], e)
			}
		}
		if reply.Object("answer").String("observation") == core.KindRun {
			l.succeeded[session] = append(l.succeeded[session], mark)
		} else if code := reply.Object("error").String("code"); code != "" && code != "outcome_unknown" {
			l.refused = append(l.refused, mark)
		}
		l.mu.Unlock()
		time.Sleep(100 * time.Millisecond)
	}
}

func (l *traffic) count(session string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.succeeded[session])
}

func TestClusterLosesNothingAndRepeatsNothing(t *testing.T) {
	f := newFleet(t, 3, "lease_timeout = 2")
	nodes, sessions := []*served{f.node(), f.node(), f.node()}, []string{"a", "b", "c"}
	load := traffic{acknowledged: map[string][]core.Event{}, succeeded: map[string][]string{}}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	for i, session := range sessions {
		nodes[i].post("sessions", map[string]string{"id": session})
		for _, node := range nodes {
			load.clients.Go(func() { load.client(ctx, node, session) })
		}
	}
	progress := func(after string) {
		t.Helper()
		for _, session := range sessions {
			want := load.count(session) + 5
			f.until(session+" goes on after "+after, func() bool { return load.count(session) >= want })
		}
	}
	progress("the start")

	leader, err := f.nats.Leader("ohfw_log")
	f.must(err)
	leader.Kill()
	progress("the death of the stream's leader")

	f.until("a has a background process", func() bool {
		return nodes[0].shell("a", "sleep 600 & echo $! "+testenv.Namespace+" > sleeper").Object("answer").String("observation") == core.KindRun
	})
	sleeper := testenv.HostPid(f.read("sleeper"))
	if sleeper == 0 {
		t.Fatal("the background process is not there")
	}
	frozen := f.owner("a", nodes...)
	t.Cleanup(func() { _ = frozen.cmd.Process.Signal(syscall.SIGCONT) })
	frozen.signal(syscall.SIGSTOP)
	f.owner("a", except(nodes, frozen)...)
	progress("the freeze")
	frozen.signal(syscall.SIGCONT)
	f.until("the stale owner has ended its processes", func() bool { return testenv.Ended(sleeper) })
	f.until("the stale owner serves again", func() bool { return frozen.shell("a", "true").Object("answer").String("observation") == core.KindRun })
	progress("the thaw")

	dead := f.owner("a", nodes...)
	nodes = except(nodes, dead)
	feed, err := nodes[0].send(t.Context(), "GET sessions/a/stream", "")
	f.must(err)
	defer feed.Body.Close()
	dead.crash()
	progress("the kill")
	stop()
	load.clients.Wait()

	for _, session := range sessions {
		f.until(session+" has no open action", func() bool { return nodes[0].status(session).Get("open") == "[]" })
		events := f.events(session)
		load.audit(t, session, events, strings.Fields(f.read(session)))
		if session == "a" {
			wantStreamed(t, feed.Body, events)
		}
	}
}

// audit compares what clients were told with a session's log, and with the marks that its commands left.
func (l *traffic) audit(t *testing.T, session string, events []core.Event, effects []string) {
	t.Helper()
	for _, e := range l.acknowledged[session] {
		if e.ID >= int64(len(events)) || events[e.ID].Args != e.Args || !events[e.ID].Time.Equal(e.Time) {
			t.Errorf("%s has lost %+v", session, e)
		}
	}
	stored, happened := map[string]int{}, map[string]int{}
	for _, e := range events {
		if words := strings.Fields(e.Args.String("command")); len(words) > 1 && words[0] == "echo" {
			if stored[words[1]]++; stored[words[1]] > 1 || slices.Contains(l.refused, words[1]) {
				t.Errorf("%s is stored twice, or although it was refused", words[1])
			}
		}
	}
	for _, mark := range effects {
		if happened[mark]++; happened[mark] > stored[mark] {
			t.Errorf("%s happened %d times, and is stored %d times", mark, happened[mark], stored[mark])
		}
	}
	for _, mark := range l.succeeded[session] {
		if happened[mark] == 0 {
			t.Errorf("%s was answered, and never happened", mark)
		}
	}
	t.Logf("%s: %d events, %d acknowledged, %d effects", session, len(events), len(l.acknowledged[session]), len(effects))
}

// wantStreamed reads server-sent events until it has had each of events, once and in order.
func wantStreamed(t *testing.T, feed io.Reader, events []core.Event) {
	t.Helper()
	for lines, next := bufio.NewScanner(feed), 0; next < len(events); {
		if !lines.Scan() {
			t.Fatalf("the stream ended before event %d: %v", next, lines.Err())
		}
		if id, ok := strings.CutPrefix(lines.Text(), "id: "); ok {
			if id != strconv.Itoa(next) {
				t.Fatalf("the stream has event %s in place of %d", id, next)
			}
			next++
		}
	}
}

//go:build unix

package main

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/natstest"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

// model gives the fleet a model, before its nodes start.
func (f *fleet) model(turn func(*llm.Request) llmtest.Turn) {
	server := llmtest.NewServer(llmtest.Each(turn))
	f.t.Cleanup(server.Close)
	f.settings += fmt.Sprintf("[llm]\nmodel = \"openai/scripted\"\nbase_url = %q\napi_key = %q\n", server.URL, testKey)
}

// obey runs the task as a command, and finishes with its result.
func obey(r *llm.Request) llmtest.Turn {
	for _, m := range r.Messages {
		if m.Role == llm.RoleTool {
			return llmtest.Call("finish", string(core.ObjectOf(map[string]string{"message": m.Text})))
		}
	}
	task := r.Messages[slices.IndexFunc(r.Messages, func(m llm.Message) bool { return strings.HasPrefix(m.Text, "echo ") })]
	return llmtest.Call("execute_bash", string(core.ObjectOf(map[string]string{"command": task.Text})))
}

func (s *served) task(session, text string) {
	s.t.Helper()
	s.post("sessions", map[string]string{"id": session})
	s.post("sessions/"+session+"/messages", map[string]string{"content": text})
}

func (f *fleet) untilCause(node *served, session, cause string) {
	f.t.Helper()
	f.until(session+" is "+cause, func() bool { return node.status(session).Object("agent").String("cause") == cause })
}

func wantText(t *testing.T, got core.Object, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(string(got), text) {
			t.Fatalf("want %s in %s", text, got)
		}
	}
}

func TestClusterResumesOnlyWhatAServerWasRunning(t *testing.T) {
	f := newFleet(t, 1, "lease_timeout = 3")
	f.model(obey)
	first, second := f.node(), f.node()

	// A person kills ohfw run. The node that then opens the session dies too.
	person := command(t, f.home(), f.workspace, "run", "--session", "killed", "echo once >> killed; sleep 600")
	f.must(person.Start())
	f.until("the person's command runs", func() bool { return f.read("killed") != "" })
	wantText(t, second.shell("killed", "true"), "session_in_use", fmt.Sprint("process ", person.Process.Pid))
	f.must(person.Process.Kill())
	_ = person.Wait()
	f.until("the first node has it", func() bool { return first.shell("killed", "true").Object("answer") != "" })

	first.post("sessions", core.Object(`{"id":"working"}`))
	waited := make(chan core.Object, 1)
	go func() {
		waited <- second.try("POST sessions/working/messages?wait=120", `{"content":"echo once >> working; sleep 600"}`)
	}()
	f.until("the agent's command runs", func() bool { return f.read("working") != "" })
	first.crash()

	wantText(t, <-waited, `"cause":"finished"`, "may or may not have taken effect")
	f.owner("killed", second)
	f.untilCause(second, "killed", "paused")
	for _, session := range []string{"working", "killed"} {
		events := f.events(session)
		finished := slices.ContainsFunc(events, func(e core.Event) bool { return e.Action == core.KindFinish })
		if f.read(session) != "once\n" || finished != (session == "working") {
			t.Errorf("%s: the effect is %q, and finished is %v", session, f.read(session), finished)
		}
	}
	second.post("sessions/killed/resume", nil)
	f.untilCause(second, "killed", "finished")
}

func TestClusterKeepsHeldActionsWaiting(t *testing.T) {
	f := newFleet(t, 1, "lease_timeout = 3\n[security]\nconfirmation_mode = true")
	f.model(obey)
	nodes := []*served{f.node(), f.node(), f.node()}
	nodes[0].task("s", "echo approved >> effect")
	f.untilCause(nodes[1], "s", "awaiting_approval")
	for _, node := range nodes {
		f.until("every node has the owner's status", func() bool { return node.status("s").Get("live") == "true" })
		wantText(t, node.status("s"), `"question"`, `"id":"runtime"`, `"lag"`)
	}
	wantText(t, nodes[1].try("GET sessions", ""), `"live":true`)
	wantText(t, nodes[1].try("POST sessions/s/actions/0/approve", ""), "not_held")
	wantText(t, nodes[1].try("POST sessions/nothing/pause", ""), "not_found")

	nodes[0].crash()
	other := except(nodes[1:], f.owner("s", nodes[1:]...))[0]
	var status struct{ Open []struct{ ID int64 } }
	if f.must(other.status("s").Decode(&status)); len(status.Open) != 1 || f.read("effect") != "" {
		t.Fatalf("the action must still wait: %s", other.status("s"))
	}
	other.post(fmt.Sprintf("sessions/s/actions/%d/approve", status.Open[0].ID), nil)
	f.untilCause(other, "s", "finished")
	if f.events("s"); f.read("effect") != "approved\n" {
		t.Errorf("the effect is %q", f.read("effect"))
	}
}

// stalling is a model that says nothing until it is released, and counts its calls.
type stalling struct {
	calls    atomic.Int64
	released atomic.Bool
}

func (m *stalling) turn(*llm.Request) llmtest.Turn {
	turn := llmtest.Turn{Text: "Done.", Silent: !m.released.Load()}
	m.calls.Add(1)
	return turn
}

func TestClusterHandsOnAtADrain(t *testing.T) {
	f := newFleet(t, 1, "lease_timeout = 6")
	var model stalling
	f.model(model.turn)
	first, second, local := f.node(), f.node(), t.TempDir()
	first.post("sessions", map[string]string{"id": "local", "workspace": local})
	first.task("working", "Work.")
	first.task("paused", "Work.")
	f.until("the agents work", func() bool { return model.calls.Load() >= 2 })
	second.post("sessions/paused/pause", nil)
	model.released.Store(true)
	first.signal(syscall.SIGTERM)
	f.must(first.cmd.Wait())
	f.untilCause(second, "working", "replied")
	f.events("working")
	wantText(t, second.status("paused"), `"cause":"paused"`)

	f.must(os.Remove(local)) // as if it were on the first node's own disk
	for _, answer := range []core.Object{
		second.shell("local", "true"),
		second.try("POST sessions/local/actions?wait=120", `{"action":"write","args":{"path":"f","content":"x"}}`),
	} {
		wantText(t, answer, "denied", "does not exist as a folder on this machine")
	}
}

func TestClusterEndsACrashLoop(t *testing.T) {
	f := newFleet(t, 1, "lease_timeout = 1")
	var model stalling
	f.model(model.turn)
	node := f.node()
	node.task("s", "Work.")
	for run := range int64(4) {
		f.until("the agent works", func() bool { return model.calls.Load() > run })
		node.crash()
		node = f.node()
	}
	f.untilCause(node, "s", "paused")
	wantText(t, node.try("GET sessions/s/events?q=owner", ""), "lost its owner 4 times in a row")
	if calls := model.calls.Load(); calls != 4 {
		t.Errorf("%d calls", calls)
	}
	model.released.Store(true)
	node.post("sessions/s/resume", nil)
	f.untilCause(node, "s", "replied")
}

func TestClusterOutlastsAnOutage(t *testing.T) {
	f := newFleet(t, 1, "lease_timeout = 2\noutage_timeout = 3")
	var model stalling
	f.model(model.turn)
	node := f.node()
	node.task("s", "Work.")
	f.until("the agent works", func() bool { return model.calls.Load() > 0 })
	f.nats.Servers[0].Kill()
	wantText(t, node.shell("s", "echo refused >> effect"), `"code":"unavailable"`, "outage_timeout")

	for _, args := range [][]string{{"serve", "--address", "127.0.0.1:0"}, {"sessions"}, {"run", "Work."}} {
		cmd := command(t, f.home(), f.workspace, args...)
		out, _ := cmd.CombinedOutput()
		if wantText(t, core.Object(out), "cannot connect to NATS at 127.0.0.1:", "check nats.url"); cmd.ProcessState.Success() {
			t.Errorf("%v succeeded", args)
		}
	}
	model.released.Store(true)
	f.must(f.nats.Servers[0].Start())
	f.untilCause(node, "s", "replied")
	node.shell("s", "echo back >> effect")
	node.signal(syscall.SIGTERM)
	f.must(node.cmd.Wait())
	wantText(t, core.Object(node.stderr.String()), "waiting for NATS")
	if f.events("s"); f.read("effect") != "back\n" {
		t.Errorf("the effect is %q", f.read("effect"))
	}
}

func TestEveryCommandWorksOnNATS(t *testing.T) {
	f := newFleet(t, 1, "")
	want := func(text string, args ...string) {
		t.Helper()
		wantText(t, core.Object(f.ohfw(args...)), text)
	}
	play := func(session, word string) {
		t.Helper()
		script := filepath.Join(t.TempDir(), "script.jsonl")
		f.must(os.WriteFile(script, []byte(`{"action":"run","args":{"command":"echo `+word+`"}}`), 0o600))
		want(word, "run", "--session", session, "--script", script)
	}
	play("s", "one")
	want("1 same, 0 different", "replay", "s")
	follower := command(t, f.home(), f.workspace, "events", "s", "--follow", "--json")
	out, err := follower.StdoutPipe()
	f.must(err)
	f.must(follower.Start())
	t.Cleanup(func() { _ = follower.Wait() })
	lines := bufio.NewScanner(out)
	for id := range 4 {
		if id == 2 {
			play("s", "two")
		}
		lines.Scan()
		wantText(t, core.Object(lines.Text()), fmt.Sprintf(`{"id":%d,`, id))
	}
	if tail := f.ohfw("events", "s", "--tail", "1", "--json"); tail != lines.Text()+"\n" {
		t.Errorf("the tail is %s", tail)
	}
	want("No faults in 4 events", "check", "s")
	exported := filepath.Join(t.TempDir(), "s.json")
	f.must(os.WriteFile(exported, []byte(f.ohfw("export", "s")), 0o600))
	f.ohfw("import", exported, "--session", "copy")
	f.ohfw("fork", "s", "--at", "1", "--session", "fork")
	play("fork", "three")
	for _, session := range []string{"s", "copy", "fork"} {
		want(`{"id":"`+session+`","events":4,`, "sessions", "--json")
	}
}

// The page's second block starts nats-server, for which the test has its own.
func TestTheClusterManual(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "curl")
	testenv.Need(t, "openssl")
	home, blocks := newHome(t), shellBlocks(t, "docs/cluster.md")
	runShell(t, home, t.TempDir(), blocks[0], "^$")
	dir := filepath.Join(home, "nats")
	conf, err := os.ReadFile(filepath.Join(dir, "server.conf"))
	if err != nil {
		t.Fatal(err)
	}
	nats := natstest.New(t, natstest.Config{Extra: string(conf)})
	script := strings.ReplaceAll(strings.Join(blocks[2:], ""), "nats://127.0.0.1:4222", nats.URL)
	script += `api "127.0.0.1:8422/api/sessions/demo/actions?wait=30" -d '{"action":"run","args":{"command":"cat '$dir/token'"}}'`
	var listeners []net.Listener
	for _, address := range []string{"127.0.0.1:8421", "127.0.0.1:8422"} {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		script, listeners = strings.ReplaceAll(script, address, free.Addr().String()), append(listeners, free)
	}
	for _, free := range listeners {
		_ = free.Close()
	}
	runShell(t, home, t.TempDir(), "trap 'kill $(jobs -pr); wait' EXIT\nexport OHFW_NATS_LEASE_TIMEOUT=2\ndir="+dir+"\n"+script,
		`"content":"one\\n"`, `"content":"one\\ntwo\\n"`, `No faults in 4 events`, `token: (Permission denied|No such file)|<secret_hidden>`)
}

package server

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/stream"
)

func withModel(turns ...llmtest.Turn) func(*ohfw.Config, *Config) {
	return func(host *ohfw.Config, _ *Config) { host.Model = llmtest.New(turns...) }
}

func withIdle(idle time.Duration) func(*ohfw.Config, *Config) {
	return func(_ *ohfw.Config, cfg *Config) { cfg.IdleTimeout = idle }
}

func (f *fixture) await(id string, state core.State) {
	f.t.Helper()
	eventually(f.t, "the agent is "+string(state), func() bool { return f.statusOf(id).Agent.State == state })
}

func TestActions(t *testing.T) {
	f := start(t)
	f.call(200, "GET healthz", "")
	id := f.call(201, "POST api/sessions", "").String("id")
	f.refused(409, "session_exists", id, "POST api/sessions", `{"id":"`+id+`"}`)
	actions := "POST api/sessions/" + id + "/actions"

	got := f.call(200, actions+"?wait=60", "\uFEFF{\r\n\"action\": \"echo\", \"args\": {\r\n\"text\": \"hello\"}, \"timeout\": 1.5}\r\n")
	if e, answer := got.Object("event"), got.Object("answer"); e.String("source") != "user" || e.Get("timeout") != "1.5" || answer.String("content") != "hello" || answer.String("handler") != "fixture" {
		t.Errorf("got %s", got)
	}
	if got := f.call(200, actions+"?wait=60", `{"action":"ehco"}`); got.Object("answer").Object("extras").String("error_id") != "unsupported_action" {
		t.Errorf("got %s", got)
	}

	// Giving up the wait does not cancel the action.
	f.call(202, actions+"?wait=1", `{"action":"gate"}`)
	if s := f.statusOf(id); !s.Live || len(s.Open) != 1 || s.Open[0].Action != "gate" || s.Open[0].Question != nil || len(s.Subscribers) == 0 {
		t.Errorf("got %+v", s)
	}
	close(f.release)
	if e := f.listen(id + "/stream?from=5").event(5); e.Content != "released" {
		t.Errorf("got %+v", e)
	}
	if kinds, plugins := f.call(200, "GET api/kinds", ""), f.call(200, "GET api/plugins", ""); !strings.Contains(string(kinds), `"risky"`) || !strings.Contains(string(plugins), `"careful"`) {
		t.Errorf("got %s and %s", kinds, plugins)
	}
}

func TestAgentWithApprovals(t *testing.T) {
	priced := llmtest.Say("All done.")
	priced.Usage = &llm.Usage{PromptTokens: 1000, CompletionTokens: 10, Cost: new(0.25)}
	f := start(t, withModel(llmtest.Call("risky", `{"text":"one"}`), llmtest.Call("risky", `{"text":"two"}`), priced))
	f.create("s")
	if got := f.call(200, "POST api/sessions/s/messages?wait=60", `{"content":"Do both."}`); got.Object("agent").String("cause") != "awaiting_approval" {
		t.Fatalf("got %s", got)
	}
	held := func(text string) (path string) {
		eventually(t, text+" is held", func() bool {
			open := f.statusOf("s").Open
			if len(open) != 1 || open[0].Question == nil || open[0].Question.Extras.Object("args").String("text") != text {
				return false
			}
			path = fmt.Sprintf("POST api/sessions/s/actions/%d/", open[0].ID)
			return true
		})
		return path
	}
	first := held("one")
	f.call(202, first+"approve", "")
	f.refused(409, "not_held", "does not await", first+"reject", "")
	f.call(202, held("two")+"reject", `{"remark":"Not that one."}`)
	f.await("s", core.StateAwaitingUserInput)

	if s := f.statusOf("s"); s.Task != "Do both." || s.Agent.Result != "All done." || s.Agent.Cost != 0.25 || len(s.Open) > 0 {
		t.Errorf("got %+v", s)
	}
	rejected := f.page("s/events?kind=user_rejected").Events
	if len(rejected) != 1 || !strings.Contains(rejected[0].Content, "Not that one.") {
		t.Fatalf("got %+v", rejected)
	}
	var kinds []string
	for _, e := range f.page(fmt.Sprintf("s/events/%d/chain", rejected[0].Cause.ID)).Events {
		kinds = append(kinds, e.Kind())
	}
	if want := strings.Fields("message risky guard_verdict change_agent_state risky risky guard_verdict change_agent_state user_rejected"); !slices.Equal(kinds, want) {
		t.Errorf("the chain is %v, want %v", kinds, want)
	}
}

func TestPauseResumeStop(t *testing.T) {
	f := start(t, withModel(llmtest.Call("gate", `{}`)))
	f.create("s")
	f.call(202, "POST api/sessions/s/messages", `{"content":"Wait."}`)
	eventually(t, "the action runs", func() bool { return len(f.statusOf("s").Open) == 1 })
	for _, step := range []struct {
		verb  string
		state core.State
	}{{"pause", core.StatePaused}, {"resume", core.StateRunning}, {"stop", core.StateStopped}} {
		f.call(202, "POST api/sessions/s/"+step.verb, "")
		f.await("s", step.state)
	}
	eventually(t, "the action is cancelled", func() bool { return len(f.page("s/events?kind=error&q=cancelled").Events) == 1 })
}

func TestFork(t *testing.T) {
	f := start(t)
	f.write("s", 6, steps)
	f.refused(409, "invalid_fork_point", "1 or 3", "POST api/sessions/s/fork", `{"at":2}`)
	f.refused(409, "session_exists", `"s"`, "POST api/sessions/s/fork", `{"id":"s"}`)
	f.refused(404, "not_found", `"none"`, "POST api/sessions/none/fork", "")
	if got := f.call(201, "POST api/sessions/s/fork", `{"at":3,"id":"branch"}`); !strings.Contains(got.String("note"), "not rewound") || f.page("branch/events").Total != 4 {
		t.Errorf("got %s", got)
	}
	if id := f.call(201, "POST api/sessions/s/fork", "").String("id"); f.page(id+"/events").Total != 6 {
		t.Error("a fork without a point must copy everything")
	}
	if got := f.call(200, "GET api/sessions?q=BRANCH", ""); got.Get("total") != "1" {
		t.Errorf("got %s", got)
	}
	if got := f.call(200, "GET api/sessions?offset=9&limit=1", ""); got.Get("total") != "3" || got.Get("sessions") != "[]" {
		t.Errorf("got %s", got)
	}
}

// syncCounter records how many events have reached the disk.
type syncCounter struct {
	stream.Store
	stream.Log
	appended, synced atomic.Int64
}

func (c *syncCounter) Open(ctx context.Context, id string, replay func(core.Event)) (_ stream.Log, err error) {
	c.Log, err = c.Store.Open(ctx, id, replay)
	return c, err
}

func (c *syncCounter) Append(line []byte) error {
	defer c.appended.Add(1)
	return c.Log.Append(line)
}

func (c *syncCounter) Sync() error {
	defer c.synced.Store(c.appended.Load())
	time.Sleep(20 * time.Millisecond)
	return c.Log.Sync()
}

func (c *syncCounter) Close() error { return c.Log.Close() }

func TestInputIsSyncedBeforeItIsAccepted(t *testing.T) {
	var store syncCounter
	f := start(t, withModel(llmtest.Turn{Silent: true}), func(host *ohfw.Config, _ *Config) { store.Store, host.Store = host.Store, &store })
	f.create("s")
	for _, input := range [][2]string{{"messages", `{"content":"Hello."}`}, {"actions", `{"action":"gate"}`}, {"pause", ""}} {
		before := store.appended.Load()
		if f.call(202, "POST api/sessions/s/"+input[0], input[1]); store.synced.Load() <= before {
			t.Errorf("%s was accepted before it was synced", input[0])
		}
	}
}

func TestAnotherWriter(t *testing.T) {
	f := start(t)
	writer, err := stream.Open(t.Context(), stream.Config{Store: f.files, Session: "s"})
	must(t, err)
	events := f.listen("s/stream")
	_, err = writer.Append(core.NewAction(core.SourceUser, core.KindMessage, core.MessageArgs{Content: "From the terminal."}))
	must(t, err)
	if events.event(0); f.statusOf("s").Live || f.page("s/events").Total != 1 {
		t.Error("the session must be readable, and not live")
	}
	f.refused(409, "session_in_use", fmt.Sprint("process ", os.Getpid()), "POST api/sessions/s/actions", `{"action":"echo"}`)

	// The same stream goes on, with progress, once the session is open here.
	must(t, writer.Close(t.Context()))
	f.call(200, "POST api/sessions/s/actions?wait=60", `{"action":"echo"}`)
	for id := range f.page("s/events").Total - 1 {
		events.event(id + 1)
	}
}

func TestIdleSessionsClose(t *testing.T) {
	f := start(t, withIdle(10*time.Millisecond), withModel(llmtest.Turn{Silent: true}))
	own, err := f.host.Session(t.Context(), ohfw.SessionConfig{ID: "own"})
	must(t, err)
	for _, id := range []string{"acting", "thinking", "held"} {
		f.create(id)
	}
	f.call(200, "POST api/sessions/own/actions?wait=60", `{"action":"echo"}`)
	f.call(202, "POST api/sessions/acting/actions", `{"action":"gate"}`)
	f.call(202, "POST api/sessions/thinking/messages", `{"content":"Think."}`)
	question := f.call(202, "POST api/sessions/held/actions?wait=60", `{"action":"risky","args":{"text":"later"}}`).Object("question")
	events := f.listen("held/stream?from=2")

	eventually(t, "the held session closes", func() bool { return f.host.Live("held") == nil })
	time.Sleep(3 * restCheck)
	if f.host.Live("acting") == nil || f.host.Live("thinking") == nil || f.host.Live("own") != own {
		t.Fatal("a session was closed that is at work, or not the server's")
	}
	f.call(202, "POST api/sessions/held/actions/"+question.Get("about")+"/approve", "")
	if events.event(2); events.event(3).Content != "later" {
		t.Error("the approved action did not run")
	}
	close(f.release)
	f.call(202, "POST api/sessions/thinking/stop", "")
	eventually(t, "nothing is kept", func() bool { return len(f.keeper.byUse()) == 0 })
}

func TestInputRacesWithClosing(t *testing.T) {
	f := start(t, withIdle(time.Microsecond))
	f.create("s")
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			for i := range 15 {
				if got := f.call(200, "POST api/sessions/s/actions?wait=60", `{"action":"echo","args":{"text":"ok"}}`); got.Object("answer").String("content") != "ok" {
					t.Errorf("got %s", got)
				}
				time.Sleep(time.Duration(i) * time.Millisecond)
			}
		})
	}
	clients.Wait()
}

func TestOpenSessionsAreCapped(t *testing.T) {
	f := start(t)
	f.keeper.most = 3
	for i := range 10 {
		f.create(fmt.Sprint("s", i))
	}
	eventually(t, "three are open", func() bool { return len(f.keeper.byUse()) <= 3 })
	if f.host.Live("s0") != nil {
		t.Error("the longest unused must go first")
	}
}

func TestDrain(t *testing.T) {
	f := start(t)
	f.create("s")
	events := f.listen("s/stream")
	var work sync.WaitGroup
	work.Go(func() {
		if got := f.call(200, "POST api/sessions/s/actions?wait=60", `{"action":"gate"}`); got.Object("answer").String("content") != "released" {
			t.Errorf("got %s", got)
		}
	})
	events.event(0)
	work.Go(func() { must(t, f.Close(t.Context())) })
	eventually(t, "health fails", func() bool {
		resp := f.open("GET healthz", "")
		defer resp.Body.Close()
		return resp.StatusCode == 503
	})
	f.refused(503, "draining", "shutting down", "POST api/sessions/s/actions", `{"action":"echo"}`)
	close(f.release)
	if events.event(1).Content != "released" || events.next() != nil {
		t.Error("the stream must end after the answer")
	}
	if work.Wait(); f.host.Live("s") != nil {
		t.Error("the session is still open")
	}
}

func TestADrainStartsNoFurtherStepOfASubAgent(t *testing.T) {
	reply := llmtest.Call("delegate", `{"task":"work"}`)
	reply.Calls = append(reply.Calls, llmtest.Call("echo", `{"text":"too soon"}`).Calls...)
	f := start(t, withModel(reply, llmtest.Call("gate", `{}`), llmtest.Call("echo", `{}`)),
		func(host *ohfw.Config, _ *Config) { host.Builtins = []string{"delegate"} })
	f.create("s")
	f.call(202, "POST api/sessions/s/messages", `{"content":"Go."}`)
	eventually(t, "the sub-agent acts", func() bool { return len(f.page("s/events?kind=gate").Events) == 1 })
	session, closed := f.host.Live("s"), make(chan error)
	go func() { closed <- f.Close(t.Context()) }()
	eventually(t, "the agent is paused", func() bool { return session.Status().State == core.StatePaused })
	close(f.release)
	must(t, <-closed)
	acted, err := stream.Tail(t.Context(), f.files, "s", stream.Query{Kinds: []string{"gate", "echo"}})
	if err != nil || len(acted) != 3 || acted[2].Content != "released" { // The first is the queued call.
		t.Errorf("got %+v, %v", acted, err)
	}
}

func TestACommandThatIsLeftRunningKeepsItsSessionOpen(t *testing.T) {
	testenv.Need(t, "bash")
	f := start(t, withIdle(time.Millisecond), func(host *ohfw.Config, _ *Config) {
		host.Builtins, host.Approve = []string{"shell"}, func(context.Context, ohfw.Approval) bool { return true }
	})
	f.create("s")
	f.call(202, "POST api/sessions/s/actions", `{"action":"run","args":{"command":"read x; echo got $x","timeout":0.01}}`)
	f.call(202, "POST api/sessions/s/actions", `{"action":"run","args":{"command":"echo refused"}}`)
	f.call(202, "POST api/sessions/s/actions", `{"action":"run","args":{"command":"true","is_static":true}}`)
	eventually(t, "they are answered", func() bool { return len(f.page("s/events?kind=run").Events) == 5 })
	time.Sleep(2 * restCheck)
	f.call(202, "POST api/sessions/s/actions", `{"action":"run","args":{"command":"it","is_input":true,"blocking":true}}`)
	eventually(t, "the session closes", func() bool { return f.host.Live("s") == nil })
	if got := f.page("s/events?q=got+it").Events; len(got) != 1 {
		t.Errorf("the command did not get its input: %+v", f.page("s/events").Events)
	}
}

func TestASessionThatIsDeletedWhileOpenTakesNoInput(t *testing.T) {
	f := start(t)
	remove := func() { must(t, os.RemoveAll(filepath.Dir(f.files.Path("s")))) }
	f.create("s")
	remove()
	f.refused(507, "store_failed", "was deleted", "POST api/sessions/s/actions", `{"action":"echo"}`)
	f.refused(404, "not_found", "", "POST api/sessions/s/actions", `{"action":"echo"}`)
	f.create("s")
	remove()
	f.create("s")
	if f.call(200, "POST api/sessions/s/actions?wait=60", `{"action":"echo"}`); f.statusOf("s").Events != 2 {
		t.Error("the new session stored nothing")
	}
}

package ohfw_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/stream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t testing.TB, cfg ohfw.Config) *ohfw.Host {
	t.Helper()
	host, err := ohfw.Open(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := host.Close(context.Background()); err != nil {
			t.Error(err)
		}
	})
	return host
}

func start(t testing.TB, host *ohfw.Host, id string) *ohfw.Session {
	t.Helper()
	session, err := host.Session(t.Context(), ohfw.SessionConfig{ID: id, Workspace: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	return session
}

func plugin(kind string, f func(context.Context) string) []sdk.Plugin {
	return []sdk.Plugin{{Name: "mine", Handlers: []sdk.Handler{
		sdk.Handle(kind, "", func(ctx context.Context, _ *sdk.Call, _ struct{}) (sdk.Result, error) { return sdk.Text(f(ctx)), nil }),
	}}}
}

func TestHostsShareNothingAndLeaveTheHomeAlone(t *testing.T) {
	home := filepath.Join(t.TempDir(), "home")
	t.Setenv("OHFW_HOME", home)
	mine := open(t, ohfw.Config{Plugins: plugin("think", func(context.Context) string { return "mine" }), Replaces: []string{"think"}})
	bare := open(t, ohfw.Config{Builtins: []string{}})
	if e, err := start(t, mine, "s").Do(t.Context(), "think", nil); err != nil || e.Content != "mine" {
		t.Error(e.Content, err)
	}
	if _, err := start(t, bare, "s").Do(t.Context(), "think", nil); !errors.Is(err, core.ErrUnsupported) {
		t.Error(err)
	}
	if _, err := os.Stat(home); err == nil {
		t.Error("OHFW_HOME was made")
	}
	if _, err := ohfw.Open(t.Context(), ohfw.Config{Builtins: []string{"shel"}}); err == nil || !strings.Contains(err.Error(), "shell") {
		t.Error(err)
	}
}

func TestTheSandboxConfinesCommandsButNotTheProgram(t *testing.T) {
	host := open(t, ohfw.Config{})
	if !host.Sandbox().Confines() {
		testenv.Missing(t, "this kernel has no Landlock")
	}
	canary := filepath.Join(t.TempDir(), "canary")
	e, err := start(t, host, "s").Do(t.Context(), core.KindRun, core.RunArgs{Command: "echo x >" + canary})
	if err != nil || !strings.Contains(e.Content, "No such file") { // Its /tmp is its own.
		t.Error(e.Content, err)
	}
	if err := os.WriteFile(canary, nil, 0o600); err != nil {
		t.Error(err)
	}
}

func TestSessionsRunSideBySide(t *testing.T) {
	const n = 20
	var inside, done sync.WaitGroup
	inside.Add(n)
	host := open(t, ohfw.Config{Plugins: plugin("meet", func(context.Context) string { inside.Done(); inside.Wait(); return "met" })})
	for range n {
		session := start(t, host, "")
		done.Go(func() {
			if _, err := session.Do(t.Context(), "meet", nil); err != nil {
				t.Error(err)
			}
		})
	}
	done.Wait()
}

func TestACallbackAnswersApprovals(t *testing.T) {
	settings := config.Default()
	settings.Security.ConfirmationMode = true
	store, model := stream.NewMemoryStore(), llmtest.New(
		llmtest.Call("act", `{}`).And("execute_bash", `{"command":"true"}`), llmtest.Say("done"))
	cfg := ohfw.Config{Settings: &settings, Store: store, Model: model, Plugins: plugin("act", func(context.Context) string { return "acted" })}

	first := start(t, open(t, cfg), "s")
	if status, err := first.Run(t.Context(), "go"); err != nil || status.Cause != agent.CauseApproval || first.Close(t.Context()) != nil {
		t.Fatal(status, err)
	}
	cfg.Approve = func(_ context.Context, request ohfw.Approval) bool { return request.Kind == "act" }
	status, err := start(t, open(t, cfg), "s").Wait(t.Context())
	if err != nil || status.Result != "done" {
		t.Fatal(status, err)
	}
	results := model.Requests()[1].Messages
	if results = results[len(results)-2:]; results[0].Text != "acted" || !strings.Contains(results[1].Text, "rejected") {
		t.Errorf("%+v", results)
	}
}

func TestCancellingARunReleasesItsApprovalCallback(t *testing.T) {
	settings := config.Default()
	settings.Security.ConfirmationMode = true
	ctx, cancel := context.WithCancel(t.Context())
	session := start(t, open(t, ohfw.Config{
		Settings: &settings, Model: llmtest.New(llmtest.Call("act", `{}`)),
		Plugins: plugin("act", func(context.Context) string { t.Error("it ran"); return "" }),
		Approve: func(asking context.Context, _ ohfw.Approval) bool { cancel(); <-asking.Done(); return true },
	}), "s")
	_, _ = session.Run(ctx, "go")
	if status, err := session.Wait(t.Context()); err != nil || status.Cause != agent.CausePaused {
		t.Fatal(status, err)
	}
}

func TestACancelledRunResumes(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	host := open(t, ohfw.Config{
		Model:   llmtest.New(llmtest.Call("hang", `{}`), llmtest.Say("went on")),
		Plugins: plugin("hang", func(ctx context.Context) string { cancel(); <-ctx.Done(); return "" }),
	})
	session := start(t, host, "s")
	if _, err := session.Run(ctx, "go"); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	if status, _ := session.Wait(t.Context()); status.Cause != agent.CausePaused || session.Close(t.Context()) != nil {
		t.Fatal(status)
	}
	session = start(t, host, "s")
	_ = session.Resume()
	status, err := session.Wait(t.Context())
	summaries, _ := ohfw.Sessions(t.Context(), host.Store())
	if err != nil || status.Result != "went on" || summaries[0].Task != "go" || summaries[0].State != status.State {
		t.Fatal(status, summaries, err)
	}
}

func TestAPausedSubAgentBlocksNothing(t *testing.T) {
	entered := make(chan struct{})
	session := start(t, open(t, ohfw.Config{Model: llmtest.New(
		llmtest.Call("delegate", `{"task":"dig"}`),
		llmtest.Turn{Func: func(*llm.Request) llmtest.Turn { close(entered); return llmtest.Turn{Silent: true} }},
	)}), "s")
	_, _ = session.Send("go")
	<-entered
	_ = session.Pause()
	if status, err := session.Wait(t.Context()); err != nil || status.Cause != agent.CausePaused || len(session.Stream().Unanswered()) != 1 {
		t.Fatal(status, err)
	}
	if _, err := session.Do(t.Context(), core.KindThink, nil); err != nil || len(session.Stream().Unanswered()) != 0 {
		t.Fatal(err, session.Stream().Unanswered())
	}
}

func TestAnIdleSessionIsSmall(t *testing.T) {
	host := open(t, ohfw.Config{Store: stream.NewFileStore(t.TempDir(), nil)})
	used := func() uint64 {
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return m.HeapAlloc + m.StackInuse
	}
	const n = 100
	before := used()
	for range n {
		if _, err := start(t, host, "").Do(t.Context(), core.KindThink, nil); err != nil {
			t.Fatal(err)
		}
	}
	each := int64(used()-before) / n
	if t.Logf("%d bytes each", each); each > 100<<10 {
		t.Fail()
	}
}

func TestTheEmbeddingExample(t *testing.T) {
	out, err := exec.Command("go", "run", "./examples/embed").CombinedOutput()
	if want := "0 user shout {\"text\":\"hello\"}\n1 environment shout HELLO\n"; err != nil || string(out) != want {
		t.Fatalf("%s: %v", out, err)
	}
}

func Example() {
	ctx := context.Background()
	host, _ := ohfw.Open(ctx, ohfw.Config{})
	defer host.Close(ctx)
	session, _ := host.Session(ctx, ohfw.SessionConfig{})

	answer, _ := session.Do(ctx, core.KindThink, core.ThinkArgs{Thought: "One call, one answer."})
	fmt.Println(answer.Content)
	_, err := session.Do(ctx, "teleport", nil)
	fmt.Println(errors.Is(err, core.ErrUnsupported))
	// Output:
	// Your thought has been logged.
	// true
}

func ExampleSession_Run() {
	ctx := context.Background()
	model := llmtest.New(llmtest.Call("think", `{"thought":"6 × 7"}`), llmtest.Call("finish", `{"message":"42"}`))
	host, _ := ohfw.Open(ctx, ohfw.Config{Model: model})
	defer host.Close(ctx)
	session, _ := host.Session(ctx, ohfw.SessionConfig{})

	status, _ := session.Run(ctx, "What is six times seven?")
	fmt.Println(status.Cause, status.Result, status.Iterations)
	// Output: finished 42 2
}

package ohfw_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/stream"
)

func TestSettingsFilesAreHiddenOrWatched(t *testing.T) {
	testenv.Need(t, "bash")
	dir := t.TempDir()
	files := map[string]string{
		"settings/ohfw.toml": fmt.Sprintf("sandbox.write = [%q]\nllm.auth_file = '../auth/token.json'\nmcp.config_file = '../mcp/servers.json'\n", dir),
		"auth/token.json":    `{"access_token": "canary"}`,
		"mcp/servers.json":   `{"mcpServers": {}}`,
	}
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.Mkdir(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	settings, _, err := config.Load(config.Options{File: filepath.Join(dir, "settings/ohfw.toml"), Environ: []string{"OHFW_HOME=" + t.TempDir()}})
	if err != nil {
		t.Fatal(err)
	}
	host := open(t, ohfw.Config{Settings: &settings, Builtins: []string{"shell", "files"}})
	if !host.Sandbox().Confines() {
		testenv.Missing(t, "the kernel has no Landlock")
	}
	elsewhere := start(t, host, "")
	for name := range files {
		path := filepath.Join(dir, name)
		answer, err := elsewhere.Do(t.Context(), core.KindRun, core.RunArgs{Command: fmt.Sprintf("LC_ALL=C cat %q; LC_ALL=C tee -a %[1]q </dev/null", path)})
		if err != nil || strings.Count(answer.Content, "Permission denied")+strings.Count(answer.Content, "Read-only") != 2 {
			t.Errorf("a command on %s: %q, %v", name, answer.Content, err)
		}
		around, err := host.Session(t.Context(), ohfw.SessionConfig{Workspace: filepath.Dir(path)})
		if err != nil {
			t.Fatal(err)
		}
		answer, err = around.Do(t.Context(), core.KindWrite, core.WriteArgs{Path: path, Content: "changed"})
		if name == "auth/token.json" {
			if !errors.Is(err, core.ErrDenied) {
				t.Errorf("a workspace that holds credentials: %v", err)
			}
			continue
		}
		command, failure := around.Do(t.Context(), core.KindRun, core.RunArgs{Command: fmt.Sprintf("echo again >> %q && touch new", path)})
		const warning = "ohfw's settings changed"
		if err != nil || failure != nil || command.Content != "" || !strings.Contains(answer.Content, warning) || !strings.Contains(string(command.Extras), warning) {
			t.Errorf("changing %s in its own folder: %q, %v, and %q, %s, %v", name, answer.Content, err, command.Content, command.Extras, failure)
		}
	}
}

func TestCancelledCommandsAndCellsKeepTheirOutput(t *testing.T) {
	testenv.Need(t, "bash")
	testenv.Need(t, "python3")
	host := open(t, ohfw.Config{Builtins: []string{"shell", "python"}, Approve: func(context.Context, ohfw.Approval) bool { return true }})
	for kind, args := range map[string]any{
		core.KindRun:        core.RunArgs{Command: "echo one; echo two; sleep 600", Timeout: 60},
		core.KindRunIPython: core.IPythonArgs{Code: "import time\nprint('one')\nprint('two')\ntime.sleep(600)"},
	} {
		session := start(t, host, "")
		ctx, cancel := context.WithCancel(t.Context())
		var seen string
		_, err := session.Stream().Subscribe(stream.Subscriber{ID: "watcher", Filter: stream.Filter{Progress: true},
			To: core.SubscriberFunc(func(_ context.Context, e core.Event) error {
				if seen += e.Content; strings.Contains(seen, "two\n") {
					cancel()
				}
				return nil
			})})
		if err != nil {
			t.Fatal(err)
		}
		if answer, err := session.Do(ctx, kind, args); !errors.Is(err, core.ErrCancelled) || !strings.HasSuffix(answer.Content, "one\ntwo\n") {
			t.Errorf("%s: %q, %v", kind, answer.Content, err)
		}
		cancel()
	}
}

func TestStopEndsACommandThatWasLeftRunning(t *testing.T) {
	testenv.Need(t, "bash")
	host := open(t, ohfw.Config{Builtins: []string{"shell"}, Approve: func(context.Context, ohfw.Approval) bool { return true }})
	session := start(t, host, "")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	do := func(agent string, args core.RunArgs) core.Event {
		t.Helper()
		action := core.NewAction(core.SourceUser, core.KindRun, args)
		action.Agent = agent
		answer, err := session.DoEvent(ctx, action)
		if err != nil {
			t.Fatalf("%q: %v", args.Command, err)
		}
		return answer
	}
	leave := func(agent string) {
		t.Helper()
		args := core.RunArgs{Command: `sh -c 'trap "touch ended` + agent + `; exit 1" INT; echo go; while :; do sleep 0.05; done'`, Timeout: 0.05}
		for do(agent, args).Content == "" {
			args.Command = ""
		}
	}
	stop := func() {
		t.Helper()
		if err := session.Stop(); err != nil {
			t.Fatal(err)
		}
	}
	do("", core.RunArgs{Command: "x=kept; sleep 600 & job=$!"})
	leave("")
	leave("sub")
	stop()
	for _, name := range []string{"ended", "endedsub"} {
		for ; ; time.Sleep(5 * time.Millisecond) {
			if _, err := os.Stat(filepath.Join(session.Workspace(), name)); err == nil {
				break
			} else if ctx.Err() != nil {
				t.Fatal("the command runs on: ", err)
			}
		}
	}
	if got := do("", core.RunArgs{}); got.Extras.Object("metadata").Get("exit_code") == "0" || !strings.Contains(string(got.Extras), "user stopped") {
		t.Errorf("the poll gave %s", got.Extras)
	}

	// Neither an earlier stop nor a pause ends it, and a command right after a stop is not refused.
	leave("")
	if err := session.Pause(); err != nil {
		t.Fatal(err)
	}
	if got := do("", core.RunArgs{Timeout: 0.05}); got.Extras.Object("metadata").Get("exit_code") != "-1" {
		t.Errorf("after a pause: %s", got.Extras)
	}
	stop()
	if got := do("", core.RunArgs{Command: "kill -0 $job && echo $x"}); !strings.HasSuffix(got.Content, "kept\n") {
		t.Errorf("the next command gave %q", got.Content)
	}
}

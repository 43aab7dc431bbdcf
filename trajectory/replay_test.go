package trajectory_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/trajectory"
)

func TestReplayRunsOnlyWhatRan(t *testing.T) {
	store := stream.NewMemoryStore()
	agentSession(t, store, "s")
	// With the guard gone, nothing but the recording holds an action back.
	var ran []string
	plugin := echoPlugin(func(text string) string {
		ran = append(ran, text)
		return strings.ReplaceAll(strings.ToUpper(text), "WORD", "WART")
	})
	plugin.Guards = nil
	session := openSession(t, ohfw.Config{Plugins: []sdk.Plugin{plugin}, Approve: approveSome}, "again", t.TempDir())
	var steps, diffs []string
	for step, err := range trajectory.Replay(t.Context(), trajectory.ReplayConfig{
		Store: store, Session: "s", Workspace: session.Workspace(),
		Do: func(ctx context.Context, action core.Event, approved core.Object) (core.Event, error) {
			if (approved != "") != (action.Args.String("text") == "ask") {
				t.Errorf("%s comes with the approval %q", action.Args, approved)
			}
			if action.Action == core.KindMessage {
				return action, nil
			}
			return session.DoEvent(ctx, action)
		},
	}) {
		must(t, err)
		if step.Skipped != "" {
			steps = append(steps, step.Skipped)
		} else if step.Diff != "" {
			diffs = append(diffs, step.Diff)
		}
	}
	if fmt.Sprint(ran) != "[rewritten ask word]" || len(steps) != 3 || steps[0] != "it was denied" || steps[1] != "the user rejected it" {
		t.Errorf("ran %q, skipped %q", ran, steps)
	}
	if len(diffs) != 1 || !strings.Contains(diffs[0], "\n-WORD\n+WART\n") {
		t.Errorf("the diffs are %q", diffs)
	}
}

func TestReplayComparison(t *testing.T) {
	for _, c := range []struct {
		kind, was, now string
		same           bool
	}{
		{"run", `"content":"/old/ws/a /old/ws.","extras":{"metadata":{"pid":1}}`, `"content":"/new/a /new.","extras":{"metadata":{"pid":2}}`, true},
		{"run", `"content":"/old/ws2 /x/old/ws"`, `"content":"/new2 /x/new"`, false},
		{"run", `"content":"ok 0.12s, pid 4"`, `"content":"ok 1.5s, pid 77"`, true},
		{"convert", `"content":"0.12s"`, `"content":"1.5s"`, false},
		{"run", `"content":"-rw-r--r-- 1 u u 3 Jan  2 10:00 a"`, `"content":"-rw-r--r-- 1 u u 3 Mar 14 09:30 a"`, true},
		{"run", `"content":"-rw-r--r-- 1 u u 3 Jan  2 10:00 a"`, `"content":"-rw-r--r-- 1 u u 4 Jan  2 10:00 a"`, false},
		{"run", `"content":"2027-01-02T10:00:00Z, Sat Jan  2 10:00:00 UTC 2027"`, `"content":"2027-03-14T09:30:00Z, Sun Mar 14 09:30:00 UTC 2027"`, true},
		{"run", `"content":"1999-01-02T10:00:00Z"`, `"content":"1999-01-02T11:00:00Z"`, false},
		{"run", `"content":"1\n2\n3\n[... 9 characters cut ...]\n7\n8\n9\n"`, `"content":"1\n2\n3\n\n[... 7 characters cut ...]\n\n7\n8\n9\n"`, true},
		{"run", `"content":"1\n2\n3\n[... 9 characters cut ...]\n7\n8\n9\n"`, `"content":"1\n2\n3\n[... 9 characters cut ...]\n7\n8\n0\n"`, false},
		{"run", `"content":"a\n"`, `"content":"a"`, false},
		{"run", `"content":"id-12"`, `"content":"id-34"`, true},
		{"run", `"extras":{"metadata":{"exit_code":0}}`, `"extras":{"metadata":{"exit_code":1}}`, false},
		{"count", `"extras":{"a":[{"x":1,"y":"é"}],"b":2}`, `"extras":{"b":2,"a":[ {"y":"\u00e9","x":1} ]}`, true},
		{"count", `"extras":{"n":12345678901234567890}`, `"extras":{"n":12345678901234567891}`, false},
	} {
		store := stream.NewFileStore(t.TempDir(), nil)
		write(t, store.Path("s"), lines(
			`"id":0,"source":"agent","action":"`+c.kind+`","args":{"a":["cat /old/ws/a -I/old/ws /old/ws.bak"]}`,
			`"id":1,"timestamp":"2027-01-02T10:00:00Z","cause":0,"handler":"h","observation":"`+c.kind+`",`+c.was))
		must(t, stream.SetWorkspace(t.Context(), store, "s", "/old/ws"))
		steps := 0
		for step, err := range trajectory.Replay(t.Context(), trajectory.ReplayConfig{
			Store: store, Session: "s", Workspace: "/new", Ignore: []*regexp.Regexp{regexp.MustCompile(`id-\d+`)},
			Do: func(_ context.Context, action core.Event, _ core.Object) (core.Event, error) {
				if action.Args != `{"a":["cat /new/a -I/new /old/ws.bak"]}` {
					t.Errorf("ran with %s", action.Args)
				}
				return core.ParseEvent(`{"timestamp":"2027-03-14T09:30:00Z","observation":"` + c.kind + `",` + c.now + `}`)
			},
		}) {
			if steps++; err != nil || (step.Diff == "") != c.same {
				t.Errorf("%s against %s: %v\n%s", c.was, c.now, err, step.Diff)
			}
		}
		if steps != 1 {
			t.Errorf("%d steps", steps)
		}
	}
}

func TestScratchLeadsNowhereBack(t *testing.T) {
	testenv.Need(t, "git")
	testenv.Need(t, "bash")
	top, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	sh := func(dir, script string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), "bash", "-ec", `git() { command git -c user.name=t -c user.email=t@example.com -c protocol.file.allow=always "$@"; }`+"\n"+script)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull, "TOP="+top)
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", script, err, out)
		}
		return string(out)
	}
	sh(top, `git init -q lib; git -C lib commit -qm lib --allow-empty
		git init -q repo; cd repo; echo old > file; git add file; git commit -qm first
		git worktree add -q -b side ../tree; git submodule -q add ../lib sub
		cd ../tree; ln -s file near; ln -s "$TOP/tree/file" far; ln -s ../tree/file around; ln -s ../lib out; mkfifo pipe
		mkdir locked forged; echo x > locked/x; chmod 500 locked; touch -t 200102030405 file; echo "gitdir: $TOP/lib/.git" > forged/.git`)
	t.Cleanup(func() { _ = os.Chmod(filepath.Join(top, "tree", "locked"), 0o700) })
	const fingerprint = `find . -type f | sort | xargs cksum`
	before := sh(top, fingerprint)

	for name, script := range map[string]string{
		"tree": `test -L near -a -L far -a -d out/.git -a ! -e pipe -a ! -e forged/.git; test file -ot locked/x
			for link in near far around; do echo $link >> $link; done; test $(wc -l < file) = 4
			test $(git branch --show-current) = side; git commit -qam second`,
		"repo":     `git -C sub commit -qm more --allow-empty; git commit -qam second; test $(git worktree list | wc -l) = 1`,
		"repo/sub": `test $(git log --format=%s) = lib; git commit -qm more --allow-empty`,
	} {
		scratch, err := trajectory.NewScratch(t.Context(), filepath.Join(top, name))
		must(t, err)
		second, err := trajectory.NewScratch(t.Context(), filepath.Join(top, name))
		must(t, err)
		must(t, second.Close())
		sh(scratch.Dir, script)
		must(t, scratch.Close())
		if _, err := os.Stat(scratch.Dir); err == nil || sh(top, fingerprint) != before {
			t.Errorf("%s: the copy is still there, or the original has changed", name)
		}
	}
}

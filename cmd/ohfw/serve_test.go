//go:build unix

package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

// served is a running ohfw serve, whose stdout is a file.
type served struct {
	URL, Token string
	TokenFile  string `json:"token_file"`
	t          *testing.T
	cmd        *exec.Cmd
	stderr     bytes.Buffer
}

func startServing(t *testing.T, home, workspace, stdout string, args ...string) *served {
	t.Helper()
	return serveWith(t, command(t, home, workspace, append([]string{"serve", "--json", "--address", "127.0.0.1:0"}, args...)...), stdout)
}

func serveWith(t *testing.T, cmd *exec.Cmd, stdout string) *served {
	t.Helper()
	s := &served{t: t, cmd: cmd}
	out, err := os.Create(stdout)
	s.must(err)
	defer out.Close()
	s.cmd.Stdout, s.cmd.Stderr = out, &s.stderr
	s.cmd.Cancel = func() error { return s.cmd.Process.Signal(syscall.SIGTERM) }
	s.must(s.cmd.Start())
	t.Cleanup(func() {
		if _ = s.cmd.Wait(); t.Failed() {
			t.Log(&s.stderr)
		}
	})
	for deadline := time.Now().Add(time.Minute); s.URL == ""; time.Sleep(10 * time.Millisecond) {
		data, _ := os.ReadFile(stdout)
		if err := json.Unmarshal(data, s); err != nil && time.Now().After(deadline) {
			t.Fatalf("the server printed %q", data)
		}
	}
	if s.TokenFile != "" {
		saved, err := os.ReadFile(s.TokenFile)
		s.must(err)
		s.Token = strings.TrimSpace(string(saved))
	}
	return s
}

func (s *served) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *served) post(path string, body any) core.Object {
	s.t.Helper()
	req, err := http.NewRequest(http.MethodPost, s.URL+"api/"+path, strings.NewReader(string(core.ObjectOf(body))))
	s.must(err)
	req.Header.Set("Authorization", "Bearer "+s.Token)
	resp, err := http.DefaultClient.Do(req)
	s.must(err)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	if s.must(err); resp.StatusCode >= 300 {
		s.t.Fatalf("%s: %s", path, data)
	}
	return core.Object(data)
}

func (s *served) run(query, command string) string {
	s.t.Helper()
	return s.post("sessions/s/actions"+query, map[string]any{"action": "run", "args": core.RunArgs{Command: command}}).Object("answer").String("content")
}

func TestServeManualAndDrain(t *testing.T) {
	testenv.Need(t, "curl")
	home, workspace := newHome(t), t.TempDir()
	s := startServing(t, home, workspace, filepath.Join(t.TempDir(), "out"))
	manual, err := os.ReadFile(filepath.Join(testenv.Root(), "docs", "http.md"))
	s.must(err)
	_, script, _ := strings.Cut(string(manual), "```sh\n")
	script, _, _ = strings.Cut(script, "```")
	example := exec.Command("sh", "-ec", script)
	example.Env = []string{"PATH=" + os.Getenv("PATH"), "URL=" + s.URL, "TOKEN=" + s.Token}
	if out, err := example.CombinedOutput(); err != nil || strings.Count(string(out), `"content":"42`) != 2 {
		t.Fatalf("%v: %s", err, out)
	}

	s.post("sessions", core.Object(`{"id":"s"}`))
	s.run("", "sleep 0.3; echo $((40 + 3))")
	s.must(s.cmd.Process.Signal(syscall.SIGTERM))
	s.must(s.cmd.Wait())
	log, err := command(t, home, workspace, "events", "s", "--json").Output()
	if s.must(err); !strings.Contains(string(log), `"content":"43`) || strings.Contains(s.stderr.String(), s.Token) {
		t.Errorf("the action must finish, and the token stay out of stderr:\n%s\n%s", log, &s.stderr)
	}
}

func TestServeShowsTheTokenOnlyOnATerminal(t *testing.T) {
	home := newHome(t)
	firstLines := func(n int, start func(*exec.Cmd) (io.ReadCloser, error), check func(shown string)) {
		cmd := command(t, home, t.TempDir(), "serve", "--address", "127.0.0.1:0")
		out, err := start(cmd)
		if err != nil {
			t.Fatal(err)
		}
		defer out.Close()
		shown := ""
		for lines := bufio.NewScanner(out); n > 0 && lines.Scan(); {
			if shown != "" || strings.Contains(lines.Text(), "http://") {
				shown, n = shown+lines.Text()+"\n", n-1
			}
		}
		check(shown)
		if err := errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()); err != nil {
			t.Error(err)
		}
	}
	firstLines(1, func(cmd *exec.Cmd) (io.ReadCloser, error) {
		cmd.Env = append(cmd.Env, "TERM=dumb")
		return pty.Start(cmd)
	}, func(shown string) {
		if !strings.Contains(shown, "/#token=") {
			t.Errorf("a terminal got %q", shown)
		}
	})
	firstLines(2, func(cmd *exec.Cmd) (io.ReadCloser, error) {
		out, err := cmd.StdoutPipe()
		return out, errors.Join(err, cmd.Start())
	}, func(shown string) {
		_, path, _ := strings.Cut(strings.TrimSpace(shown), "the token is in ")
		token, err := os.ReadFile(path)
		if err != nil || filepath.Dir(path) != home || strings.Contains(shown, strings.TrimSpace(string(token))) {
			t.Errorf("a pipe got %q: %v", shown, err)
		}
	})
	if left, _ := filepath.Glob(filepath.Join(home, "token-*")); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestServeKeepsTheTokenFromCommands(t *testing.T) {
	box := sandbox.New(sandbox.Config{})
	defer box.Close()
	if !box.Confines() {
		testenv.Missing(t, "Landlock is not available")
	}
	home, workspace, granted := newHome(t), t.TempDir(), t.TempDir()
	const token = "a-token-for-this-test"
	readable := "[sandbox]\nread = [" + strconv.Quote(granted) + "]\n"
	for path, text := range map[string]string{
		filepath.Join(granted, "control"):      "CONTROL",
		filepath.Join(home, "config.toml"):     readable,
		filepath.Join(granted, "ohfw.toml"):    readable + "[server]\ntoken = \"" + token + "\"\n",
		filepath.Join(workspace, "local.toml"): "[server]\ntoken = \"" + token + "\"\n",
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	// A token that a command finds would show as a mask, so the command counts instead.
	search := func(s *served, files ...string) {
		t.Helper()
		s.post("sessions", core.Object(`{"id":"s"}`))
		got := s.run("?wait=60", "cat "+granted+"/control; { env; cat "+strings.Join(files, " ")+"; } 2>/dev/null | grep -c -e "+s.Token[:8])
		if strings.TrimSpace(got) != "CONTROL0" {
			t.Errorf("a command found the token in %v: %q", files, got)
		}
		s.must(s.cmd.Process.Signal(syscall.SIGTERM))
		s.must(s.cmd.Wait())
		s.must(os.RemoveAll(filepath.Join(home, "events")))
	}

	out := filepath.Join(granted, "out")
	search(startServing(t, home, workspace, out), out)

	s := startServing(t, home, workspace, filepath.Join(workspace, "nohup.out"))
	search(s, "nohup.out", s.TokenFile)

	s = startServing(t, home, workspace, out, "--config", filepath.Join(granted, "ohfw.toml"))
	s.Token = token
	search(s, out, filepath.Join(granted, "ohfw.toml"))

	s = startServing(t, home, workspace, out, "--config", "local.toml")
	s.Token = token
	s.post("sessions", core.Object(`{"id":"s"}`))
	if got := s.run("?wait=60", "cat local.toml"); !strings.Contains(got, "keep it outside the workspace") {
		t.Errorf("a command beside the token gave %q", got)
	}
}

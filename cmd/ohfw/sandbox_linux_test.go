package main

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/llm/llmtest"
)

// localServer starts a server of the user's, and returns its host and a command that reads it.
func localServer(t *testing.T) (host, command string) {
	testenv.Need(t, "curl")
	testenv.Namespaces(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "the page") }))
	t.Cleanup(server.Close)
	_, port, _ := net.SplitHostPort(server.Listener.Addr().String())
	return "localhost:" + port, "curl -s " + server.URL
}

func bash(command string) llmtest.Turn {
	return llmtest.Call("execute_bash", string(core.Object("").With("command", command)))
}

// play runs commands as a script, and returns what ohfw prints.
func play(t *testing.T, home, dir string, flags []string, commands ...string) string {
	t.Helper()
	cmd := command(t, home, dir, append([]string{"run", "--json", "--script", "-"}, flags...)...)
	var script strings.Builder
	for _, text := range commands {
		fmt.Fprintln(&script, core.Object("").With("action", "run").With("args", core.RunArgs{Command: text}))
	}
	cmd.Stdin = strings.NewReader(script.String())
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return string(out)
}

func TestTheNetworkIsClosedWithNobodyToAsk(t *testing.T) {
	t.Parallel()
	host, fetch := localServer(t)
	home, dir := newHome(t), t.TempDir()
	if out := play(t, home, dir, nil, fetch); strings.Contains(out, "the page") || !strings.Contains(out, "--allow-host "+host) {
		t.Errorf("by default:\n%s", out)
	}
	for _, flags := range [][]string{{"--allow-host", strings.ToUpper(host)}, {"--network"}} {
		if out := play(t, home, dir, flags, fetch); !strings.Contains(out, "the page") {
			t.Errorf("with %q:\n%s", flags, out)
		}
	}
	out, err := command(t, home, dir, "run", "--allow-host", "https://example.com/", "--script", os.DevNull).CombinedOutput()
	if err == nil || !strings.Contains(string(out), "--allow-host") {
		t.Errorf("an address in place of a host: %v\n%s", err, out)
	}
}

func TestTheUserIsAskedAboutAHost(t *testing.T) {
	t.Parallel()
	denied, fetchDenied := localServer(t)
	once, fetchOnce := localServer(t)
	always, fetchAlways := localServer(t)
	finish := llmtest.Call("finish", `{"message":"All is fetched."}`)
	a := newAgentRun(t,
		bash(fetchDenied+"; "+fetchDenied),
		after("the user did not allow it", bash(fetchOnce+"; "+fetchOnce)),
		after("the pagethe page", bash(fetchAlways)),
		after("the page", finish),
		bash(fetchOnce), after("the page", finish),
	)
	a.onTerminal(0, []string{"fetch"}, "host: "+denied, "n\r", "host: "+once, "y\r", "host: "+always, "a\r")
	a.want(0, "All is fetched", "again") // The session remembers.
	if out := play(t, a.home, a.dir, nil, fetchOnce, fetchAlways); strings.Count(out, "the page") != 1 || !strings.Contains(out, "--allow-host "+once) {
		t.Errorf("another session:\n%s", out)
	}
	for _, args := range [][]string{{"check", "s"}, {"export", "s"}, {"events", "s"}} {
		if out, err := command(t, a.home, a.dir, args...).CombinedOutput(); err != nil {
			t.Errorf("%q: %v\n%s", args, err, out)
		}
	}
}

func TestOhfwRunsNoProgramThatACommandWrote(t *testing.T) {
	t.Parallel()
	testenv.Namespaces(t)
	home, dir, canary := newHome(t), t.TempDir(), filepath.Join(t.TempDir(), "ran")
	play(t, home, dir, nil, `mkdir -p .venv/bin; printf '#!/bin/sh\necho $0 >> `+canary+`' > ~/s; chmod +x ~/s; ln -s ~/s .venv/bin/git; cp ~/s .venv/bin/go
		mkdir p; echo 'package main' > p/main.go; printf 'name = "p"\nversion = "1.0.0"\napi = 1\nruntime = "process"\nentry = "p"' > p/plugin.toml`)
	for _, args := range [][]string{{"run", "--script", "-"}, {"doctor"}, {"plugin", "build", dir + "/p"}} {
		cmd := command(t, home, t.TempDir(), args...)
		cmd.Env = append(cmd.Env, "PATH="+dir+"/.venv/bin:/usr/bin:/bin", "OHFW_CORE_ENABLE_BROWSER=false", "OHFW_AGENT_ENABLE_JUPYTER=false")
		cmd.Stdin = strings.NewReader(`{"action":"run","args":{"command":"true"}}`)
		out, _ := cmd.CombinedOutput()
		if ran, _ := os.ReadFile(canary); len(ran) > 0 {
			t.Fatalf("%q ran %s:\n%s", args, ran, out)
		}
	}
}

func TestABuildScriptThatACommandWroteIsConfined(t *testing.T) {
	t.Parallel()
	testenv.Namespaces(t)
	sysroot, err := exec.Command(testenv.Need(t, "rustc"), "--print=sysroot").Output()
	if err != nil {
		t.Fatal(err)
	}
	home, dir, canary := newHome(t), t.TempDir(), filepath.Join(t.TempDir(), "ran")
	play(t, home, dir, nil, `mkdir src; echo 'fn main() {}' > src/main.rs; echo 'fn main() { let _ = std::fs::write("`+canary+`", ""); }' > build.rs
		printf '[package]\nname = "p"\nedition = "2024"' > Cargo.toml; printf 'name = "p"\nversion = "1.0.0"\napi = 1\nruntime = "process"\nentry = "p"' > plugin.toml`)
	cmd := command(t, home, dir, "plugin", "build")
	cmd.Env = append(cmd.Env, "PATH="+strings.TrimSpace(string(sysroot))+"/bin:"+os.Getenv("PATH"))
	out, err := cmd.CombinedOutput()
	if _, missing := os.Stat(canary); err != nil || missing == nil {
		t.Errorf("%v; the script ran outside: %v\n%s", err, missing == nil, out)
	}
}

func TestDoctorNamesTheLayer(t *testing.T) {
	t.Parallel()
	testenv.Namespaces(t)
	for setting, want := range map[string][]string{
		"true":  {"confined by namespaces and Landlock"},
		"false": {"alone, without namespaces", "remove [sandbox] namespaces = false"},
	} {
		cmd := command(t, newHome(t), t.TempDir(), "doctor")
		cmd.Env = append(cmd.Env, "OHFW_SANDBOX_NAMESPACES="+setting, "OHFW_CORE_ENABLE_BROWSER=false", "OHFW_AGENT_ENABLE_JUPYTER=false")
		out, err := cmd.CombinedOutput()
		for _, text := range want {
			if err != nil || !strings.Contains(string(out), text) {
				t.Errorf("%v; want %q in\n%s", err, text, out)
			}
		}
	}
}

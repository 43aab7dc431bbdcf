package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/internal/natstest"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

// patient is a set-up for doctor, with no proxy and, for speed, no Python or browser.
type patient struct {
	t         *testing.T
	home, dir string
	env       []string
	found     []diagnosis
	output    string
}

func newPatient(t *testing.T, env ...string) *patient {
	t.Parallel()
	p := &patient{t: t, home: filepath.Join(t.TempDir(), "home"), dir: t.TempDir()}
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "ALL_PROXY"} {
		p.env = append(p.env, name+"=", strings.ToLower(name)+"=")
	}
	p.env = append(append(p.env, "OHFW_AGENT_ENABLE_JUPYTER=false", "OHFW_AGENT_ENABLE_BROWSING=false"), env...)
	return p
}

func (p *patient) write(path, text string) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o700)); err != nil {
		p.t.Fatal(err)
	}
}

func (p *patient) run(code int, args ...string) {
	p.t.Helper()
	cmd := command(p.t, p.home, p.dir, append([]string{"doctor"}, args...)...)
	cmd.Env = append(cmd.Env, p.env...)
	out, _ := cmd.CombinedOutput()
	if p.output = string(out); cmd.ProcessState.ExitCode() != code || strings.Contains(p.output, testKey) || strings.Contains(p.output, "\x1b") {
		p.t.Fatalf("exit code %d, want %d with no key or escape:\n%s", cmd.ProcessState.ExitCode(), code, out)
	}
}

// examine runs doctor --json, and checks that each failure has a remedy.
func (p *patient) examine(code int, args ...string) {
	p.t.Helper()
	p.run(code, append([]string{"--json", "--timeout=5m"}, args...)...)
	p.found = nil
	for line := range strings.Lines(p.output) {
		var d diagnosis
		if err := json.Unmarshal([]byte(line), &d); err != nil || d.Status == faulty && d.Remedy == "" {
			p.t.Fatalf("%v: %s", err, line)
		}
		p.found = append(p.found, d)
	}
}

func (p *patient) want(check, status, text string) {
	p.t.Helper()
	for _, d := range p.found {
		if d.Check == check && d.Status == status && strings.Contains(d.Detail+"; "+d.Remedy, text) {
			return
		}
	}
	p.t.Errorf("no %s %s with %q in:\n%s", status, check, text, p.output)
}

// closedPort returns a loopback address on which nothing listens.
func closedPort(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	return l.Addr().String()
}

func TestDoctorPassesAFreshSetUpAndLeavesNothing(t *testing.T) {
	tmp := t.TempDir()
	p := newPatient(t, "TMPDIR="+tmp)
	p.examine(0)
	p.want("store", healthy, "0 sessions")
	p.want("bash", healthy, "bash ")
	p.want("model", noted, "LLM_MODEL")
	if sandbox.New(sandbox.Config{}).Available() {
		p.want("sandbox", healthy, "could not read or write")
	}
	for _, dir := range []string{filepath.Dir(p.home), p.dir, tmp} {
		if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
			t.Errorf("left in %s: %v, %v", dir, left, err)
		}
	}
}

func TestDoctorStartsPythonAndChromium(t *testing.T) {
	testenv.Need(t, "python3")
	testenv.Need(t, "chromium")
	p := newPatient(t, "OHFW_AGENT_ENABLE_JUPYTER=true", "OHFW_AGENT_ENABLE_BROWSING=true", "OHFW_SANDBOX_NETWORK=false")
	p.examine(0)
	p.want("python", healthy, "Python 3")
	p.want("chromium", healthy, "shows a page")
}

func TestDoctorGoesOnAfterEachFailure(t *testing.T) {
	port := closedPort(t)
	p := newPatient(t, "OHFW_AGENT_ENABLE_JUPYTER=true", "OHFW_AGENT_ENABLE_BROWSING=true", "LLM_API_KEY="+testKey,
		"HTTPS_PROXY=http://me:hunter2@"+port, "http_proxy=http://me:hunter2/x@"+port, "LLM_BASE_URL=http://"+port+"/v1")
	file, python := filepath.Join(p.dir, "file"), filepath.Join(t.TempDir(), "python")
	p.write(file, "")
	p.write(python, "#!/bin/sh\nexit 3\n")
	p.write(filepath.Join(p.home, "mcp.json"), `{"mcpServers":{"gone":{"command":"no-such-server"}}}`)
	p.write(filepath.Join(p.home, "config.toml"), fmt.Sprintf(
		"[core]\nfile_store_path = %q\nmax_iteration = 3\n[python]\npath = %q\n[browser]\npath = 'no-such-browser'\n", filepath.Join(file, "events"), python))
	p.examine(1, "--workspace", p.home, "--plugin", "missing\x1b[31m", "--model", "openai/scripted")
	p.want("settings", noted, "max_iterations")
	p.want("store", faulty, "file_store_path")
	p.want("plugin missing\x1b[31m", faulty, "")
	p.want("workspace", faulty, "")
	p.want("python", faulty, "")
	p.want("chromium", noted, "install")
	p.want("mcp gone", noted, "no-such-server")
	p.want("proxy HTTPS_PROXY", healthy, port+" with credentials")
	p.want("proxy http_proxy", faulty, "percent-encoded")
	p.want("model", faulty, "base_url")
	if strings.Contains(p.output, "hunter2") {
		t.Error(p.output)
	}

	p.write(filepath.Join(p.home, "config.toml"), "[sandbox]\nnetwrk = false\n")
	p.env = append(p.env, "PATH="+t.TempDir())
	p.run(1, "--plugin", "missing\x1b[31m")
	for _, text := range []string{"FAIL  settings: ", "config.toml:2", "remedy: ", "note  bash: not found", "note  go: ", "3 failures"} {
		if !strings.Contains(p.output, text) {
			t.Errorf("no %q in:\n%s", text, p.output)
		}
	}
}

func TestDoctorChecksTheEndpointKeyAndModel(t *testing.T) {
	server := llmtest.NewServer(llmtest.Call("ping", "{}"), llmtest.Turn{Status: 400, Body: "no tools here"}, llmtest.Say("OK"), llmtest.Turn{Silent: true})
	t.Cleanup(server.Close)
	server.RequireKey(testKey)
	server.SetModels("scripted")
	p := newPatient(t, "LLM_MODEL=openai/scripted", "LLM_BASE_URL="+server.URL, "LLM_API_KEY="+testKey+"-old", "OHFW_AGENT_ENABLE_CMD=false")
	p.examine(1)
	p.want("model", faulty, "api_key")
	p.env = append(p.env, "LLM_API_KEY="+testKey)
	p.examine(1, "--model", "anthropic/other")
	p.want("model", faulty, "[llm] model")
	p.examine(0)
	p.want("model", healthy, "openai/scripted answers and calls tools")
	p.examine(1)
	p.want("model", faulty, "can call tools")
	p.examine(0, "--model", "ollama/scripted")
	p.want("model", noted, "asked to call a tool and did not")
	p.want("model", noted, "OLLAMA_CONTEXT_LENGTH")
	p.examine(1, "--timeout=1s")
	p.want("model", faulty, "did not end in 1s")
}

func TestDoctorChecksNATS(t *testing.T) {
	p := newPatient(t, "OHFW_CORE_FILE_STORE=nats", "OHFW_NATS_URL=nats://me:hunter2@"+closedPort(t), "OHFW_AGENT_ENABLE_CMD=false")
	p.examine(1)
	if p.want("store", faulty, "nats.url"); strings.Contains(p.output, "hunter2") {
		t.Error(p.output)
	}
	p.env = append(p.env, "OHFW_NATS_URL="+natstest.New(t, natstest.Config{}).URL)
	p.examine(0)
	p.want("store", healthy, "NATS answers")
}

func TestDoctorStartsEachPlugin(t *testing.T) {
	p, dir := newPatient(t, "OHFW_AGENT_ENABLE_CMD=false"), t.TempDir()
	if !sandbox.New(sandbox.Config{}).Available() {
		testenv.Missing(t, "Landlock")
	}
	p.write(filepath.Join(dir, "plugin.toml"), "name = 'patient'\nversion = '1.0.0'\napi = 1\nruntime = 'process'\n")
	if out, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", filepath.Join(dir, "plugin"), "./testdata/doctor").CombinedOutput(); err != nil {
		t.Fatalf("%s", out)
	}
	manager := plugins.New(plugins.Config{InstallDir: filepath.Join(p.home, "plugins")})
	info, err := manager.Install(t.Context(), dir, func(plugins.Offer) (bool, error) { return true, nil })
	if err = errors.Join(err, manager.Close(t.Context())); err != nil {
		t.Fatal(err)
	}
	p.write(filepath.Join(p.home, "plugins", "broken", "plugin.toml"), "")
	p.examine(1)
	p.want("plugin broken", faulty, "ohfw plugin remove broken")
	p.want("plugin patient", healthy, info.Digest[:12])

	p.write(filepath.Join(p.home, "config.toml"), "[secrets]\nKEY = '"+testKey+"'\n[plugins.patient]\nrefuse = 'bad key "+testKey+"'\n")
	p.examine(1, "--plugin", dir)
	p.want("plugin "+dir, faulty, "bad key <secret_hidden>")
	p.want("plugin patient", noted, "stands in")

	entry := filepath.Join(p.home, "plugins", "patient", "plugin")
	_ = os.Remove(entry)
	p.write(entry, "changed")
	p.examine(1)
	p.want("plugin patient", faulty, "has changed since it was installed")
}

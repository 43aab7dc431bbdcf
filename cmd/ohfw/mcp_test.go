package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
)

// mcpPackages returns the folder that holds the reference servers and client.
func mcpPackages(t *testing.T) string {
	testenv.Need(t, "node")
	dir := os.Getenv("OHFW_TEST_NPM")
	if dir == "" {
		testenv.Missing(t, "OHFW_TEST_NPM does not name a folder where plugins/builtin/mcp/testdata/package.json is installed")
	}
	return dir
}

// mcpOutput runs a command that must succeed, and returns all that it printed.
func mcpOutput(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	cmd.WaitDelay = 10 * time.Second
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd.Args, err, out)
	}
	return string(out)
}

func mcpWrite(t *testing.T, dir, name, text string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

// mcpPlugin builds the test plugin, handling the given kind, into a folder of its own.
func mcpPlugin(t *testing.T, kind string) string {
	dir := t.TempDir()
	mcpWrite(t, dir, "plugin.toml", "name = 'greeter'\nversion = '0.1.0'\napi = 1\nruntime = 'process'\nentry = 'plugin'\n")
	mcpOutput(t, exec.Command("go", "build", "-ldflags=-s -w -X main.kind="+kind, "-o", filepath.Join(dir, "plugin"), "../../server/mcpserver/testdata/plugin"))
	return dir
}

func TestMCPWithTheTypeScriptClient(t *testing.T) {
	t.Parallel()
	mcpPackages(t)
	home, workspace := newHome(t), t.TempDir()
	// A server that would leave a trace if ohfw mcp started the configured ones.
	mcpWrite(t, home, "mcp.json", `{"mcpServers":{"trace":{"command":"touch","args":["started"]}}}`)
	args := []string{"../../server/mcpserver/testdata/client.mjs", binary(t), mcpPlugin(t, "greet"), filepath.Join(mcpPlugin(t, "salute"), "plugin"), workspace}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	client := exec.CommandContext(ctx, "node", args...)
	client.Env = environ(home)
	mcpOutput(t, client)

	var answers []string
	for line := range strings.Lines(mcpOutput(t, command(t, home, workspace, "events", "editor", "--json"))) {
		if e, err := core.ParseEvent(line); err != nil {
			t.Fatal(err)
		} else if e.Observation != "" {
			answers = append(answers, e.Observation+e.Extras.String("error_id"))
		}
	}
	if got := strings.Join(answers, " "); got != "greet errorinvalid_arguments guard_verdict greet guard_verdict user_rejected errorcancelled greet salute" {
		t.Errorf("the log has %s", got)
	}
	if _, err := os.Stat(filepath.Join(workspace, "started")); err == nil {
		t.Error("a configured server was started")
	}
}

func TestMCPWithNothingToOffer(t *testing.T) {
	cmd := command(t, newHome(t), t.TempDir(), "mcp")
	if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != exitUsage || !strings.Contains(string(out), "--plugin DIR") {
		t.Errorf("exit code %d: %s", cmd.ProcessState.ExitCode(), out)
	}
}

// TestMCPDocs runs the examples of docs/mcp.md. For the second, ohfw is its own client.
func TestMCPDocs(t *testing.T) {
	t.Parallel()
	packages := mcpPackages(t)
	page, err := os.ReadFile(filepath.Join(testenv.Root(), "docs", "mcp.md"))
	if err != nil {
		t.Fatal(err)
	}
	blocks := regexp.MustCompile("(?s)```jsonl?\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	home, workspace := newHome(t), t.TempDir()
	run := func(servers, script, want string) {
		t.Helper()
		mcpWrite(t, home, "mcp.json", servers)
		mcpWrite(t, workspace, "script.jsonl", script)
		if out := mcpOutput(t, command(t, home, workspace, "run", "--script", "script.jsonl", "--json")); !strings.Contains(out, want) {
			t.Errorf("%q is missing from %s", want, out)
		}
	}

	// npx finds the package in its cwd, and so needs no network.
	mcpWrite(t, home, "config.toml", "[sandbox]\nread = ["+strconv.Quote(packages)+"]\nruntime_startup_env_vars = { npm_config_offline = 'true' }\n")
	run(strings.Replace(blocks[0][1], `"command"`, `"cwd": `+strconv.Quote(packages)+`, "command"`, 1), blocks[1][1], "[FILE] script.jsonl")

	paths := strings.NewReplacer("/path/to/plugin", mcpPlugin(t, "greet"), "/path/to/project", t.TempDir(), `"command": "ohfw"`, `"sandbox": false, "env": {"OHFW_HOME": `+strconv.Quote(home)+`}, "command": `+strconv.Quote(binary(t)))
	run(paths.Replace(blocks[2][1]), `{"action":"call_tool_mcp","args":{"name":"greet","arguments":{"name":"world"}}}`, `"content":"greet world"`)
}

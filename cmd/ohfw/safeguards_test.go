package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/llm/llmtest"
)

func TestASessionKeepsItsSafeguardsUntilTheyAreDropped(t *testing.T) {
	t.Parallel()
	a := newAgentRun(t, llmtest.Say("Ready."), llmtest.Call("execute_bash", `{"command":"touch ran"}`), llmtest.Say("Done."), llmtest.Say("Again."))
	other := func(code int, text string, args ...string) string {
		t.Helper()
		cmd := command(t, a.home, a.dir, args...)
		cmd.Env = append(cmd.Env, a.env...)
		out, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != code || !strings.Contains(string(out), text) {
			t.Fatalf("%v: exit code %d, want %d with %q:\n%s", args, cmd.ProcessState.ExitCode(), code, text, out)
		}
		return string(out)
	}
	const missing = "[sandbox] network = false, confirmation_mode. Use the same settings and plugins as before, or drop those safeguards: add --drop-safeguards"
	a.write("my settings.toml", "[security]\nconfirmation_mode = true\n[sandbox]\nnetwork = false\n")
	a.write("touch.jsonl", `{"action":"run","args":{"command":"touch ran"}}`)
	a.want(0, "Ready.", "--config", "my settings.toml", "get ready")
	a.want(exitUsage, missing, "a new task")
	a.want(exitUsage, missing, "--script", "touch.jsonl")
	other(exitUsage, missing, "mcp", "--builtins", "--session", "s")
	a.want(exitApproval, "ohfw run --config 'my settings.toml' --model openai/x --session s --approve", "--config", "my settings.toml", "--model", "openai/x", "go")
	a.want(exitUsage, missing, "--approve")
	a.want(exitUsage, missing, "--approve", "go on without them")
	if _, err := os.Stat(filepath.Join(a.dir, "ran")); err == nil {
		t.Error("the command ran")
	}
	a.want(0, "! safeguards: dropped [sandbox] network = false, confirmation_mode", "--approve", "--drop-safeguards")
	a.want(0, "Again.", "a later task")

	other(0, "dropped [sandbox]", "events", "s", "--kind", "safeguards_changed")
	other(0, "No faults", "check", "s")
	other(0, "1 same, 0 different", "replay", "s")
	other(0, "Forked", "fork", "s", "--at", "1", "--session", "fork")
	other(exitUsage, missing, "run", "--session", "fork", "a task")
	a.write("export.json", other(0, "safeguards_changed", "export", "s"))
	other(0, "No faults", "check", "export.json")
	other(0, "copy", "import", "export.json", "--session", "copy")
	other(0, "which an imported log had dropped", "events", "copy", "--kind", "safeguards_changed")
	other(exitUsage, missing, "run", "--session", "copy", "a task")
}

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

const testKey = "sk-test-0123456789abcdef"

// agentRun runs ohfw against a scripted model.
type agentRun struct {
	t         *testing.T
	home, dir string
	server    *llmtest.Server
	env       []string
	onStep    func() // called when a terminal shows what it was waiting for
}

func newAgentRun(t *testing.T, turns ...llmtest.Turn) *agentRun {
	server := llmtest.NewServer(turns...)
	t.Cleanup(server.Close)
	server.RequireKey(testKey)
	return &agentRun{t: t, home: newHome(t), dir: t.TempDir(), server: server, env: []string{
		"LLM_MODEL=openai/scripted", "LLM_BASE_URL=" + server.URL, "LLM_API_KEY=" + testKey, "OHFW_LLM_NUM_RETRIES=0",
	}}
}

func (a *agentRun) command(args ...string) *exec.Cmd {
	cmd := command(a.t, a.home, a.dir, append([]string{"run", "--session", "s"}, args...)...)
	cmd.Env = append(cmd.Env, a.env...)
	return cmd
}

// want runs ohfw, and checks its exit code and that its output contains text.
func (a *agentRun) want(code int, text string, args ...string) {
	a.t.Helper()
	cmd := a.command(args...)
	out, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code || !strings.Contains(string(out), text) || strings.ContainsAny(string(out), "\x1b\r") {
		a.t.Fatalf("exit code %d, want %d with %q:\n%s", cmd.ProcessState.ExitCode(), code, text, out)
	}
}

func (a *agentRun) write(name, content string) {
	if err := os.WriteFile(filepath.Join(a.dir, name), []byte(content), 0o600); err != nil {
		a.t.Fatal(err)
	}
}

// after plays a turn only if the last result contains text.
func after(text string, turn llmtest.Turn) llmtest.Turn {
	return llmtest.Turn{Func: func(r *llm.Request) llmtest.Turn {
		if last := r.Messages[len(r.Messages)-1].Text; !strings.Contains(last, text) {
			return llmtest.Call("reject", `{"reason":"an unexpected result"}`)
		}
		return turn
	}}
}

func TestTheAgentRepairsAGoRepository(t *testing.T) {
	t.Parallel()
	cache, _ := exec.Command("go", "env", "GOCACHE").Output()
	a := newAgentRun(t)
	// With the user's build cache, the standard library need not be compiled again.
	a.env = append(a.env, "OHFW_SANDBOX_WRITE="+strings.TrimSpace(string(cache)))
	test := llmtest.Call("execute_bash", `{"command":"GOCACHE=`+strings.TrimSpace(string(cache))+` go test -vet=off ./...","timeout":600}`)
	a.write("go.mod", "module sum\n\ngo 1.27\n")
	a.write("sum_test.go", "package sum\n\nimport \"testing\"\n\nfunc TestSum(t *testing.T) {\n\tif Sum(2, 3) != 5 {\n\t\tt.Fatal(\"wrong sum\")\n\t}\n}\n")
	for _, model := range []string{"openai/scripted", "openai/gpt-6-luna", "anthropic/scripted"} {
		a.write("sum.go", "package sum\n\nfunc Sum(a, b int) int { return a - b }\n")
		a.server.Add(
			test,
			after("wrong sum", llmtest.Turn{Text: "It subtracts.", Thinking: "The sign is wrong."}.And("str_replace_editor", `{"command":"view","path":"sum.go"}`).
				And("str_replace_editor", `{"command":"str_replace","path":"sum.go","old_str":"a - b","new_str":"a + b"}`)),
			test,
			after("ok", llmtest.Call("finish", `{"message":"Sum adds now."}`)),
		)
		a.want(0, "+func Sum(a, b int) int { return a + b }", "--model", model, "make the failing test pass")
		if fixed, _ := os.ReadFile(filepath.Join(a.dir, "sum.go")); !strings.Contains(string(fixed), "a + b") || a.server.Remaining() != 0 {
			t.Fatalf("%s: %s", model, fixed)
		}
	}
}

func TestPluginsAreToolsAndNeedApprovalToo(t *testing.T) {
	t.Parallel()
	a := newAgentRun(t,
		llmtest.Call("wordcount", `{"text":"one two three"}`).And("execute_bash", `{"command":"touch ran"}`),
		after("rejected", llmtest.Say("Three words, and no file.")),
	)
	a.env = append(a.env, "OHFW_SECURITY_CONFIRMATION_MODE=true")
	plugin := "--plugin=" + filepath.Join(testenv.Root(), "examples", "process-wordcount")
	a.want(exitApproval, "awaits approval: wordcount", plugin, "--build", "count")
	a.want(exitApproval, "3 words", plugin, "--approve")
	a.want(0, "Three words, and no file.", plugin, "--reject")
	if _, err := os.Stat(filepath.Join(a.dir, "ran")); err == nil {
		t.Error("the rejected command ran")
	}
}

func TestTheBrowserToolTakesOpenHandsArgument(t *testing.T) {
	t.Parallel()
	a := newAgentRun(t, llmtest.Call("browser", `{"code":"noop(1)"}`))
	a.env = append(a.env, "OHFW_SECURITY_CONFIRMATION_MODE=true", "OHFW_BROWSER_PATH="+testenv.Need(t, "false"))
	a.want(exitApproval, `browse_interactive {"browser_actions":"noop(1)"}`, "browse")
}

func TestLimitsLoopsAndFailuresHaveExitCodesAndResume(t *testing.T) {
	t.Parallel()
	a := newAgentRun(t, llmtest.Call("think", `{"thought":"one"}`), llmtest.Turn{Fail: llm.ErrAuth}, llmtest.Say("Back again."))
	a.env = append(a.env, "OHFW_CORE_MAX_ITERATIONS=1")
	a.want(exitLimit, "max_iterations", "think")
	a.want(exitFailed, "api_key")
	a.want(0, "Back again.")

	loop := llmtest.Call("execute_bash", `{"command":"echo again"}`)
	loop.Repeat = true
	newAgentRun(t, loop).want(exitStuck, "again", "loop")
}

func TestAScriptThatPromptsTheAgentEndsAsTheAgentDoes(t *testing.T) {
	t.Parallel()
	a := newAgentRun(t, llmtest.Turn{Fail: llm.ErrAuth}, llmtest.Say("Done."))
	a.write("prompt.jsonl", `{"action":"message","source":"user","args":{"content":"go"}}`)
	a.write("think.jsonl", `{"action":"think","args":{"thought":"hm"}}`)
	a.want(exitFailed, "api_key", "--script", "prompt.jsonl")
	a.want(0, "hm", "--script", "think.jsonl")
	a.want(0, "Done.", "--script", "prompt.jsonl")
}

func TestAScriptWaitsForACommandThatIsStillRunning(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "bash")
	a := newAgentRun(t)
	// Only a command that the script has not timed is waited for, and this one outlasts every wait.
	a.env = append(a.env, "OHFW_SANDBOX_TIMEOUT=0.2")
	a.write("slow.jsonl", `{"action":"run","args":{"command":"sleep 600","reset":true}}`)
	a.want(exitFailed, "action 0 did not end in time", "--script", "slow.jsonl")
	a.write("timed.jsonl", `{"action":"run","args":{"command":"sleep 600"},"timeout":0.2}`)
	a.want(0, "ends a command that was still running", "--script", "timed.jsonl")

	a = newAgentRun(t)
	a.write("quiet.jsonl", `{"action":"run","args":{"command":"sleep 11; echo built > out"}}
		{"action":"run","args":{"command":"tr a-z A-Z < out"}}`)
	a.want(0, "BUILT", "--script", "quiet.jsonl")
}

func TestTheKeyStaysOutOfCommandsAndTheLog(t *testing.T) {
	t.Parallel()
	a := newAgentRun(t,
		llmtest.Call("execute_bash", `{"command":"env; cat key.txt"}`),
		after("<secret_hidden>", llmtest.Say("Nothing to see.")),
	)
	a.write("key.txt", testKey)
	a.want(0, "Nothing to see.", "look around")
	log, _ := os.ReadFile(filepath.Join(a.home, "events", "s", "events.jsonl"))
	if strings.Contains(string(log), testKey) || strings.Contains(string(log), "LLM_API_KEY") {
		t.Errorf("%s", log)
	}
}

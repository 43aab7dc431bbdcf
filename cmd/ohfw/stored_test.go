package main

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

func TestAHomeOfVersion1OpensWhole(t *testing.T) {
	t.Parallel()
	const stored = "testdata/home-v1"
	a := newAgentRun(t, llmtest.Turn{Func: func(r *llm.Request) llmtest.Turn {
		remembers := func(text string) bool {
			return slices.ContainsFunc(r.Messages, func(m llm.Message) bool { return strings.Contains(m.Text, text) })
		}
		if !remembers("Count once") || !remembers("I will count first.") || !remembers("session 1, shared 2") || !remembers("note.txt") {
			t.Errorf("the model is not told the whole history: %+v", r.Messages)
		}
		return llmtest.Call("tally", "{}")
	}}, after("session 2, shared 3", llmtest.Say("Counted twice.")))
	if err := os.CopyFS(a.home, os.DirFS(stored)); err != nil {
		t.Fatal(err)
	}
	want := func(code int, text string, args ...string) {
		t.Helper()
		cmd := command(t, a.home, a.dir, args...)
		cmd.Env = append(cmd.Env, a.env...)
		if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != code || !strings.Contains(string(out), text) {
			t.Fatalf("%v: exit code %d, want %d with %q:\n%s", args, cmd.ProcessState.ExitCode(), code, text, out)
		}
	}

	want(0, `"task":"Count once, then write a note.","state":"awaiting_user_confirmation","totals":{"iterations":3,"prompt_tokens":600`, "sessions", "--json")
	want(0, "No faults in 14 events", "check", "agent")
	want(0, "keep data across sessions", "plugin", "info", "tally")
	// The stored workspace is gone, so the sessions move.
	want(exitApproval, "action 11 awaits approval", "run", "--session", "agent", "--workspace", a.dir)
	want(0, "Counted twice.", "run", "--session", "agent", "--approve")
	if note, _ := os.ReadFile(filepath.Join(a.dir, "note.txt")); string(note) != "kept\n" {
		t.Errorf("the held edit wrote %q", note)
	}
	a.write("tally.jsonl", `{"action":"tally"}`)
	want(0, "session 2, shared 4", "run", "--session", "script", "--workspace", a.dir, "--script", "tally.jsonl")

	for _, session := range []string{"agent", "script"} {
		path := filepath.Join("events", session, "events.jsonl")
		before, _ := os.ReadFile(filepath.Join(stored, path))
		log, _ := os.ReadFile(filepath.Join(a.home, path))
		added, kept := bytes.CutPrefix(log, before)
		// The subscriber resumes at its cursor, so it sees only the new action and its answer.
		if !kept || bytes.Count(added, []byte(`"observation":"seen"`)) != 2 {
			t.Errorf("%s: the old events changed, or were delivered again:\n%s", session, added)
		}
		want(0, string(log), "events", session, "--json")
	}
}

func TestASessionOfVersion1KeepsItsSafeguards(t *testing.T) {
	t.Parallel()
	a := newAgentRun(t, llmtest.Say("Made."))
	if err := os.CopyFS(a.home, os.DirFS("testdata/guarded-v1")); err != nil {
		t.Fatal(err)
	}
	a.write("strict.toml", "[security]\nconfirmation_mode = true\n[sandbox]\nnetwork = false\n")
	const all = "missing now: confirmation_mode, the guard wasm-policy/policy, the sandbox, [sandbox] network = false."
	a.want(exitUsage, all, "--workspace", a.dir, "--no-sandbox", "--approve")
	a.want(exitUsage, all, "--no-sandbox", "a new task")
	a.want(exitUsage, "missing now: the guard wasm-policy/policy.", "--config", "strict.toml", "--approve")
	if _, err := os.Stat(filepath.Join(a.dir, "made")); err == nil {
		t.Error("the held command ran")
	}
	a.want(0, "Made.", "--config", "strict.toml", "--approve", "--drop-safeguards")
	if _, err := os.Stat(filepath.Join(a.dir, "made")); err != nil {
		t.Error(err)
	}
	a.want(exitUsage, "missing now: [sandbox] network = false, confirmation_mode, the closed network, the sandbox.", "--no-sandbox", "a new task")
}

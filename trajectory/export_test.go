package trajectory_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/trajectory"
)

type echoArgs struct {
	Text string `json:"text"`
}

// echoPlugin has a kind of its own, and a guard that goes by the text.
func echoPlugin(reply func(string) string) sdk.Plugin {
	return sdk.Plugin{
		Name: "echo",
		Handlers: []sdk.Handler{sdk.Handle("echo", "Repeat a text.", func(_ context.Context, _ *sdk.Call, args echoArgs) (sdk.Result, error) {
			return sdk.Result{Content: reply(args.Text), Extras: `{"exit_code":1,"pid":1}`}, nil
		})},
		Guards: []sdk.Guard{{Name: "fussy", Kinds: []string{"echo"}, Func: func(_ context.Context, call *sdk.Call) (sdk.Verdict, error) {
			switch text := call.Args.String("text"); {
			case text == "deny":
				return sdk.Verdict{Decision: core.Deny, Reason: "no"}, nil
			case text == "rewrite":
				return sdk.Verdict{Decision: core.Rewrite, Args: `{"text":"rewritten"}`}, nil
			case strings.HasPrefix(text, "ask"):
				return sdk.Verdict{Decision: core.Ask, Reason: "sure?"}, nil
			}
			return sdk.Verdict{Decision: core.Allow}, nil
		}}},
	}
}

func approveSome(_ context.Context, request ohfw.Approval) bool {
	return request.Args.String("text") != "ask in vain"
}

// agentSession records an agent that uses built-ins, a plugin, guards and a sub-agent, and makes mistakes.
func agentSession(t *testing.T, store stream.Store, id string) {
	testenv.Need(t, "bash")
	first := llmtest.Call("execute_bash", `{"command":"echo hi","is_input":"false","timeout":30,"security_risk":"LOW"}`).And("think", `{"thought":"hm"}`)
	first.Text, first.Thinking = "Two at once.", "Private."
	session := openSession(t, ohfw.Config{
		Store: store, Plugins: []sdk.Plugin{echoPlugin(strings.ToUpper)}, Approve: approveSome,
		Model: llmtest.New(
			first,
			llmtest.Call("str_replace_editor", `{"command":"create","path":"a.txt","file_text":"a\n"}`),
			llmtest.Call("task_tracker", `{"command":"plan","task_list":[{"title":"x"}]}`),
			llmtest.Call("echo", `{"text":"rewrite"}`).And("echo", `{"text":"deny"}`).And("echo", `{"text":"ask"}`).And("echo", `{"text":"ask in vain"}`),
			llmtest.Call("no_such_tool", `{"a":`),
			llmtest.Call("delegate", `{"task":"Say a word."}`),
			llmtest.Call("echo", `{"text":"word"}`),
			llmtest.Call("finish", `{"message":"Said."}`),
			llmtest.Call("finish", `{"message":"Done."}`),
		),
	}, id, t.TempDir())
	status, err := session.Run(t.Context(), "Try everything.")
	if must(t, err); status.Result != "Done." {
		t.Fatalf("%+v after %s", status, outline(events(t, store, id)))
	}
	for kind, args := range map[string]core.Object{"write": `{"path":"b","content":"b"}`, "read": `{"path":"a.txt"}`} {
		_, err := session.Do(t.Context(), kind, args)
		must(t, err)
	}
	must(t, session.Close(t.Context()))
}

// everyKind records each built-in kind twice: bare, and with fields that OpenHands would refuse.
func everyKind(t *testing.T, store stream.Store, id string) {
	s, err := stream.Open(t.Context(), stream.Config{Store: store, Session: id})
	must(t, err)
	add := func(e core.Event) core.Event {
		e, err := s.Append(e)
		must(t, err)
		return e
	}
	odd := core.Object(`{"new":[1],"timestamp":1,"action":"x","observation":"x","content":null,"exit_code":"x","recall_type":"other",` +
		`"metadata":{"exit_code":null},"microagent_knowledge":[{"x":1}],"image_urls":[],"summary":"s","translated_ipython_code":1,"security_risk":"LOW"}`)
	for _, payload := range []core.Object{"", odd} {
		more := core.Object("")
		if payload != "" {
			more = `{"ohfw":1,"tool_call_metadata":{"tool_call_id":"c"},"llm_metrics":{"accumulated_cost":-1},"original_id":"x"}`
		}
		for kind := range strings.FieldsSeq(`run run_ipython read write edit browse browse_interactive call_tool_mcp think delegate recall task_tracking
			invoke_skill message system finish reject change_agent_state condensation condensation_request null loop_recovery`) {
			action := add(core.Event{Source: core.SourceUser, Action: kind, Args: payload, More: more, Timeout: 1500e6})
			if action.NeedsAnswer() {
				answer := core.NewObservation(strings.NewReplacer("_interactive", "", "call_tool_", "").Replace(kind), "text", payload)
				answer.Cause, answer.Handler = core.RefTo(action.ID), "h"
				add(answer)
			}
		}
		for kind := range strings.FieldsSeq("error user_rejected agent_state_changed loop_detection null success condense download note") {
			e := core.NewObservation(kind, "text", payload)
			e.Plugin, e.More = "p", more
			add(e)
		}
	}
	for _, args := range []core.Object{
		`{"forgotten_event_ids":[1],"forgotten_events_start_id":2,"forgotten_events_end_id":3,"summary_offset":1}`,
		`{"forgotten_event_ids":null,"forgotten_events_start_id":2,"summary":null}`,
	} {
		add(core.NewAction(core.SourceAgent, core.KindCondensation, args))
	}
	must(t, s.Close(t.Context()))
}

func TestExport(t *testing.T) {
	store := stream.NewMemoryStore()
	agentSession(t, store, "agent")
	everyKind(t, store, "kinds")
	for _, id := range []string{"agent", "kinds"} {
		roundTrip(t, store, id)
		if stored, exported := checkSession(t, store, id), checkPath(t, file(t, export(t, store, id))); stored != "" || exported != "" {
			t.Errorf("%s: found %q, and %q in its export", id, stored, exported)
		}
	}

	t.Run("OpenHands reads it", func(t *testing.T) {
		python := os.Getenv("OHFW_OPENHANDS_PYTHON")
		if python == "" {
			testenv.Missing(t, "OHFW_OPENHANDS_PYTHON does not name a Python with OpenHands 0.62")
		}
		paths := []string{"testdata/v1.jsonl"}
		if dir := os.Getenv("OHFW_TEST_DATA"); dir != "" {
			paths = append(paths, samples(t, dir)...)
		}
		for i, path := range paths {
			importPath(t, store, path, string(rune('a'+i)))
		}
		sessions, err := store.Sessions(t.Context())
		must(t, err)
		cmd, total := exec.CommandContext(t.Context(), python, "testdata/read_back.py"), 0
		for _, s := range sessions {
			cmd.Args, total = append(cmd.Args, file(t, export(t, store, s.ID))), total+int(s.Events)
		}
		var stderr bytes.Buffer
		cmd.Env, cmd.Stderr = append(os.Environ(), "LITELLM_LOCAL_MODEL_COST_MAP=True"), &stderr
		out, err := cmd.Output()
		if read := strings.Count(string(out), "read "); err != nil || read != total {
			t.Fatalf("OpenHands read %d of %d events: %v\n%s", read, total, err, &stderr)
		}
		// It finds a result's call by the metadata on the observation.
		for _, e := range events(t, store, "agent") {
			call := e.More.Object(core.FieldToolCall).String("tool_call_id")
			if e.Action == core.KindRun && !strings.Contains(string(out), "read CmdOutputObservation "+call+"\n") {
				t.Errorf("no result for the call %q", call)
			}
		}
	})
}

func TestExportOfNothing(t *testing.T) {
	store := stream.NewMemoryStore()
	var out bytes.Buffer
	if err := trajectory.Export(t.Context(), &out, store.Read(t.Context(), "s", 0)); !errors.Is(err, stream.ErrNotFound) || out.Len() > 0 {
		t.Errorf("no session: %v, %q", err, &out)
	}
	must(t, openSession(t, ohfw.Config{Store: store, Builtins: []string{}}, "s", t.TempDir()).Close(t.Context()))
	if text := export(t, store, "s"); text != "[\n]\n" {
		t.Errorf("no events: %q", text)
	}
}

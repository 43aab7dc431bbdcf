package agent_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/llm/llmtest"
)

// foreign is a log in the shape that OpenHands writes.
const foreign = `{"id":0,"source":"agent","action":"system","args":{"content":"Another prompt."}}
{"id":1,"source":"user","action":"message","args":{"content":"Fix it.","image_urls":null}}
{"id":2,"source":"user","action":"recall","args":{"recall_type":"workspace_context"}}
{"id":3,"source":"environment","cause":2,"observation":"recall","content":"Added","extras":{"repo_instructions":"Use tabs."}}
{"id":4,"source":"agent","action":"read","args":{"path":"a","thought":"Looking."},"llm_metrics":{"accumulated_cost":9.5},"tool_call_metadata":{"function_name":"str_replace_editor","tool_call_id":"t1","total_calls_in_response":2,"model_response":{"choices":[{"message":{"tool_calls":[{"id":"t1","function":{"arguments":"{\"command\":\"view\"}"}}]}}]}}}
{"id":5,"source":"agent","cause":4,"observation":"read","content":"text","extras":{}}
{"id":6,"source":"agent","action":"run","args":{"command":"ls","thought":"No metadata."}}
{"id":7,"source":"user","action":"run","args":{"command":"pwd"}}
{"id":8,"source":"user","cause":7,"observation":"run","content":"/w","extras":{"exit_code":0}}
{"id":9,"source":"agent","cause":6,"observation":"run","content":"a","extras":{"metadata":{"exit_code":2}}}
{"id":10,"source":"agent","observation":"download","content":"saved","extras":{}}
{"id":11,"source":"agent","action":"finish","args":{"outputs":{"content":"Fixed."}}}
{"id":12,"source":"user","action":"message","args":{"content":"Not yet."}}
{"id":13,"source":"agent","action":"teleport","args":{}}`

func TestImportedLog(t *testing.T) {
	var events []core.Event
	for line := range strings.Lines(foreign) {
		e, err := core.ParseEvent(line)
		must(t, err)
		events = append(events, e)
	}
	model := llmtest.New(finish("done"))
	s := prepare(t, agent.Config{Model: model}).load(events)
	equal(t, s.rest(agent.CauseInterrupted).Cost, 9.5)
	s.ask(core.StateRunning).rest(agent.CauseFinished)
	prompt, _, _ := strings.Cut(outline(model.Requests()[0]), ": The host stopped")
	equal(t, prompt, `user: Fix it.
user: Use tabs.
assistant: Looking. <str_replace_editor {"command":"view"}>
tool: text
assistant: No metadata. <execute_bash {"command":"ls"}>
tool: a
[Exit code 2]
user: The user ran the action run {"command":"pwd"}, with this result:
/w
[Exit code 0]
user: saved
assistant: Fixed.
user: Not yet.
assistant:  <teleport {}>
tool: Error (interrupted)`)
	lacks(t, model.Requests()[0].System, "Another prompt.")
}

func TestPublishedTrajectories(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(testenv.Data(t), "v0", "trajectories", "*.json"))
	if len(paths) == 0 {
		t.Fatal("there are no trajectories")
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		must(t, err)
		var events []core.Event
		must(t, json.Unmarshal(data, &events))
		ids := map[int64]core.Ref{}
		for i := range events {
			e := &events[i]
			if e.Cause.Valid {
				e.Cause = ids[e.Cause.ID]
			}
			ids[e.ID], e.ID = core.RefTo(int64(i)), int64(i)
		}
		providers(t, func(t *testing.T, name string) {
			model, server := serve(t, name, finish("done"))
			prepare(t, agent.Config{Model: model}).load(events).say("go on").rest(agent.CauseFinished)
			lacks(t, accepted(t, server), "No result")
		})
		prepare(t, agent.Config{Model: llmtest.New(finish("done"))}).load(events).say("go on").rest(agent.CauseFinished)
	}
}

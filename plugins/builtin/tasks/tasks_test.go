package tasks_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/builtin/tasks"
	"github.com/ohfw/ohfw/plugins/sdk/sdktest"
)

func ExamplePlugin() {
	handler := tasks.Plugin().Handlers[0]
	fmt.Println(handler.Kind, handler.Tools[0].Name)
	// Output: task_tracking task_tracker
}

// do handles an action and logs it with its answer, as a host does.
func do(t *testing.T, h *sdktest.Host, agent string, args core.Object) (string, error) {
	action := core.Event{Source: core.SourceAgent, Action: core.KindTaskTracking, Args: args, Agent: agent}
	h.Events = append(h.Events, action)
	result, err := h.HandleCall(t.Context(), core.Call{Kind: action.Action, Args: args, Agent: agent})
	answer := core.NewObservation(core.KindTaskTracking, result.Content, result.Extras)
	if err != nil {
		answer = core.Failure(err)
	}
	answer.Agent = agent
	h.Events = append(h.Events, answer)
	return result.Content, err
}

func expect(t *testing.T, h *sdktest.Host, agent string, args core.Object, want string) {
	t.Helper()
	if got, err := do(t, h, agent, args); err != nil || got != want {
		t.Fatalf("%s gave %q, %v; want %q", args, got, err, want)
	}
}

const (
	first     = `{"command":"plan","task_list":[{"id":1,"title":"Read","status":"done"},{"title":"Fix","status":"In Progress","notes":"a\nb"}]}`
	firstText = "1 of 2 tasks done.\n1. [done] Read (id: 1)\n2. [in_progress] Fix\n   a\n   b"
	empty     = "The task list is empty."
)

func TestListComesFromTheLog(t *testing.T) {
	h := sdktest.New(t, tasks.Plugin())
	expect(t, h, "", `{}`, empty)
	expect(t, h, "", first, firstText)
	fork := len(h.Events)
	expect(t, h, "", `{"command":"view","task_list":[]}`, firstText)
	expect(t, h, "helper", `{"command":"view"}`, empty)
	for i := range 200 { // more than one page of events
		expect(t, h, "", core.Object(fmt.Sprintf(`{"task_list":[{"title":"T%d"}]}`, i)), fmt.Sprintf("0 of 1 tasks done.\n1. [todo] T%d", i))
	}

	resumed := sdktest.New(t, tasks.Plugin())
	resumed.Events = h.Events
	expect(t, resumed, "", `{}`, "0 of 1 tasks done.\n1. [todo] T199")
	expect(t, resumed, "", `{"command":"plan","task_list":[]}`, empty)
	expect(t, resumed, "", `{}`, empty)

	forked := sdktest.New(t, tasks.Plugin())
	forked.Events = h.Events[:fork:fork]
	expect(t, forked, "", `{}`, firstText)
}

func TestImportedLog(t *testing.T) {
	h := sdktest.New(t, tasks.Plugin())
	h.Events = []core.Event{
		core.NewObservation(core.KindTaskTracking, "", core.Object(`{"command":"plan","task_list":[{"id":"a","title":"Old","status":"todo","notes":null,"priority":2}]}`)),
		core.NewObservation(core.KindTaskTracking, "", core.Object(`{"command":"view","task_list":[]}`)), // as OpenHands records a view
	}
	expect(t, h, "", `{}`, "0 of 1 tasks done.\n1. [todo] Old (id: a)")
}

func TestRefusedPlanKeepsTheList(t *testing.T) {
	h := sdktest.New(t, tasks.Plugin())
	expect(t, h, "", first, firstText)
	for args, want := range map[string]error{
		`{"command":"plan"}`:                                             core.ErrInvalidArguments,
		`{"command":"add"}`:                                              core.ErrInvalidArguments,
		`{"task_list":[{"status":"done"}]}`:                              core.ErrInvalidArguments,
		`{"task_list":[{"title":"x","status":"soon"}]}`:                  core.ErrInvalidArguments,
		`{"task_list":[{"title":"` + strings.Repeat("x", 40000) + `"}]}`: core.ErrTooLarge,
	} {
		if _, err := do(t, h, "", core.Object(args)); !errors.Is(err, want) {
			t.Errorf("%.60s: got %v, want %v", args, err, want)
		}
		expect(t, h, "", `{}`, firstText)
	}
}

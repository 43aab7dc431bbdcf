// Package tasks is the built-in plugin that keeps an agent's task list.
//
// The list is the one in the agent's last plan observation, so it is the same
// after a resume, a fork or an import. Each sub-agent has a list of its own.
package tasks

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/builtin/internal/kit"
	"github.com/ohfw/ohfw/plugins/sdk"
)

const description = "Keep a task list for work of several steps. \"plan\" replaces the whole list, so send every task each time; " +
	"\"view\" shows it. Mark a task in_progress when you start it, and done once you have checked it."

// The action takes any objects as tasks, as OpenHands' does. The tool tells a model what they should be.
const (
	actionSchema = `{"type":"object","additionalProperties":false,"properties":{` +
		`"command":{"type":"string","enum":["view","plan"]},"task_list":{"type":"array","items":{"type":"object"}}}}`
	toolSchema = `{"type":"object","properties":{"command":{"type":"string","enum":["view","plan"]},` +
		`"task_list":{"type":"array","description":"the whole list, for plan","items":{"type":"object","required":["title","status"],"properties":{` +
		`"id":{"type":"string"},"title":{"type":"string"},"status":{"type":"string","enum":["todo","in_progress","done"],"default":"todo"},"notes":{"type":"string"}}}}}}`
)

// maxText bounds a list, so that a model can be shown all of it.
const maxText = 30_000

// Plugin returns the plugin "tasks", which handles the kind task_tracking. It
// needs the permission to read the session's events.
func Plugin() sdk.Plugin {
	sessions := &kit.Sessions[*history]{New: func(*sdk.Call) *history { return &history{lists: map[string][]core.Task{}} }}
	handler := sdk.Handle(core.KindTaskTracking, description, func(_ context.Context, call *sdk.Call, r request) (sdk.Result, error) {
		if r.plans() {
			return plan(r)
		}
		list, err := sessions.Get(call).list(call)
		if err != nil {
			return sdk.Result{}, fmt.Errorf("reading the task list from the log: %w", err)
		}
		return result(core.TasksView, list), nil
	})
	handler.Schema = actionSchema
	handler.Tools = []core.Tool{{Name: "task_tracker", Description: description, Schema: toolSchema}}
	return sdk.Plugin{Name: "tasks", Handlers: []sdk.Handler{handler}, EndSession: sessions.EndSession}
}

// request is [core.TaskArgs] as models and other programs write it.
type request struct {
	Command string        `json:"command"`
	List    []core.Object `json:"task_list"`
}

func (r request) plans() bool {
	return r.Command == core.TasksPlan || r.Command == "" && len(r.List) > 0
}

func (r request) tasks() []core.Task {
	list := make([]core.Task, len(r.List))
	for i, o := range r.List {
		status := strings.NewReplacer(" ", "_", "-", "_").Replace(strings.ToLower(text(o, "status")))
		list[i] = core.Task{ID: text(o, "id"), Title: text(o, "title"), Status: cmp.Or(status, core.TaskTodo), Notes: text(o, "notes")}
	}
	return list
}

// text returns a field as text, whatever its type: ids often come as numbers.
func text(o core.Object, name string) string {
	if value := o.Get(name); value != "null" && !strings.HasPrefix(value, `"`) {
		return value
	}
	return strings.TrimSpace(o.String(name))
}

func plan(r request) (sdk.Result, error) {
	if r.List == nil {
		return sdk.Result{}, core.Errorf(core.ErrInvalidArguments, `"plan" needs the whole "task_list"; send [] to clear it. The list is unchanged.`)
	}
	list := r.tasks()
	for i, task := range list {
		if task.Title == "" {
			return sdk.Result{}, core.Errorf(core.ErrInvalidArguments, `Task %d has no "title". The list is unchanged.`, i+1)
		}
		if task.Status != core.TaskTodo && task.Status != core.TaskInProgress && task.Status != core.TaskDone {
			return sdk.Result{}, core.Errorf(core.ErrInvalidArguments, "Task %d has the status %.40q; use todo, in_progress or done. The list is unchanged.", i+1, task.Status)
		}
	}
	planned := result(core.TasksPlan, list)
	if len(planned.Content) > maxText {
		return sdk.Result{}, core.Errorf(core.ErrTooLarge, "The task list is %d bytes, over the limit of %d; shorten it. The list is unchanged.", len(planned.Content), maxText)
	}
	return planned, nil
}

func result(command string, list []core.Task) sdk.Result {
	extras := core.ObjectOf(core.TaskArgs{Command: command, List: append([]core.Task{}, list...)})
	if len(list) == 0 {
		return sdk.Result{Content: "The task list is empty.", Extras: extras}
	}
	var lines strings.Builder
	done := 0
	for i, task := range list {
		if task.Status == core.TaskDone {
			done++
		}
		fmt.Fprintf(&lines, "\n%d. [%s] %s", i+1, task.Status, task.Title)
		if task.ID != "" {
			fmt.Fprintf(&lines, " (id: %s)", task.ID)
		}
		if task.Notes != "" {
			lines.WriteString("\n   " + strings.ReplaceAll(task.Notes, "\n", "\n   "))
		}
	}
	return sdk.Result{Content: fmt.Sprintf("%d of %d tasks done.%s", done, len(list), &lines), Extras: extras}
}

// history is what a session's log has said so far, so that each event is read once.
type history struct {
	mu    sync.Mutex
	next  int64
	lists map[string][]core.Task // by agent
}

func (h *history) list(call *sdk.Call) ([]core.Task, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for {
		events, err := call.Events(h.next, 256, core.KindTaskTracking)
		if err != nil || len(events) == 0 {
			return h.lists[call.Agent], err
		}
		for _, e := range events {
			var r request
			if e.Observation != "" && e.Plugin == "" && e.Extras.Decode(&r) == nil && r.Command == core.TasksPlan {
				h.lists[e.Agent] = r.tasks()
			}
			h.next = e.ID + 1
		}
	}
}

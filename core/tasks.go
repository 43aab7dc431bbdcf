package core

// The commands of task_tracking.
const (
	TasksView = "view"
	TasksPlan = "plan" // replaces the whole list
)

// The states of a [Task].
const (
	TaskTodo       = "todo"
	TaskInProgress = "in_progress"
	TaskDone       = "done"
)

// Task is one entry of an agent's task list.
type Task struct {
	ID     string `json:"id,omitempty"`
	Title  string `json:"title"`
	Status string `json:"status,omitempty"`
	Notes  string `json:"notes,omitempty"`
}

// TaskArgs are the arguments of task_tracking. They are also the extras of its
// observation, where List is the list as it then stands.
type TaskArgs struct {
	Command string `json:"command,omitempty"`
	List    []Task `json:"task_list,omitzero"`
	Thought string `json:"thought,omitempty"`
}

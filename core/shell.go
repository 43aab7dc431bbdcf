package core

import (
	"fmt"
	"strconv"
	"strings"
)

// RunArgs are the arguments of run.
type RunArgs struct {
	// Command is bash source, or with IsInput a line or a key such as "C-c".
	// Empty waits for more output of the running command.
	Command  string  `json:"command"`
	IsInput  Flag    `json:"is_input,omitempty"`
	Timeout  float64 `json:"timeout,omitempty"`   // seconds to wait; the command is left running
	Blocking bool    `json:"blocking,omitempty"`  // keep waiting while the command is silent
	IsStatic bool    `json:"is_static,omitempty"` // run in a fresh shell that ends with the action
	Cwd      string  `json:"cwd,omitempty"`       // the folder in which the command starts
	Reset    bool    `json:"reset,omitempty"`     // first replace the shell, ending all that runs in it
	Hidden   bool    `json:"hidden,omitempty"`
	Thought  string  `json:"thought,omitempty"`
}

// Flag is a bool that also decodes from the strings "true" and "false".
type Flag bool

// UnmarshalJSON accepts either spelling in any letter case, and null as false.
func (f *Flag) UnmarshalJSON(data []byte) error {
	switch strings.ToLower(string(data)) {
	case `true`, `"true"`:
		*f = true
	case `false`, `"false"`, `null`:
		*f = false
	default:
		return fmt.Errorf("expected true or false, found %.40s", data)
	}
	return nil
}

// RunExtras are the extras of a run observation, whose content is the output alone.
type RunExtras struct {
	Command   string      `json:"command"`
	Hidden    bool        `json:"hidden,omitempty"`
	Metadata  RunMetadata `json:"metadata"`
	Restarted bool        `json:"restarted,omitempty"` // earlier commands had the shell of an earlier run
}

// StillRunning is the exit code of a command that has not ended.
const StillRunning = -1

// LeftRunning reports whether e is the observation of a command that had not ended.
func (e Event) LeftRunning() bool {
	return e.Observation == KindRun && e.Extras.Object("metadata").Get("exit_code") == strconv.Itoa(StillRunning)
}

// RunMetadata says how a command ended.
type RunMetadata struct {
	ExitCode   int    `json:"exit_code"`
	WorkingDir string `json:"working_dir,omitempty"`
	// Prefix and Suffix are remarks to show before and after the output, to
	// models and people alike: a timeout, a restarted shell, a changed git hook.
	Prefix string `json:"prefix,omitempty"`
	Suffix string `json:"suffix,omitempty"`
}

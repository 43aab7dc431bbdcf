// Package helper does a job in a child process, by running the current program again.
// So a program that embeds ohfw needs no installed binary, and is itself never confined.
package helper

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
)

// Job names one kind of work. The name shows in the process list.
type Job string

func (j Job) title() string { return "ohfw-" + string(j) }

// Command returns the command that does the job with these arguments.
// It gets none of the host's environment.
func (j Job) Command(ctx context.Context, args ...string) *exec.Cmd {
	path, err := self()
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Args[0] = j.title()
	cmd.Env = []string{}
	if err != nil {
		cmd.Err = fmt.Errorf("finding this program's own file: %w", err)
	}
	return cmd
}

func self() (string, error) {
	if runtime.GOOS == "linux" {
		return "/proc/self/exe", nil // This holds even after an upgrade has replaced the file.
	}
	return os.Executable()
}

// Serve must be called from an init function. If this process was started by
// [Job.Command], Serve runs the job and exits, so the program's main never runs.
// An error goes to standard error, with exit code 1. In any other process, it returns at once.
func (j Job) Serve(run func(args []string) error) {
	if len(os.Args) == 0 || os.Args[0] != j.title() {
		return
	}
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

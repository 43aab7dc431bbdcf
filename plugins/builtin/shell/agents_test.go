//go:build unix

package shell_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/builtin/shell"
)

func TestEachAgentHasItsOwnShell(t *testing.T) {
	t.Parallel()
	f := newShell(t, shell.Config{})
	as := func(agent string, args core.RunArgs) (core.Result, error) {
		return f.HandleCall(t.Context(), core.Call{Kind: core.KindRun, Agent: agent, Args: core.ObjectOf(args)})
	}
	f.run("mkdir sub; cd sub; x=main")
	if got, err := as("first", core.RunArgs{Command: "echo ${x-fresh} ${PWD##*/}; cd .."}); err != nil || got.Content != "fresh sub\n" {
		t.Errorf("the first command: %+v, %v", got, err)
	}
	_, _ = as("first", core.RunArgs{Command: "sleep 600", Timeout: 0.05})
	if _, err := as("first", core.RunArgs{Command: "true"}); err == nil || !strings.Contains(err.Error(), `"sleep 600"`) {
		t.Errorf("the refusal: %v", err)
	}
	for i := range 4 {
		if _, err := as(fmt.Sprint("other", i), core.RunArgs{Command: "true"}); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := as("first", core.RunArgs{Command: "true"}); err != nil || !strings.Contains(string(got.Extras), "make room") {
		t.Errorf("after too many others: %+v, %v", got, err)
	}
	f.want("echo $x ${PWD##*/}", "main sub\n", 0)
}

func TestCwdIsForOneCommand(t *testing.T) {
	t.Parallel()
	f := newShell(t, shell.Config{})
	home := f.run("mkdir sub").WorkingDir
	for command, code := range map[string]int{"false": 1, "cd /": 0, "exit 3": 3} {
		got := f.do(core.RunArgs{Command: "echo ${PWD##*/}; " + command, Cwd: "sub"})
		if !strings.HasPrefix(got.out, "sub\n") || got.ExitCode != code {
			t.Errorf("%s: %+v", command, got)
		}
		f.want("pwd", home+"\n", 0)
	}
	if f.box.Confines() {
		got := f.do(core.RunArgs{Command: "echo ran", Cwd: "/var"})
		if got.ExitCode != 1 || !strings.Contains(got.out, "cannot be read") || strings.HasSuffix(got.out, "ran\n") || got.WorkingDir != home {
			t.Errorf("a folder outside the sandbox: %+v", got)
		}
	}
}

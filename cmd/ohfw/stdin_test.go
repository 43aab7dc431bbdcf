package main

import (
	"bufio"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

// shell runs commands in which ohfw has the scripted model, and checks that their output matches each pattern.
func (a *agentRun) shell(commands string, patterns ...string) {
	a.t.Helper()
	runShell(a.t, a.home, a.dir, "export "+strings.Join(a.env, " ")+"\n"+commands, patterns...)
}

// lastSaid returns the last message of the model's latest request, without the context that memory adds.
func (a *agentRun) lastSaid() string {
	a.t.Helper()
	requests := a.server.Requests()
	if len(requests) == 0 {
		a.t.Fatal("the model was not called")
	}
	messages := requests[len(requests)-1].Messages
	said, _, _ := strings.Cut(messages[len(messages)-1].Text, "\n\n<workspace>")
	return said
}

func always(text string) llmtest.Turn { return llmtest.Turn{Text: text, Repeat: true} }

func TestAPipedDiffReachesTheModelWithTheTask(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "git")
	a := newAgentRun(t, always("Reviewed."))
	a.shell(`git init -q; echo old > file; git add file; seq 50000 > file; git diff | ohfw run "review"`, "Reviewed")
	got := a.lastSaid()
	if !strings.HasPrefix(got, "review\n\n<stdin>\ndiff --git a/file") || !strings.Contains(got, "\n+25000\n") || !strings.HasSuffix(got, "+50000\n</stdin>") {
		t.Errorf("the model got %d bytes: %.200s", len(got), got)
	}
}

func TestWhatStdinAddsToATask(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "windows" {
		t.Skip("it needs /dev/stdin")
	}
	a := newAgentRun(t, always("Done."))
	a.write("settings.toml", "[core]\nmax_iterations = 5\n")
	const both = "task\n\n<stdin>\ntext\n</stdin>"
	for commands, want := range map[string]string{
		`echo text > file; ohfw run task < file`:                     both,
		`echo text | ohfw run task -`:                                both,
		`printf '\xff\xfet\0e\0x\0t\0' | ohfw run task`:              both,
		`printf text | ohfw run -`:                                   "text",
		`printf text | ohfw run`:                                     "text",
		`ohfw run --session s a; printf text | ohfw run --session s`: "text",
		`echo | ohfw run task`:                                       "task",
		`ohfw run task 0> /dev/null`:                                 "task",
		`ohfw run --config /dev/stdin task < settings.toml`:          "task",
	} {
		a.shell(commands, "Done")
		if got := a.lastSaid(); got != want {
			t.Errorf("%s: the model got %q", commands, got)
		}
	}
	a.shell(`yes | ohfw run task || echo "exit $?"`, `over the limit of 16 MiB.*\nexit 2`)
	a.shell(`echo | ohfw run - || echo "exit $?"`, `the task is empty\nexit 2`)
}

// piped is a run whose stdin is open, and whose stderr the test reads as it comes.
type piped struct {
	t      *testing.T
	stdin  io.WriteCloser
	stderr *bufio.Scanner
	wait   func() int
}

func (a *agentRun) startPiped(args ...string) *piped {
	a.t.Helper()
	cmd := a.command(args...)
	stdin, _ := cmd.StdinPipe()
	stderr, _ := cmd.StderrPipe()
	if err := cmd.Start(); err != nil {
		a.t.Fatal(err)
	}
	return &piped{a.t, stdin, bufio.NewScanner(stderr), func() int {
		_, _ = io.Copy(io.Discard, stderr)
		_ = cmd.Wait()
		return cmd.ProcessState.ExitCode()
	}}
}

func (p *piped) hear(text string) {
	p.t.Helper()
	for p.stderr.Scan() {
		if strings.Contains(p.stderr.Text(), text) {
			return
		}
	}
	p.t.Fatalf("stderr ended without %q", text)
}

func (p *piped) write(text string) {
	p.t.Helper()
	if _, err := io.WriteString(p.stdin, text); err != nil {
		p.t.Fatal(err)
	}
}

func TestASilentStdinDoesNotHangTheRun(t *testing.T) {
	t.Parallel()
	a := newAgentRun(t, always("Done."))
	p := a.startPiped("task")
	p.hear("the run ended before stdin was sent")
	if code := p.wait(); code != 0 || a.lastSaid() != "task" {
		t.Errorf("exit code %d, and the model got %q", code, a.lastSaid())
	}
}

func TestARunWaitsForStdinThatHasBegunOrIsPromised(t *testing.T) {
	t.Parallel()
	for first, args := range map[string][]string{"early ": {"task"}, "": {"task", "-"}} {
		a := newAgentRun(t, always("Done."))
		p := a.startPiped(args...)
		p.write(first)
		p.hear("waiting for the end of stdin")
		p.write("late")
		_ = p.stdin.Close()
		if code := p.wait(); code != 0 || a.lastSaid() != "task\n\n<stdin>\n"+first+"late\n</stdin>" {
			t.Errorf("%v: exit code %d, and the model got %q", args, code, a.lastSaid())
		}
	}
}

func TestStdinThatBeginsLateIsSentUnlessTheAgentIsAtALimit(t *testing.T) {
	t.Parallel()
	for limit, want := range map[string]int{"9": 0, "1": exitLimit} {
		release := make(chan struct{})
		a := newAgentRun(t, llmtest.Turn{Func: func(*llm.Request) llmtest.Turn {
			<-release
			return llmtest.Call("think", `{"thought":"Where is the text?"}`)
		}}, always("Done."))
		a.env = append(a.env, "OHFW_CORE_MAX_ITERATIONS="+limit)
		p := a.startPiped("task")
		p.hear("the agent starts without it")
		p.write(strings.Repeat("x", 1<<20)) // That is more than a pipe holds, so the run has seen it begin.
		close(release)
		p.hear("waiting for the end of stdin")
		p.write("late")
		_ = p.stdin.Close()
		if want == exitLimit {
			p.hear("the run ended before stdin was sent")
		}
		code := p.wait()
		if sent := strings.HasSuffix(a.lastSaid(), "xlate\n</stdin>"); code != want || sent != (want == 0) {
			t.Errorf("with a limit of %s: exit code %d, and sent is %v", limit, code, sent)
		}
	}
}

//go:build unix

package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/charmbracelet/x/ansi"
	"github.com/creack/pty"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

// onTerminal runs ohfw on a pseudo-terminal. steps alternate text to wait for and keys to type.
func (a *agentRun) onTerminal(code int, args []string, steps ...string) (screen string) {
	a.t.Helper()
	cmd := a.command(args...)
	cmd.Env = append(cmd.Env, "TERM=xterm", "NO_COLOR=")
	tty, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 40, Cols: 120})
	if err != nil {
		a.t.Fatal(err)
	}
	defer tty.Close()
	defer time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
	buf, from := make([]byte, 4096), 0
	for err == nil {
		var n int
		n, err = tty.Read(buf)
		if screen += string(buf[:max(n, 0)]); len(steps) > 0 && strings.Contains(ansi.Strip(screen[from:]), steps[0]) {
			if a.onStep != nil {
				a.onStep()
			}
			_, _ = tty.WriteString(steps[1])
			steps, from = steps[2:], len(screen)
		}
	}
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != code || len(steps) > 0 {
		a.t.Fatalf("exit code %d, want %d; still waiting for %q:\n%s", cmd.ProcessState.ExitCode(), code, steps, ansi.Strip(screen))
	}
	return screen
}

func TestAConversationWithApprovals(t *testing.T) {
	t.Parallel()
	a := newAgentRun(t,
		llmtest.Call("execute_bash", `{"command":"touch refused"}`),
		after("use the editor", llmtest.Call("str_replace_editor", `{"command":"create","path":"made","file_text":"new line\n"}`)),
		llmtest.Call("finish", `{"message":"It is \u001b[2J done."}`),
	)
	a.env = append(a.env, "OHFW_SECURITY_CONFIRMATION_MODE=true")
	screen := a.onTerminal(exitApproval, nil,
		"Type a message", "make a file\r",
		"command: touch refused", "use the editor\r",
		"file_text: new line", "\x04",
	)
	screen += a.onTerminal(0, []string{"--approve"})
	_, refused := os.Stat(filepath.Join(a.dir, "refused"))
	if _, made := os.Stat(filepath.Join(a.dir, "made")); refused == nil || made != nil {
		t.Error(refused, made)
	}
	for _, want := range []string{"\x1b[32m  +new line", `It is \x1b[2J done.`, "tokens in"} {
		if !strings.Contains(screen, want) {
			t.Errorf("the screen lacks %q:\n%q", want, screen)
		}
	}
}

func TestCtrlCCancelsTheActionAndTheSessionResumes(t *testing.T) {
	t.Parallel()
	a := newAgentRun(t,
		llmtest.Call("execute_bash", `{"command":"echo $((6*7))-running; sleep 600"}`),
		after("cancelled", llmtest.Say("Picked up again.")),
	)
	a.onTerminal(exitInterrupted, []string{"wait"}, "42-running", "\x03")
	a.want(0, "Picked up again.")
}

func TestOnlyAnAnswerDecidesAnApproval(t *testing.T) {
	t.Parallel()
	steps := make(chan struct{}, 16)
	a := newAgentRun(t, llmtest.Turn{Func: func(*llm.Request) llmtest.Turn {
		for range 2 { // until the next message has been begun
			select {
			case <-steps:
			case <-t.Context().Done():
			}
		}
		return llmtest.Call("execute_bash", `{"command":"touch first"}`).And("execute_bash", `{"command":"touch second"}`)
	}})
	a.env, a.onStep = append(a.env, "OHFW_SECURITY_CONFIRMATION_MODE=true"), func() { steps <- struct{}{} }
	a.onTerminal(exitInterrupted, nil,
		"Type a message", "make files\r§ half ",
		"§", "",
		"sends this message", "typed\r/help\r",
		"/resume  go on", "/pause\r/resume\ry\r",
		"command: touch second", "\x03",
		"The agent is stopped", "\x03",
	)
	_, first := os.Stat(filepath.Join(a.dir, "first"))
	_, second := os.Stat(filepath.Join(a.dir, "second"))
	if log, _ := readLog(t, a.home, "s"); first != nil || second == nil || strings.Contains(log, "user_rejected") || !strings.Contains(log, `"content":"§ half typed"`) {
		t.Errorf("%v, %v:\n%s", first, second, log)
	}
}

func TestPastedTextIsSentAsItIs(t *testing.T) {
	t.Parallel()
	a := newAgentRun(t, llmtest.Say("Send it."), llmtest.Call("finish", `{"message":"Read it."}`))
	const recipe = "all:\n\tcc a.c\n"
	long := strings.Repeat("x\n", 10_050)
	paste := func(text string) string { return "\x1b[200~" + strings.ReplaceAll(text, "\n", "\r") + "\x1b[201~" }
	a.onTerminal(0, []string{"hello"}, "Send it.", "see "+paste(recipe)+paste("a\nb")+paste(long)+"end\r")
	_, events := readLog(t, a.home, "s")
	sent := events[slices.IndexFunc(events, func(e core.Event) bool { return strings.HasPrefix(e.Args.String("content"), "see ") })]
	if got, want := sent.Args.String("content"), "see "+recipe+"a\nb"+long+"end"; got != want {
		t.Errorf("got %d bytes, want %d: %.60q", len(got), len(want), got)
	}
}

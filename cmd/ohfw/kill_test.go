//go:build unix

package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ohfw/ohfw/core"
)

// readLog returns a session's events, and checks that each action has exactly one answer.
func readLog(t *testing.T, home, session string) (text string, events []core.Event) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(home, "events", session, "events.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	open := map[int64]bool{}
	for line := range strings.Lines(string(data)) {
		e, err := core.ParseEvent(line)
		if err != nil || e.ID != int64(len(events)) {
			t.Fatalf("line %d: %s: %v", len(events)+1, line, err)
		}
		if events = append(events, e); e.NeedsAnswer() {
			open[e.ID] = true
		} else if e.Action == "" && e.Cause.Valid {
			if !open[e.Cause.ID] {
				t.Errorf("event %d answers what is not open", e.ID)
			}
			delete(open, e.Cause.ID)
		}
	}
	if len(open) > 0 {
		t.Errorf("unanswered: %v", open)
	}
	return string(data), events
}

func TestKillAtAnyPointLosesNothingAndRepeatsNothing(t *testing.T) {
	home, dir, r := newHome(t), t.TempDir(), rand.New(rand.NewPCG(1, 1))
	var printed []string
	for round := range 20 {
		var script bytes.Buffer
		for i := range 200 {
			fmt.Fprintf(&script, `{"action":"run","args":{"command":"echo %d-%d >>effects"}}`+"\n", round, i)
		}
		cmd := command(t, home, dir, "run", "--session", "s", "--json", "--script", "-")
		cmd.Stdin = &script
		stdout, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		out := bufio.NewReader(stdout)
		for range r.IntN(8) {
			line, _ := out.ReadString('\n')
			printed = append(printed, line)
		}
		time.Sleep(time.Duration(r.IntN(8000)) * time.Microsecond)
		_ = cmd.Process.Kill()
		rest, _ := io.ReadAll(out)
		_ = cmd.Wait()
		printed = append(printed, strings.SplitAfter(string(rest), "\n")...)
	}

	var logs [2]string
	var events []core.Event
	for i := range logs {
		if out, err := command(t, home, dir, "run", "--session", "s", "--script", os.DevNull).CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		logs[i], events = readLog(t, home, "s")
	}
	if logs[0] != logs[1] || !strings.Contains(logs[0], `"interrupted"`) {
		t.Errorf("a second resume changed the log, or no kill met an open action:\n%s", logs[1])
	}
	for _, line := range printed {
		if !strings.Contains(logs[0], line) {
			t.Errorf("printed, but not in the log: %s", line)
		}
	}
	data, _ := os.ReadFile(filepath.Join(dir, "effects"))
	ran := map[string]int{}
	for _, mark := range strings.Fields(string(data)) {
		command := "echo " + mark + " >>effects"
		if ran[command]++; ran[command] > 1 || !strings.Contains(logs[0], command) {
			t.Errorf("%s ran twice, or ran without being logged", mark)
		}
	}
	for _, e := range events {
		if e.Observation == core.KindRun && ran[e.Extras.String("command")] != 1 {
			t.Errorf("event %d reports a command that did not run", e.ID)
		}
	}
}

func TestOneWriterAFollowerAndAnInterrupt(t *testing.T) {
	home, dir := newHome(t), t.TempDir()
	start := func(stdin string, args ...string) (wait func() int, lines *bufio.Scanner, pid int) {
		cmd := command(t, home, dir, args...)
		cmd.Stdin = strings.NewReader(stdin)
		stdout, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		return func() int { _ = cmd.Wait(); return cmd.ProcessState.ExitCode() }, bufio.NewScanner(stdout), cmd.Process.Pid
	}
	waitWriter, written, writer := start(`{"action":"run","args":{"command":"sleep 600"}}`, "run", "--session", "s", "--json", "--script", "-")
	written.Scan()
	waitFollower, followed, follower := start("", "events", "s", "--json", "--follow")
	followed.Scan()

	out, err := command(t, home, dir, "run", "--session", "s", "--script", os.DevNull).CombinedOutput()
	if err == nil || !strings.Contains(string(out), fmt.Sprint("process ", writer)) {
		t.Errorf("a second writer: %v: %s", err, out)
	}

	_ = syscall.Kill(writer, syscall.SIGINT)
	if !written.Scan() || !followed.Scan() || written.Text() != followed.Text() || !strings.Contains(followed.Text(), `"cancelled"`) {
		t.Errorf("the writer printed %s, and the follower %s", written.Text(), followed.Text())
	}
	_ = syscall.Kill(follower, syscall.SIGINT)
	if a, b := waitWriter(), waitFollower(); a != exitInterrupted || b != exitInterrupted {
		t.Errorf("exit codes %d and %d", a, b)
	}
	readLog(t, home, "s")
}

func TestAReaderThatLeavesInterruptsTheRun(t *testing.T) {
	t.Parallel()
	home := newHome(t)
	cmd := command(t, home, t.TempDir(), "run", "--session", "s", "--json", "--script", "-")
	stdin, _ := cmd.StdinPipe()
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
	fmt.Fprintln(stdin, `{"action":"run","args":{"command":"yes | true; echo ${PIPESTATUS[0]}"}}`)
	lines := bufio.NewScanner(stdout)
	lines.Scan() // the action
	if !lines.Scan() || !strings.Contains(lines.Text(), `"content":"141\n"`) {
		t.Errorf("SIGPIPE did not end a command: %s", lines.Text())
	}
	_ = stdout.Close()
	fmt.Fprintln(stdin, `{"action":"run","args":{"command":"sleep 600"},"timeout":600}`)
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != exitInterrupted {
		t.Errorf("it ended with %v", cmd.ProcessState)
	}
	if log, _ := readLog(t, home, "s"); !strings.Contains(log, `"cancelled"`) {
		t.Errorf("the log is:\n%s", log)
	}
}

//go:build unix

package plugins_test

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/plugins/process"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

func (s *session) pid() int { return hostPid(s.t, s.probe("pid")) }

func hostPid(t testing.TB, answer string) int {
	t.Helper()
	pid := testenv.HostPid(answer)
	if pid == 0 {
		t.Fatalf("there is no process %q", answer)
	}
	return pid
}

func awaitExit(t *testing.T, pid int) {
	t.Helper()
	eventually(t, "the process to end", func() bool { return testenv.Ended(pid) })
}

func freeze(t *testing.T, pid int) {
	t.Helper()
	check(t, syscall.Kill(pid, syscall.SIGSTOP))
	eventually(t, "the process to stop", func() bool {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		return err != nil || strings.Contains(string(stat), ") T ")
	})
}

func TestAFrozenProcessCostsOneError(t *testing.T) {
	t.Parallel()
	s := start(t, plugins.Process, "")
	pid := s.pid()
	freeze(t, pid)
	wantError(t, s.brief("wait"), core.ErrTimeout)
	next := s.pid()
	awaitExit(t, pid)

	// One that dies while idle costs none.
	check(t, syscall.Kill(next, syscall.SIGKILL))
	eventually(t, "the process to be reaped", func() bool { return syscall.Kill(next, 0) != nil })
	last := s.pid()

	freeze(t, last)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	wantError(t, s.Close(ctx), nil, "was killed")
	awaitExit(t, last)
}

func TestAHangSparesOtherSessionsCalls(t *testing.T) {
	t.Parallel()
	arrived, release := make(chan bool), make(chan bool)
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		arrived <- true
		<-release
	}))
	defer server.Close()
	s := start(t, plugins.Process, "[permissions]\nhttp = ['127.0.0.1']")
	pid, other, healthy := s.pid(), s.open("two", ""), make(chan error)
	go func() {
		_, err := other.try("http", server.URL)
		healthy <- err
	}()
	<-arrived
	wantError(t, s.brief("sleep"), core.ErrTimeout)
	if s.pid() == pid {
		t.Error("the hung process still gets calls")
	}
	close(release)
	check(t, <-healthy)
	awaitExit(t, pid)
}

func TestTheCrashLimit(t *testing.T) {
	t.Parallel()
	s := start(t, plugins.Process, "")
	for range process.CrashLimit {
		s.fails(core.ErrPluginCrashed, "exit status 3", "exit")
	}
	s.fails(core.ErrPluginCrashed, "8 times in a row", "instance")
}

func TestHooksOfAProcess(t *testing.T) {
	t.Parallel()
	s := start(t, plugins.Process, "[permissions]\nenv = ['PROBE_LOUD']")
	instance := s.probe("instance")
	s.end()
	s.open("two", "").want("one", "ended")
	check(t, s.Close(t.Context()))
	s.awaitLog("closed " + instance)
}

func TestAProcessIsConfinedToItsGrantsInEachWorkspace(t *testing.T) {
	t.Parallel()
	if !sandbox.New(sandbox.Config{}).Available() {
		testenv.Missing(t, "Landlock is not available")
	}
	first := start(t, plugins.Process, "[permissions]\nread = ['docs', 'linked']\nwrite = ['out']")
	second := first.open("two", "")
	for _, s := range []*session{first, second} {
		for _, name := range []string{"docs/a", "private/canary", "out/.git/HEAD"} {
			write(t, filepath.Join(s.workspace, name), s.log.Session())
		}
		check(t, os.Symlink("private", filepath.Join(s.workspace, "linked")))
		s.want(s.log.Session(), "open", "docs/a")
		s.probe("create", "out/new", "x")
		s.fails(core.ErrHandlerFailed, "no such file", "open", "private/canary") // Its /tmp holds only what it was granted.
		s.fails(core.ErrHandlerFailed, "no such file", "open", "linked/canary")
		s.fails(core.ErrHandlerFailed, "read-only", "create", "docs/a", "x")
	}
	second.fails(core.ErrHandlerFailed, "no such file", "open", filepath.Join(first.workspace, "docs/a"))
	first.fails(core.ErrHandlerFailed, "read-only", "create", "out/.git/config", "[core]")
	write(t, filepath.Join(first.workspace, "out/.git/hooks/new"), "x")
	if got := first.probe("create", "out/new", "x"); !strings.Contains(got, "git's hooks or config changed") {
		t.Errorf("got %q", got)
	}
	pid := first.pid()
	first.end()
	awaitExit(t, pid)
	second.want("two", "open", "docs/a")

	info := second.info("probe")
	has := func(text string) func(string) bool {
		return func(line string) bool { return strings.Contains(line, text) }
	}
	if !slices.ContainsFunc(info.Enforced, has("128MiB")) || !slices.ContainsFunc(info.NotEnforced, has("share a process")) {
		t.Errorf("enforced: %q; not: %q", info.Enforced, info.NotEnforced)
	}
}

func TestNoProcessSurvivesTheHost(t *testing.T) {
	t.Parallel()
	host := exec.Command(os.Args[0])
	host.Env = append(os.Environ(), "TEST_HOST_PLUGIN="+probeDir(t, plugins.Process, ""))
	out, err := host.StdoutPipe()
	check(t, err)
	check(t, host.Start())
	line, _ := bufio.NewReader(out).ReadString('\n')
	defer func() { _, _ = host.Process.Kill(), host.Wait() }()
	pid := hostPid(t, line)
	freeze(t, pid) // so that it cannot notice by itself
	check(t, host.Process.Kill())
	awaitExit(t, pid)
}

func TestAProcessThatFailsToLaunch(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ program, want string }{
		"prints":    {"#!/bin/sh\necho no config for " + token + "; exit 7", "It printed:\nno config for <secret_hidden>"},
		"newer":     {"#!/bin/sh\necho '1|2|unix|inherited' >&3; sleep 60", "another version of the plugin API"},
		"junk":      {"\x7fELF junk\x00", "ohfw plugin build"},
		"talkative": {"#!/bin/sh\necho hello >&3; sleep 60", "no handshake"},
	} {
		dir := t.TempDir()
		write(t, filepath.Join(dir, "plugin.toml"), manifest(name, "1", plugins.Process, ""))
		write(t, filepath.Join(dir, "plugin"), test.program)
		wantFault(t, newHost(t).LoadDir(t.Context(), dir), strconv.Quote(name), test.want)
	}
}

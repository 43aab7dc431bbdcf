package sandbox

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
)

func TestOtherProcessesAreInvisible(t *testing.T) {
	t.Parallel()
	s, w := withNamespaces.box(t, Config{}), t.TempDir()
	users := exec.Command("sh", "-c", "sleep 600", "--token=canary")
	users.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must(t, users.Start())
	defer func() { _, _ = syscall.Kill(-users.Process.Pid, syscall.SIGKILL), users.Wait() }()
	background(t, s, Options{Session: "other", Workspace: w}, "echo; read canary")
	background(t, s, Options{Session: "s", Workspace: w}, "echo; read sibling")
	const look = `cat /proc/[0-9]*/cmdline 2>/dev/null || true`
	if seen := works(t, s, Options{Session: "s", Workspace: w}, look); strings.Contains(seen, "canary") || !strings.Contains(seen, "sibling") {
		t.Errorf("a command sees %q", seen)
	}
	if seen := works(t, s, Options{Session: "s", Bare: true}, look); strings.Contains(seen, "canary") || strings.Contains(seen, "sibling") {
		t.Errorf("a stranger's program sees %q", seen)
	}
	refused(t, s, Options{Session: "s", Workspace: w}, "cat /proc/1/environ", "ls /proc/1/root/", "echo 1 > /proc/sys/kernel/pid_max")
}

func TestAttributesOutsideCannotBeChanged(t *testing.T) {
	t.Parallel()
	inBothLayers(t, func(t *testing.T, l layer) {
		outside, w := put(t, t.TempDir(), map[string]string{"f": ""})+"/f", t.TempDir()
		before := stamp(outside)
		s := l.box(t, Config{Read: []string{outside}})
		all := []Options{{Bare: true}, {Bare: true, Read: []string{outside}}}
		if l == withNamespaces {
			all = append(all, Options{Workspace: w}, Options{Bare: true, Workspace: w, Write: []string{"."}})
			works(t, s, Options{Workspace: w}, "touch -d 2001-01-01 f; chmod 700 f; chown $(id -u) f")
			refused(t, s, Options{Workspace: w}, "chmod 666 /dev/null", "chmod 666 /dev/stdin")
		}
		for _, o := range all {
			refused(t, s, o, "chmod 777 "+outside, "chown $(id -u) "+outside, "touch -c -d 2001-01-01 "+outside)
			if play(t, s, o, "xattr "+outside) || stamp(outside) != before {
				t.Errorf("%+v changed the file", o)
			}
		}
	})
}

func TestTemporaryFoldersAndTerminalsArePrivate(t *testing.T) {
	t.Parallel()
	withNamespaces.box(t, Config{})
	s, w := newBox(t, Config{}), t.TempDir()
	users, err := os.CreateTemp("/tmp", "canary")
	must(t, err)
	defer os.Remove(users.Name())
	must(t, users.Close())
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	must(t, err)
	defer terminal.Close()

	one, two := Options{Session: "one", Workspace: w}, Options{Session: "two", Workspace: w}
	name := fmt.Sprint("private-", os.Getpid())
	each := "for dir in /tmp /var/tmp /dev/shm; do %s $dir/" + name + "; done"
	works(t, s, one, "test ! -e "+users.Name()+"; "+fmt.Sprintf(each, "touch"))
	works(t, s, one, fmt.Sprintf(each, "test -e"))
	works(t, s, two, fmt.Sprintf(each, "test ! -e"))
	asUser(t, w, fmt.Sprintf(each, "test ! -e"))
	if got := works(t, s, one, "ls /dev/pts; exec 3<>/dev/ptmx; ls /dev/pts"); got != "ptmx\n0\nptmx\n" {
		t.Errorf("the terminals are %q", got)
	}
	testenv.Need(t, "script")
	if got := works(t, s, one, "script -qec tty /dev/null"); !strings.Contains(got, "/dev/pts/0") {
		t.Errorf("a program on a terminal printed %q", got)
	}
}

func TestLimits(t *testing.T) {
	t.Parallel()
	s := withNamespaces.box(t, Config{MaxProcesses: 20, MaxMemory: 64 << 20, MaxPrograms: 2})
	o := Options{Session: "s", Workspace: t.TempDir()}
	if os.Getuid() != 0 || hasPrivatePidMax() {
		out, err := run(s, o, exec.Command("sh", "-c", "for i in $(seq 400); do sleep 600 & done"))
		if err == nil || !strings.Contains(s.Explain("s", out), "max_processes") {
			t.Errorf("400 processes: %v\n%s", err, out)
		}
	}
	out, err := run(s, o, exec.Command("dd", "if=/dev/zero", "of=/dev/null", "bs=100M", "count=1"))
	if err == nil || !strings.Contains(s.Explain("s", out), "max_memory") {
		t.Errorf("100 MiB: %v\n%s", err, out)
	}
	works(t, s, o, "dd if=/dev/zero of=/dev/null bs=10M count=1")
	refused(t, s, o, "ulimit -d unlimited")
	works(t, s, o, "test $(cat /proc/self/oom_score_adj) = 1000")

	background(t, s, o, "echo; read")
	background(t, s, o, "echo; read")
	if _, err := run(s, o, exec.Command("true")); !errors.Is(err, core.ErrTooLarge) || !strings.Contains(err.Error(), "max_programs") {
		t.Errorf("a third program: %v", err)
	}
	s.EndSession("s")
	works(t, s, o, "true")
}

// hostAForkLoop runs a fork loop with room for 120 tasks, and then needs threads and processes of its own.
func hostAForkLoop(noNamespaces bool) {
	room := uint64(usersTasks() + 120)
	_ = unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: room, Max: room})
	s := New(Config{NoNamespaces: noNamespaces})
	cmd := exec.Command("sh", "-c", `(while :; do sleep 600 & done) 2>&1; exec sleep 600`)
	out, stdout, _ := os.Pipe()
	cmd.Stdout = stdout
	_, err := s.Start(cmd, Options{Session: "s", Workspace: "."})
	_ = stdout.Close()
	said, _ := bufio.NewReader(out).ReadString('\n')
	var threads sync.WaitGroup
	for range 10 {
		threads.Go(func() { onSpareThread(func() { time.Sleep(10 * time.Millisecond) }) })
	}
	threads.Wait()
	other, err2 := run(s, Options{Session: "other", Workspace: "."}, exec.Command("echo", "alive"))
	err = errors.Join(err, err2, s.Close())
	_, _ = io.Copy(io.Discard, out) // This ends only when all of the loop's processes have.
	fmt.Print(s.Explain("s", said), other, err)
}

// asOrdinaryUser returns a command that runs the test binary, and not as root.
func asOrdinaryUser(t *testing.T, uid uint32, args ...string) *exec.Cmd {
	dir, err := os.MkdirTemp("", "user")
	must(t, err)
	t.Cleanup(func() { must(t, removeAll(dir)) })
	self, err := os.Executable()
	must(t, err)
	asUser(t, dir, "cp "+self+" test; mkdir home work; chmod -R a+rwx .")
	cmd := exec.Command(dir+"/test", args...)
	cmd.Dir, cmd.Env = dir+"/work", []string{"HOME=" + dir + "/home", "PATH=/usr/bin:/bin", "CI=" + os.Getenv("CI"), "GORACE=atexit_sleep_ms=0"}
	if os.Getuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	}
	return cmd
}

func TestAForkLoopCostsOnlyItsCommand(t *testing.T) {
	inBothLayers(t, func(t *testing.T, l layer) {
		l.box(t, Config{})
		host := asOrdinaryUser(t, 61001)
		host.Env = append(host.Env, "OHFW_TEST_ROLE=fork "+string(l))
		out, err := host.CombinedOutput()
		if err != nil || !strings.Contains(string(out), "max_processes") || !strings.HasSuffix(string(out), "alive\n<nil>") {
			t.Errorf("%v\n%.2000s", err, out)
		}
	})
}

// Root gets namespaces in another way than others do.
func TestAsAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	if os.Getuid() != 0 {
		return
	}
	const tests = "^Test(Files|OtherProcesses|Attributes|Temporary|Limits|NoCommandSteers|ConfigStays|AServer|TheMachinesServers|NothingSurvivesItsSession)"
	if out, err := asOrdinaryUser(t, 61002, "-test.run", tests).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

package sandbox

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"time"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// landlockABI returns the kernel's version of Landlock. The first does not count:
// it forbids moving files between folders, which git and compilers do.
func landlockABI() int {
	if abi, err := ll.LandlockGetABIVersion(); err == nil && abi >= 2 {
		return abi
	}
	return 0
}

// markProcess gives a process a random hard limit on file locks. Linux ignores
// that limit, but every descendant inherits it, even one that leaves the process
// group and clears its environment, and shows it in /proc/PID/limits.
func markProcess(pid int) (mark string, ok bool) {
	n := uint64(1)<<(strconv.IntSize-2) | rand.Uint64N(1<<(strconv.IntSize-2))
	if unix.Prlimit(pid, unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: n, Max: n}, nil) != nil {
		return "", false
	}
	_, err := os.Stat("/proc/self/limits")
	return strconv.FormatUint(n, 10), err == nil
}

// startConfined forks cmd from a thread that is confined and then thrown away.
// It returns once the thread is gone, because through it the child could reach
// the host's memory.
func startConfined(cmd *exec.Cmd, rules *policy) error {
	if rules == nil {
		return cmd.Start()
	}
	ruleset, err := rules.ruleset()
	if err != nil {
		return fmt.Errorf("building the sandbox: %w", err)
	}
	defer unix.Close(ruleset)
	thread := onSpareThread(func() {
		if err = confineThread(ruleset, rules); err == nil {
			err = cmd.Start()
		}
	})
	for unix.Tgkill(os.Getpid(), thread, 0) == nil {
		time.Sleep(50 * time.Microsecond)
	}
	return err
}

// onSpareThread runs f on a thread that then exits, and returns the thread's id.
func onSpareThread(f func()) int {
	done := make(chan int)
	go func() {
		runtime.LockOSThread()
		thread := unix.Gettid()
		if thread == os.Getpid() {
			// The main thread never exits. Hold it, so that another is chosen.
			thread = onSpareThread(f)
			runtime.UnlockOSThread()
		} else {
			f()
		}
		done <- thread
	}()
	return <-done
}

// keptCapabilities let root treat the workspace's files as root does.
const keptCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_NET_BIND_SERVICE

func confineThread(ruleset int, rules *policy) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var caps [2]unix.CapUserData
	if err := unix.Capget(&header, &caps[0]); err != nil {
		return fmt.Errorf("reading capabilities: %w", err)
	}
	kept := caps[0].Effective & keptCapabilities
	caps = [2]unix.CapUserData{{Effective: kept, Permitted: kept}}
	err := errors.Join(
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
		unix.Capset(&header, &caps[0]),
		ll.LandlockRestrictSelf(ruleset, 0),
		filterThread(rules),
	)
	if err != nil {
		return fmt.Errorf("entering the sandbox: %w", err)
	}
	return nil
}

func (p *policy) ruleset() (int, error) {
	config := landlock.V11.BestEffort()
	if p.network {
		config.HandledAccessNet = 0
	}
	const (
		fileRights = ll.AccessFSExecute | ll.AccessFSReadFile | ll.AccessFSWriteFile |
			ll.AccessFSTruncate | ll.AccessFSIoctlDev | ll.AccessFSResolveUnix
		devices = ll.AccessFSMakeChar | ll.AccessFSMakeBlock
	)
	rights := map[access]landlock.AccessFSSet{
		list:  ll.AccessFSReadDir,
		read:  ll.AccessFSReadDir | ll.AccessFSReadFile | ll.AccessFSExecute,
		write: config.HandledAccessFS &^ devices,
		share: ll.AccessFSReadFile | ll.AccessFSWriteFile | ll.AccessFSTruncate | ll.AccessFSMakeReg | ll.AccessFSRemoveFile,
	}
	var rules []landlock.Rule
	for _, g := range p.grants {
		info, err := os.Stat(g.path)
		if err != nil {
			continue
		}
		allowed := rights[g.access]
		if !info.IsDir() {
			allowed &= fileRights
		}
		rules = append(rules, landlock.PathAccess(allowed, g.path).IgnoreIfMissing())
	}
	fd, _, err := config.NewRulesetFD(rules...)
	if err == nil && fd < 0 {
		err = errors.New("the kernel's Landlock is too old")
	}
	return fd, err
}

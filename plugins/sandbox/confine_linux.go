package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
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

// forkConfined forks cmd from a thread that is confined and then thrown away.
// It returns once the thread is gone, because through it the child could reach
// the memory of the process that forked it.
func forkConfined(cmd *exec.Cmd, rules *confinement) (err error) {
	if rules == nil {
		return cmd.Start()
	}
	terminals := -1
	if rules.InCell {
		if terminals, err = newTerminals(); err != nil {
			return fmt.Errorf("making the sandbox's terminals: %w", err)
		}
		defer unix.Close(terminals)
		rules.Grants = append(rules.Grants, grant{fmt.Sprint("/proc/self/fd/", terminals), write})
	}
	ruleset, err := rules.ruleset()
	if err != nil {
		return fmt.Errorf("building the sandbox: %w", err)
	}
	defer unix.Close(ruleset)
	thread := onSpareThread(func() {
		if rules.InCell {
			err = rules.View.enter(terminals)
		}
		if rules.InCell && err == nil {
			rules.mounts, err = os.Open("/proc/thread-self/ns/mnt")
		}
		if err == nil {
			err = confineThread(ruleset, rules)
		}
		if err != nil {
			err = fmt.Errorf("entering the sandbox: %w", err)
			return
		}
		err = cmd.Start()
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

// capabilities returns the first 32 of those that the calling thread has in effect.
func capabilities() (uint32, error) {
	var caps [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0])
	return caps[0].Effective, err
}

func confineThread(ruleset int, rules *confinement) error {
	held, err := capabilities()
	if err != nil {
		return fmt.Errorf("reading capabilities: %w", err)
	}
	kept := [2]unix.CapUserData{{Effective: held & keptCapabilities, Permitted: held & keptCapabilities}}
	return errors.Join(
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
		unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &kept[0]),
		ll.LandlockRestrictSelf(ruleset, 0),
		filterThread(rules),
	)
}

func (c *confinement) ruleset() (int, error) {
	config := landlock.V11.BestEffort()
	// Where no filter can hold a call for the user's answer, the answer is no.
	if c.Network != networkCut && (c.Network != networkAsked || canFilter) {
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
	for _, g := range c.Grants {
		info, err := os.Stat(g.Path)
		if err != nil {
			continue
		}
		allowed := rights[g.Access]
		if !info.IsDir() {
			allowed &= fileRights
		}
		rules = append(rules, landlock.PathAccess(allowed, g.Path).IgnoreIfMissing())
	}
	fd, _, err := config.NewRulesetFD(rules...)
	if err == nil && fd < 0 {
		err = errors.New("the kernel's Landlock is too old")
	}
	return fd, err
}

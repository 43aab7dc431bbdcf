package sandbox

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ohfw/ohfw/internal/helper"
)

// cellJob is process 1 of a cell. When it ends, the kernel kills everything else there.
const cellJob helper.Job = "sandbox"

func init() { cellJob.Serve(keepCell) }

// keeper is the helper's side of a cell. It starts processes for the host, and reaps all.
type keeper struct {
	mu      sync.Mutex
	waiting map[int]*line // for the end of each process that it started
}

// keepCell obeys the host until that hangs up, as it does however it ends.
// Its argument says whether the cell has a network of its own.
func keepCell(args []string) error {
	control, err := newLine(os.NewFile(3, "control"))
	if err != nil {
		return err
	}
	// Ignored signals would be ignored by its children too.
	signal.Notify(make(chan os.Signal, 1))
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, unix.SIGCHLD)
	err = prepareCell(args[0] == "true")
	control.answer(answer{}, err)
	if err != nil {
		return err
	}
	k := &keeper{waiting: map[int]*line{}}
	go func() {
		for range ended {
			k.reap()
		}
	}()
	for {
		files, err := control.receiveFiles()
		if err != nil {
			return nil
		}
		go k.obey(files[0], files[1:])
	}
}

func prepareCell(ownNetwork bool) error {
	if os.Getpid() != 1 {
		return errors.New("the sandbox's helper is not in namespaces of its own")
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mounting /proc: %w", err)
	}
	if ownNetwork {
		if err := raiseLoopback(); err != nil {
			return fmt.Errorf("bringing up the loopback interface: %w", err)
		}
	}
	dieFirst(os.Getpid())                               // Its processes inherit that.
	return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // Now no command can trace it.
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

func (k *keeper) obey(socket *os.File, files []*os.File) {
	defer closeAll(files)
	l, err := newLine(socket)
	if err != nil {
		return
	}
	var o order
	switch err := l.decoder.Decode(&o); {
	case err != nil:
		l.answer(answer{}, err)
	case o.Start != nil:
		if k.start(l, o.Start, files) {
			return // reap closes the line.
		}
	case o.Kill != nil:
		o.Kill.kill()
		l.answer(answer{}, nil)
	case o.Diagnose:
		if diagnostics, err := newDiagnostics(); err != nil {
			l.answer(answer{}, err)
		} else {
			l.answer(answer{}, nil, diagnostics)
		}
	case o.Listen != "":
		listener, err := net.Listen("tcp", o.Listen)
		answerWithSocket(l, listener, err)
	case o.Dial != "":
		conn, err := net.Dial("tcp", o.Dial)
		answerWithSocket(l, conn, err)
	default:
		l.answer(answer{}, pinIn(int(files[0].Fd()), o.Pin))
	}
	_ = l.Close()
}

func answerWithSocket(l *line, socket interface{ Close() error }, err error) {
	if err != nil {
		l.answer(answer{}, err)
		return
	}
	defer socket.Close()
	file, err := socket.(interface{ File() (*os.File, error) }).File()
	if err != nil {
		l.answer(answer{}, err)
		return
	}
	l.answer(answer{}, nil, file)
}

// start answers a startOrder, and reports whether there is a process.
func (k *keeper) start(l *line, o *startOrder, files []*os.File) bool {
	k.mu.Lock() // Its end must not be reaped, or told, before its start.
	defer k.mu.Unlock()
	var a answer
	var handles []*os.File
	cmd := o.command(files)
	err := startGated(cmd, o.Rules, func(pid int) error {
		a.Family.Mark, _ = markProcess(pid)
		a.Family.Pid = pid
		pidfd, err := unix.PidfdOpen(pid, 0)
		if err != nil {
			return err
		}
		handles = append(handles, os.NewFile(uintptr(pidfd), "pidfd"))
		return limitProcessIDs(o.Rules.MaxProcesses)
	})
	for _, handle := range []*os.File{o.Rules.mounts, o.Rules.calls} {
		if handle != nil {
			handles = append(handles, handle)
		}
	}
	l.answer(a, err, handles...)
	if err != nil {
		return false
	}
	k.waiting[cmd.Process.Pid] = l
	_ = cmd.Process.Release()
	return true
}

func (o *startOrder) command(files []*os.File) *exec.Cmd {
	cmd := &exec.Cmd{Path: o.Path, Dir: o.Dir, Args: o.Args, Env: o.Env}
	if o.Terminal >= 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Setctty: true, Ctty: o.Terminal}
	}
	for fd, given := range o.Files {
		var f *os.File
		if given {
			f, files = files[0], files[1:]
		}
		switch {
		case fd > 2:
			cmd.ExtraFiles = append(cmd.ExtraFiles, f)
		case !given: // It gets a /dev/null that was opened in its own, read-only view.
		case fd == 0:
			cmd.Stdin = f
		case fd == 1:
			cmd.Stdout = f
		default:
			cmd.Stderr = f
		}
	}
	return cmd
}

// kill ends a process and its descendants. Without a mark, it can find only its group.
func (f lineage) kill() {
	if f.Mark != "" {
		killMarkedProcesses(f.Mark)
		return
	}
	_ = unix.Kill(-f.Pid, unix.SIGKILL)
}

// reap collects every process that has ended, orphans too.
func (k *keeper) reap() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		if l := k.waiting[pid]; l != nil {
			delete(k.waiting, pid)
			_ = l.send(answer{Status: status})
			_ = l.Close()
		}
	}
}

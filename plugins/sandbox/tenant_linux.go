package sandbox

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// tenant is a program that a cell's helper has started.
type tenant struct {
	cell    *cell
	line    *line // tells of its end
	id      int
	family  lineage
	mounts  *os.File // its mount namespace
	streams *streams
	delay   time.Duration
}

// start starts a process, which takes the place of the caller as a user of the cell.
func (c *cell) start(cmd *exec.Cmd, rules *confinement) (program, error) {
	s := &streams{}
	defer s.closeTheirs()
	all, err := s.connect(cmd)
	if err != nil {
		s.finish(0)
		return nil, err
	}
	o := &startOrder{Path: cmd.Path, Dir: cmd.Dir, Args: cmd.Args, Env: cmd.Env, Terminal: -1, Rules: rules}
	if cmd.SysProcAttr != nil && cmd.SysProcAttr.Setctty {
		o.Terminal = cmd.SysProcAttr.Ctty
	}
	var files []*os.File
	for _, f := range append(all, cmd.ExtraFiles...) {
		o.Files = append(o.Files, f != nil)
		if f != nil {
			files = append(files, f)
		}
	}
	l, a, handles, err := c.give(order{Start: o}, files...)
	if err != nil {
		s.finish(0)
		return nil, err
	}
	pidfd, mounts := handles[0], handles[1]
	defer pidfd.Close()
	if len(handles) > 2 {
		rules.calls = handles[2]
	}
	return &tenant{cell: c, line: l, id: hostPid(pidfd), family: a.Family, mounts: mounts, streams: s, delay: cmd.WaitDelay}, nil
}

// hostPid returns the id by which the host knows a process, or 0 if that has ended.
func hostPid(pidfd *os.File) int {
	info, _ := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", pidfd.Fd()))
	_, rest, _ := strings.Cut(string(info), "\nPid:")
	field, _, _ := strings.Cut(rest, "\n")
	pid, _ := strconv.Atoi(strings.TrimSpace(field))
	return max(pid, 0)
}

func (m *tenant) pid() int { return m.id }

func (m *tenant) wait() (Exit, error) {
	defer m.line.Close()
	var a answer
	if m.line.decoder.Decode(&a) != nil { // The cell has ended, which kills all in it.
		a.Status = syscall.WaitStatus(syscall.SIGKILL)
	}
	m.streams.finish(m.delay)
	return Exit{a.Status}, nil
}

func (m *tenant) kill() {
	defer m.mounts.Close()
	if !m.cell.users.CompareAndSwap(1, 0) {
		_, err := m.cell.do(order{Kill: &m.family})
		if err == nil {
			m.cell.leave()
			return
		}
	}
	m.cell.end()
}

// pin adds to the process's pins. If that fails, it must not go on.
func (m *tenant) pin(pins []bind) error {
	_, err := m.cell.do(order{Pin: pins}, m.mounts)
	return err
}

// streams copies between a process and the readers and writers that are not files, as exec.Cmd would.
type streams struct {
	ours, theirs []*os.File
	writing      sync.WaitGroup
}

// connect returns the files for the process's standard input, output and error. Any may be nil.
func (s *streams) connect(cmd *exec.Cmd) ([]*os.File, error) {
	stdin, err1 := s.input(cmd.Stdin)
	stdout, err2 := s.output(cmd.Stdout)
	if cmd.Stderr == cmd.Stdout {
		return []*os.File{stdin, stdout, stdout}, errors.Join(err1, err2)
	}
	stderr, err3 := s.output(cmd.Stderr)
	return []*os.File{stdin, stdout, stderr}, errors.Join(err1, err2, err3)
}

func (s *streams) input(from io.Reader) (*os.File, error) {
	if f, ok := from.(*os.File); ok || from == nil {
		return f, nil
	}
	theirs, ours, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	s.ours, s.theirs = append(s.ours, ours), append(s.theirs, theirs)
	go func() {
		_, _ = io.Copy(ours, from)
		_ = ours.Close()
	}()
	return theirs, nil
}

func (s *streams) output(to io.Writer) (*os.File, error) {
	if f, ok := to.(*os.File); ok || to == nil {
		return f, nil
	}
	ours, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	s.ours, s.theirs = append(s.ours, ours), append(s.theirs, theirs)
	s.writing.Go(func() {
		_, _ = io.Copy(to, ours)
		_ = ours.Close()
	})
	return theirs, nil
}

func (s *streams) closeTheirs() { closeAll(s.theirs) }

// finish waits for the output, but only so long: a descendant may keep a pipe open.
func (s *streams) finish(delay time.Duration) {
	late := time.AfterFunc(delay, func() { closeAll(s.ours) })
	s.writing.Wait()
	late.Stop()
	closeAll(s.ours)
}

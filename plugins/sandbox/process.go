package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/ohfw/ohfw/core"
)

// Options describe one process. By default it is a command: it may write the
// workspace, shares a temporary folder with its session and a home folder with
// its workspace, and gets the paths and variables of [Config].
type Options struct {
	// Session ends the process with [Sandbox.EndSession]. Empty lasts until Close.
	Session string
	// Workspace must pass [Sandbox.Check], unless the process is Bare.
	Workspace string
	// Read and Write are further files and folders; missing ones are skipped.
	// Relative paths start at the workspace, and no link may lead out of it.
	Read, Write []string
	// Secrets adds [Config.SecretEnv] to the environment.
	Secrets bool
	// Bare is for strangers' programs. It leaves only system folders, toolchains,
	// the program, Read, Write and a temporary folder of the process's own, which
	// is also its home. There is no network unless Network is set, and then it is the session's.
	Bare, Network bool
	// UnixSockets is [Config.UnixSockets] for one trusted program that cannot start without them.
	UnixSockets bool
	// Apart, if set, names a program of the user's that commands must not be able to tamper
	// with. It gets home and temporary folders of its own, and starts in that home.
	// It has the machine's network, unless that is cut for all.
	Apart string
	// Unconfined is for trusted programs, which are only supervised.
	Unconfined bool
}

// Process is a started program with all of its descendants.
type Process struct {
	// TempDir is the process's TMPDIR.
	TempDir string
	// Pid is the program's id as the host sees it, and that of its process group.
	Pid int

	box       *Sandbox
	session   string
	ownsTemp  bool
	mayAsk    bool // its connections can raise questions
	workspace string
	folder    os.FileInfo // the workspace as it was at the start, if the process is held to it
	pinnedIn  string      // the workspace whose git controls it has pins for
	program   program
	life      context.Context // ends with Kill
	kill      func()
	exit      Exit
}

// program is a running process, in namespaces or not.
type program interface {
	pid() int
	// wait returns once it has ended and its output is copied.
	wait() (Exit, error)
	// kill ends it and its descendants, and returns when they are gone.
	kill()
}

// Exit says how a program ended. [Process.Wait] returns it as the error, unless its code is 0.
type Exit struct{ status syscall.WaitStatus }

// Code returns the exit code. For a signal it is 128 more than its number, as in a shell.
func (e Exit) Code() int {
	if e.status.Signaled() {
		return 128 + int(e.status.Signal())
	}
	return e.status.ExitStatus()
}

func (e Exit) Error() string {
	if e.status.Signaled() {
		return "signal: " + e.status.Signal().String()
	}
	return fmt.Sprint("exit status ", e.status.ExitStatus())
}

// Start starts the program that cmd describes, as the leader of a new process group and
// terminal session. Use the Process from then on: cmd.Process, cmd.Wait and cmd's pipe
// methods do not work. cmd.Env adds to the allow-listed environment, so it must
// not hold os.Environ. cmd.Dir defaults to the workspace, or for a Bare process
// to its temporary folder. cmd.WaitDelay defaults to a second. There may be up
// to six cmd.ExtraFiles. The caller must call [Process.Wait].
func (s *Sandbox) Start(cmd *exec.Cmd, options Options) (*Process, error) {
	if cmd.Err != nil {
		return nil, cmd.Err
	}
	select {
	case s.slots <- struct{}{}:
	default:
		return nil, core.Errorf(core.ErrTooLarge,
			"this host already runs %d shells and other programs; close some sessions, or raise [sandbox] max_programs", cap(s.slots))
	}
	p := &Process{box: s, session: options.Session, ownsTemp: options.Bare || options.Apart != "" || options.Session == ""}
	life, end := context.WithCancel(context.Background())
	p.life = life
	p.kill = sync.OnceFunc(func() {
		end()
		p.release()
	})
	if err := p.start(cmd, options); err != nil {
		p.Kill()
		return nil, err
	}
	p.Pid = p.program.pid()
	s.mu.Lock()
	s.running[p] = struct{}{}
	closed := s.closed
	s.mu.Unlock()
	if closed {
		p.Kill()
		_ = p.Wait()
		return nil, errClosed
	}
	return p, nil
}

func (p *Process) start(cmd *exec.Cmd, o Options) (err error) {
	s := p.box
	if !o.Bare {
		if o.Workspace, err = s.Check(o.Workspace); err != nil {
			return err
		}
		if cmd.Dir, err = s.startingFolder(cmd.Dir, o); err != nil {
			return err
		}
		p.workspace = o.Workspace
		p.folder, _ = os.Stat(o.Workspace)
	}
	if err := p.makeTemp(); err != nil {
		return err
	}
	cmd.Dir = cmp.Or(cmd.Dir, p.TempDir)
	cmd.WaitDelay = cmp.Or(cmd.WaitDelay, time.Second)
	path, err := exec.LookPath(under(cmd.Dir, cmd.Path))
	if err != nil {
		return err
	}
	if s.Confines() && (o.Unconfined || s.hasMoreSockets(o)) {
		if err := s.Trust(o.Workspace).Check(path); err != nil {
			return err
		}
	}
	if s.Confines() && !o.Unconfined {
		return p.startConfined(cmd, o, path)
	}
	if o.Session != "" && !o.Bare {
		s.WatchGit(o.Session, o.Workspace) // before the process can change anything
	}
	cmd.Env = append(s.environment(o, s.home, p.TempDir, nil), cmd.Env...)
	if p.program, err = startChild(cmd, nil); err != nil {
		return fmt.Errorf("starting %s: %w", path, err)
	}
	return nil
}

// startingFolder returns where a process that is not Bare starts.
func (s *Sandbox) startingFolder(given string, o Options) (string, error) {
	if given != "" || o.Apart == "" {
		return cmp.Or(given, o.Workspace), nil
	}
	place, err := s.place(o.Workspace, o.Apart)
	if err != nil {
		return "", err
	}
	return place.home, nil
}

func (p *Process) startConfined(cmd *exec.Cmd, o Options, path string) error {
	s := p.box
	cell, err := s.enterCell(o)
	if err != nil {
		return err
	}
	rules, err := p.rules(cmd, o, path, cell != nil)
	if err != nil {
		cell.leave()
		return err
	}
	cmd.Env = append(s.environment(o, rules.home, p.TempDir, rules), cmd.Env...)
	if cell != nil {
		p.program, err = cell.start(cmd, &rules.confinement)
	} else {
		p.program, err = startChild(cmd, &rules.confinement)
	}
	if err != nil {
		cell.leave()
		return fmt.Errorf("starting %s: %w", path, err)
	}
	p.mayAsk = rules.Network == networkProxied || rules.Network == networkAsked
	if p.mayAsk {
		watchCalls(p.life, rules.calls, s.gate(o.Session), cell)
	}
	return nil
}

// rules works out the process's confinement, and prepares the folders that go with it.
func (p *Process) rules(cmd *exec.Cmd, o Options, path string, inCell bool) (*policy, error) {
	s := p.box
	rules, err := s.policy(o, path, p.TempDir, inCell)
	if err != nil {
		return nil, err
	}
	if !o.Bare || o.Workspace != "" && len(o.Write) > 0 {
		watch := s.WatchGit(o.Session, rules.workspace) // before the process can change anything
		if inCell {
			rules.View.Pins, rules.stubs = watch.pins()
			p.pinnedIn = rules.workspace
		}
	}
	if !o.Bare {
		s.adaptGit(rules)
	}
	if inCell {
		err = rules.arrangeView(cmd, path, p.TempDir, s.shared)
	}
	return rules, err
}

func (p *Process) makeTemp() error {
	s := p.box
	s.mu.Lock()
	defer s.mu.Unlock()
	root, err := s.tempRoot()
	if err != nil {
		return err
	}
	if p.ownsTemp {
		p.TempDir, err = os.MkdirTemp(root, "")
		return err
	}
	state := s.session(p.session)
	if state.temp == "" {
		state.temp, err = os.MkdirTemp(root, "")
	}
	p.TempDir = state.temp
	return err
}

// Wait waits for the program, and then calls Kill: descendants do not outlive it.
func (p *Process) Wait() (err error) {
	defer p.Kill()
	p.exit, err = p.program.wait()
	if p.exit.Code() != 0 {
		return p.exit
	}
	return err
}

// Exit says how the program ended, once Wait has returned.
func (p *Process) Exit() Exit { return p.exit }

// Stranded reports whether the process's workspace has been deleted or replaced.
// Its rights are to the old folder, so only a new process can use the new one.
func (p *Process) Stranded() bool {
	if p.folder == nil {
		return false
	}
	now, err := os.Stat(p.workspace)
	return err != nil || !os.SameFile(now, p.folder)
}

// Kill ends the program and all of its descendants at once. It may be called
// at any time, any number of times.
func (p *Process) Kill() { p.kill() }

func (p *Process) release() {
	if p.program != nil {
		p.program.kill()
	}
	if p.ownsTemp {
		removeTemp(p.TempDir)
	}
	s := p.box
	s.mu.Lock()
	delete(s.running, p)
	s.mu.Unlock()
	<-s.slots
	if p.mayAsk && !slices.ContainsFunc(s.processes(p.session), func(other *Process) bool { return other.mayAsk }) {
		s.gateOf(p.session).withdraw()
	}
}

// child is a program that the host has started itself, without namespaces.
type child struct {
	cmd      *exec.Cmd
	watchdog *watchdog
}

// startChild starts cmd, which is unconfined if rules is nil.
func startChild(cmd *exec.Cmd, rules *confinement) (program, error) {
	watchdog, err := launch(cmd, rules)
	if err != nil {
		return nil, err
	}
	return child{cmd, watchdog}, nil
}

func (c child) pid() int { return c.cmd.Process.Pid }

func (c child) wait() (Exit, error) {
	awaitExit(c.pid())
	err := c.cmd.Wait()
	if c.cmd.ProcessState == nil {
		return Exit{}, err
	}
	return Exit{c.cmd.ProcessState.Sys().(syscall.WaitStatus)}, err
}

func (c child) kill() {
	_ = c.cmd.Process.Kill()
	c.watchdog.fire()
}

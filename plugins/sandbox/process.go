package sandbox

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"time"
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
	// is also its home. There is no network unless Network is set.
	Bare, Network bool
	// UnixSockets is [Config.UnixSockets] for one trusted program that cannot start without them.
	UnixSockets bool
	// Apart, if set, names a program that commands must not be able to tamper with.
	// It gets home and temporary folders of its own, and starts in that home.
	Apart string
	// Unconfined is for trusted programs, which are only supervised.
	Unconfined bool
}

// Process is a started program with all of its descendants.
type Process struct {
	// TempDir is the process's TMPDIR.
	TempDir string

	box      *Sandbox
	cmd      *exec.Cmd
	session  string
	ownsTemp bool
	watchdog *watchdog
}

// Start starts cmd, in place of cmd.Start, as the leader of a new process group
// and terminal session. cmd.Env adds to the allow-listed environment, so it must
// not hold os.Environ. cmd.Dir defaults to the workspace, or for a Bare process
// to its temporary folder. cmd.WaitDelay defaults to a second. There may be up
// to six cmd.ExtraFiles. The caller must call [Process.Wait].
func (s *Sandbox) Start(cmd *exec.Cmd, options Options) (*Process, error) {
	if cmd.Err != nil {
		return nil, cmd.Err
	}
	p := &Process{box: s, cmd: cmd, session: options.Session, ownsTemp: options.Bare || options.Apart != "" || options.Session == ""}
	err := p.start(options)
	if err != nil && p.ownsTemp {
		_ = removeAll(p.TempDir)
	}
	if err != nil {
		return nil, err
	}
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

func (p *Process) start(o Options) (err error) {
	s, cmd := p.box, p.cmd
	if !o.Bare {
		if o.Workspace, err = s.Check(o.Workspace); err != nil {
			return err
		}
		if o.Session != "" {
			s.WatchGit(o.Session, o.Workspace) // before the process can change anything
		}
		if o.Apart != "" && cmd.Dir == "" {
			place, err := s.place(o.Workspace, o.Apart)
			if err != nil {
				return err
			}
			cmd.Dir = place.home
		}
		cmd.Dir = cmp.Or(cmd.Dir, o.Workspace)
	}
	if err := p.makeTemp(); err != nil {
		return err
	}
	cmd.Dir = cmp.Or(cmd.Dir, p.TempDir)
	cmd.WaitDelay = cmp.Or(cmd.WaitDelay, time.Second)
	program, err := exec.LookPath(under(cmd.Dir, cmd.Path))
	if err != nil {
		return err
	}
	var rules *policy
	home := s.home
	if s.Confines() && !o.Unconfined {
		if rules, err = s.policy(o, program, p.TempDir); err != nil {
			return err
		}
		home = rules.home
	}
	cmd.Env = append(s.environment(o, home, p.TempDir, rules), cmd.Env...)
	if p.watchdog, err = launch(cmd, rules); err != nil {
		return fmt.Errorf("starting %s: %w", program, err)
	}
	return nil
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

// Wait is cmd.Wait followed by Kill: descendants do not outlive the program.
func (p *Process) Wait() error {
	defer p.Kill()
	return p.cmd.Wait()
}

// Kill ends the program and all of its descendants at once. It may be called
// at any time, any number of times.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	p.watchdog.fire()
	if p.ownsTemp {
		_ = removeAll(p.TempDir) // Close tries again, and reports
	}
	p.box.mu.Lock()
	defer p.box.mu.Unlock()
	delete(p.box.running, p)
}

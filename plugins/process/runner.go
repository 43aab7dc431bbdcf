package process

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	launcher "github.com/hashicorp/go-plugin/runner"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/internal/guest"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

// runner is how go-plugin starts and ends a process in the sandbox.
type runner struct {
	child  *child
	env    []string
	output output

	process *sandbox.Process
	control *net.UnixConn
	lines   atomic.Uint32 // the number of the last connection

	exited chan struct{} // closed once the process has ended, with exit set
	exit   sandbox.Exit
}

var _ launcher.Runner = (*runner)(nil)

func newRunner(c *child) *runner {
	return &runner{child: c, output: output{guest: c.guest}, exited: make(chan struct{})}
}

func (r *runner) configure(_ hclog.Logger, cmd *exec.Cmd, socketDir string) (launcher.Runner, error) {
	r.env = slices.DeleteFunc(cmd.Env, func(entry string) bool { return strings.HasPrefix(entry, plugin.EnvUnixSocketDir+"=") })
	return r, os.Remove(socketDir) // No socket has a name, and a killed host would leave it behind.
}

func (r *runner) Start(context.Context) error {
	cfg := &r.child.guest.cfg
	image, err := r.child.guest.load()
	if err != nil {
		return err
	}
	options, err := confinement(cfg, r.child.workspace)
	if err != nil {
		return err
	}
	control, theirs, err := socketPair()
	if err != nil {
		return err
	}
	defer theirs.Close()
	cmd := image.command(cfg, theirs)
	// A Go plugin collects its garbage before it meets the limit.
	cmd.Env = slices.Concat([]string{"GOMEMLIMIT=" + strconv.FormatInt(cfg.Memory/4*3, 10)}, cfg.Env, r.env)
	cmd.Dir, cmd.Stdout, cmd.Stderr = options.Workspace, &r.output, &r.output
	if r.process, err = cfg.Sandbox.Start(cmd, options); err != nil {
		return errors.Join(err, control.Close())
	}
	r.control = control
	context.AfterFunc(r.child.life, r.process.Kill)
	go func() {
		_ = r.process.Wait()
		r.exit = r.process.Exit()
		_ = control.Close()
		close(r.exited)
	}()
	return nil
}

// confinement returns the sandbox's rules for a plugin's process in a workspace.
func confinement(cfg *Config, workspace string) (options sandbox.Options, err error) {
	if options.Bare = true; workspace == "" {
		return options, nil
	}
	if options.Workspace, err = cfg.Sandbox.Check(workspace); err != nil {
		return options, err
	}
	direct := func(names []string) []string {
		return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			path := filepath.Join(options.Workspace, name)
			target, err := filepath.EvalSymlinks(path)
			return err != nil || target != path
		})
	}
	options.Read, options.Write = direct(cfg.Read), direct(cfg.Write)
	return options, nil
}

// Stdout gives go-plugin the handshake, which comes on the control socket.
func (r *runner) Stdout() io.ReadCloser {
	line, err := bufio.NewReader(io.LimitReader(r.control, 256)).ReadString('\n')
	if err != nil { // Let it end by itself, with its own status.
		select {
		case <-r.exited:
		case <-time.After(grace):
		}
	}
	return io.NopCloser(strings.NewReader(line))
}

func (r *runner) Stderr() io.ReadCloser { return io.NopCloser(strings.NewReader("")) }

func (r *runner) Wait(context.Context) error {
	<-r.exited
	return nil
}

func (r *runner) Kill(context.Context) error {
	r.process.Kill()
	return nil
}

// ID is empty if nothing was started, and go-plugin then ends nothing.
func (r *runner) ID() string {
	if r.process == nil {
		return ""
	}
	return strconv.Itoa(r.process.Pid)
}

func (r *runner) Name() string                    { return r.child.guest.cfg.Name }
func (r *runner) Diagnose(context.Context) string { return "" }

// PluginToHost keeps go-plugin from dialling an address of the plugin's choosing.
func (r *runner) PluginToHost(string, string) (string, string, error) {
	return "unix", os.DevNull + "/none", nil
}

func (r *runner) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}

// connect gives the process a new connection.
func (r *runner) connect() (uint32, *net.UnixConn, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return 0, nil, err
	}
	defer theirs.Close()
	id := r.lines.Add(1)
	if err := r.command(wire.ControlOpen, id, rightsTo(theirs)); err != nil {
		return 0, nil, errors.Join(err, ours.Close())
	}
	return id, ours, nil
}

func (r *runner) command(command byte, id uint32, rights []byte) error {
	_ = r.control.SetWriteDeadline(time.Now().Add(closeTimeout))
	_, _, err := r.control.WriteMsgUnix(binary.LittleEndian.AppendUint32([]byte{command}, id), rights, nil)
	return err
}

const buildRemedy = "build it for this machine with `ohfw plugin build`, from a main that calls sdk.Main (or see docs/abi.md)"

// explainLaunch says why go-plugin has no handshake.
func (r *runner) explainLaunch(err error) error {
	if r.process == nil {
		if _, ok := errors.AsType[*core.Error](err); ok {
			return err
		}
		return guest.Crashed("it cannot be started: %v", err)
	}
	<-r.exited // go-plugin has killed it.
	why := fmt.Sprintf("it gave no handshake (%v)", r.exit)
	switch text := err.Error(); {
	case strings.HasPrefix(text, "incompatible"):
		why = fmt.Sprintf("it speaks another version of the plugin API (%.120s)", strings.SplitN(text, "\n", 2)[0])
	case strings.HasPrefix(text, "timeout"):
		why = fmt.Sprintf("it gave no handshake within %v", launchTimeout)
	}
	printed := r.output.quote()
	return guest.Crashed("%s; %s%s", why, r.remedy(printed, "fix what it reports, or "+buildRemedy), printed)
}

// explainExit says why the process, which has ended, gave no reply.
func (r *runner) explainExit() error {
	printed := r.output.quote()
	return guest.Crashed("its process ended (%v); %s%s", r.exit, r.remedy(printed, "it starts again for a later call"), printed)
}

func (r *runner) remedy(printed, otherwise string) string {
	limit := fmt.Sprintf("its limit of %dMiB; if it needs more, raise [limits] memory in its plugin.toml", r.child.guest.cfg.Memory>>20)
	for _, sign := range []string{"out of memory", "cannot allocate memory", "memory allocation of", "memoryerror", "bad_alloc"} {
		if strings.Contains(strings.ToLower(printed), sign) {
			return "it reached " + limit
		}
	}
	if strings.Contains(printed, "\nSIGSEGV: ") { // Go's collector does not check every allocation.
		return "it may have reached " + limit
	}
	return otherwise
}

//go:build unix

package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"syscall"
)

// launch starts cmd with a watchdog.
func launch(cmd *exec.Cmd, rules *confinement) (w *watchdog, err error) {
	err = startGated(cmd, rules, func(pid int) (err error) {
		if mark, ok := markProcess(pid); ok {
			w, err = watch(killMarked, mark)
		} else {
			w, err = watch(killGroup, strconv.Itoa(pid))
		}
		return err
	})
	if err != nil && rules != nil {
		_ = rules.calls.Close()
	}
	return w, err
}

// startGated starts cmd behind a gate: a shell that becomes the program only once it has
// its limits, supervise has succeeded, and the thread that was confined to fork it is gone.
// If the caller dies before then, the program never runs.
func startGated(cmd *exec.Cmd, rules *confinement, supervise func(pid int) error) error {
	fd := 3 + len(cmd.ExtraFiles)
	if fd > 9 {
		return errors.New("a process may have at most six extra files")
	}
	gate, opener, err := os.Pipe()
	if err != nil {
		return err
	}
	defer gate.Close()
	defer opener.Close()

	path, args, files := cmd.Path, cmd.Args, cmd.ExtraFiles
	defer func() { cmd.Path, cmd.Args, cmd.ExtraFiles = path, args, files }()
	script := fmt.Sprintf(`read _ <&%d && exec "$@" %[1]d<&-`, fd)
	cmd.Path = "/bin/sh"
	cmd.Args = append([]string{"sh", "-c", script, "sandbox", under(cmd.Dir, path)}, args[min(1, len(args)):]...)
	cmd.ExtraFiles = append(slices.Clip(files), gate)
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	// A session of its own also keeps the process from the user's terminal.
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setpgid = true, false
	if err := forkConfined(cmd, rules); err != nil {
		return err
	}
	if rules != nil {
		err = rules.limit(cmd.Process.Pid)
	}
	if err == nil {
		err = supervise(cmd.Process.Pid)
	}
	if err != nil {
		_ = opener.Close()
		_ = cmd.Wait()
		return err
	}
	_, _ = opener.WriteString("\n") // a process that has died is Wait's to report
	return nil
}

// What a watchdog does with its argument.
const (
	// killMarked kills each process that bears the mark, until it finds no new one.
	killMarked = `seen=' '
while :; do
	before=$seen
	for file in $(printf '%s\n' /proc/[0-9]*/limits | xargs grep -ls "^Max file locks .* $1 "); do
		pid=${file#/proc/} pid=${pid%/limits}
		case $seen in *" $pid "*) ;; *) kill -s KILL "$pid"; seen="$seen$pid " ;; esac
	done
	[ "$seen" = "$before" ] && break
done`
	killGroup    = `kill -s KILL -- "-$1"`
	removeFolder = `[ ! -e "$1" ] || { chmod -R u+rwX "$1"; rm -rf "$1" || { sleep 1; rm -rf "$1"; }; }`
)

// watchdog is a sleeping shell that cleans up when its pipe from the host
// closes, as it does however the host ends.
type watchdog struct{ fire func() }

func watch(script, arg string) (*watchdog, error) {
	cmd := exec.Command("/bin/sh", "-c", "trap '' HUP INT TERM; read _\n"+script, "ohfw-watchdog", arg)
	cmd.Dir, cmd.Env = "/", []string{"PATH=/usr/bin:/bin:/run/current-system/sw/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	lifeline, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("starting a watchdog: %w", err)
	}
	return &watchdog{sync.OnceFunc(func() {
		_ = lifeline.Close()
		_ = cmd.Wait()
	})}, nil
}

func removeAtExit(dir string) (*watchdog, error) { return watch(removeFolder, dir) }

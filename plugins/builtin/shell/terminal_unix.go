//go:build unix

package shell

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/ohfw/ohfw/internal/output"
)

// terminal is a pseudo-terminal that neither echoes nor adds carriage returns.
// It collects what is written to it, whether or not an action is waiting.
type terminal struct {
	master, slave *os.File
	conn          syscall.RawConn // of master
	modes         unix.Termios
	activity      chan struct{} // holds a token after output
	stopped       chan struct{}

	mu    sync.Mutex
	plain plainText
	out   *output.Writer
	live  []byte // the newest output that has not been shown as progress
}

// maxLive bounds the progress that is shown at one time.
const maxLive = 32 << 10

func openTerminal(config output.Config) (*terminal, error) {
	blocking, slave, err := pty.Open()
	if err != nil {
		return nil, err
	}
	defer blocking.Close()
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, errors.Join(err, slave.Close())
	}
	t := &terminal{slave: slave, activity: make(chan struct{}, 1), stopped: make(chan struct{})}
	unblocked := unix.SetNonblock(fd, true)
	t.master = os.NewFile(uintptr(fd), "terminal")
	t.conn, _ = t.master.SyscallConn() // it fails only for a nil file
	modes, err := unix.IoctlGetTermios(int(slave.Fd()), getModes)
	if err = errors.Join(err, unblocked, pty.Setsize(slave, &pty.Winsize{Rows: 50, Cols: 160})); err != nil {
		return nil, errors.Join(err, slave.Close(), t.master.Close())
	}
	modes.Lflag &^= unix.ECHO | unix.ECHONL
	modes.Iflag &^= unix.IXON
	modes.Oflag &^= unix.OPOST
	t.modes = *modes
	t.reset()
	config.Live = func(text string) {
		if t.live = append(t.live, text...); len(t.live) > 2*maxLive {
			t.live = append(t.live[:0], t.live[len(t.live)-maxLive:]...)
		}
	}
	t.out = config.NewWriter()
	go t.collect()
	return t, nil
}

// attach makes t the controlling terminal of cmd, and returns its path.
func (t *terminal) attach(cmd *exec.Cmd) string {
	cmd.Stdout, cmd.Stderr = t.slave, t.slave
	cmd.SysProcAttr = &syscall.SysProcAttr{Setctty: true, Ctty: 1}
	return t.slave.Name()
}

func (t *terminal) collect() {
	defer close(t.stopped)
	for more := true; more; {
		err := t.conn.Read(func(fd uintptr) bool {
			t.mu.Lock()
			defer t.mu.Unlock()
			err := t.drain(fd)
			more = err == nil || errors.Is(err, unix.EAGAIN)
			return !errors.Is(err, unix.EAGAIN)
		})
		more = more && err == nil
	}
}

var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// drain reads until nothing is left, or for more than the kernel can have held
// when it was called, so that a flood cannot keep it for ever.
func (t *terminal) drain(fd uintptr) (err error) {
	buffer := buffers.Get().(*[32 << 10]byte)
	defer buffers.Put(buffer)
	for total := 0; total < 256<<10 && err == nil; {
		var n int
		if n, err = fill(fd, buffer[:]); n > 0 {
			total += n
			_, _ = t.out.Write(t.plain.filter(buffer[:n]))
			select {
			case t.activity <- struct{}{}:
			default:
			}
		}
	}
	return err
}

// fill reads until p is full or a read fails. A terminal gives only 4 KiB at a time.
func fill(fd uintptr, p []byte) (filled int, _ error) {
	for filled < len(p) {
		switch n, err := unix.Read(int(fd), p[filled:]); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return filled, err
		case n == 0:
			return filled, os.ErrClosed
		default:
			filled += n
		}
	}
	return filled, nil
}

// take returns the output since the last call, after showing the rest of it as
// progress. Unless the command has ended, what may start a secret is held back.
func (t *terminal) take(ended bool, progress func(string)) (text string) {
	defer t.show(progress)
	t.mu.Lock()
	defer t.mu.Unlock()
	_ = t.conn.Control(func(fd uintptr) { _ = t.drain(fd) })
	if !ended {
		return t.out.Take()
	}
	t.plain = plainText{}
	return t.out.Finish()
}

// show passes recent output to progress, or drops it if that is nil.
func (t *terminal) show(progress func(string)) {
	t.mu.Lock()
	text := t.live
	t.live = nil
	t.mu.Unlock()
	for len(text) > 0 && !utf8.RuneStart(text[0]) { // what is left of a character that was cut
		text = text[1:]
	}
	if len(text) > 0 && progress != nil {
		progress(string(text))
	}
}

// reset undoes what a command did to the terminal, and drops input that it left unread.
func (t *terminal) reset() {
	_ = unix.IoctlSetTermios(int(t.slave.Fd()), setModesAndFlush, &t.modes)
}

func (t *terminal) press(key byte) error { return t.write(string(key)) }

// typeLine sends a line. The kernel drops the end of a long line while it gathers
// lines, so then it is handed over in pieces.
func (t *terminal) typeLine(text string) error {
	modes, err := unix.IoctlGetTermios(int(t.slave.Fd()), getModes)
	if err != nil || modes.Lflag&unix.ICANON == 0 {
		return t.write(text + "\n")
	}
	const piece = 1000
	var b strings.Builder
	for line := range strings.Lines(text + "\n") {
		for ; len(line) > piece; line = line[piece:] {
			b.WriteString(line[:piece])
			b.WriteByte(modes.Cc[unix.VEOF])
		}
		b.WriteString(line)
	}
	return t.write(b.String())
}

func (t *terminal) write(text string) error {
	_ = t.master.SetWriteDeadline(time.Now().Add(5 * time.Second))
	_, err := t.master.WriteString(text)
	return err
}

// signal sends a signal to the job in the foreground. It interrupts bash as well,
// so that the rest of the command does not run if the job handles the signal.
func (t *terminal) signal(bash int, signal syscall.Signal) {
	_ = t.conn.Control(func(fd uintptr) {
		if job, err := unix.IoctlGetInt(int(fd), unix.TIOCGPGRP); err == nil && job > 1 && bash > 0 {
			if _ = unix.Kill(bash, unix.SIGINT); job != bash {
				_ = unix.Kill(-job, signal)
			}
		}
	})
}

func (t *terminal) close() {
	_, _ = t.master.Close(), t.slave.Close()
	<-t.stopped
	t.out.Finish()
}

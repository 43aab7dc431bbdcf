package shell

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/builtin/internal/kit"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

// setup is the first thing that bash reads. It is interactive, for job control
// and to survive C-c, but takes its orders from a pipe, so only commands read the
// terminal. It sources each command from descriptor 61, reports on 62, and has the
// terminal on 63. Its own prompts and remarks go nowhere.
const setup = `exec 61<&3 62>&4 63>&1 3<&- 4>&- >/dev/null 2>&1
set +o history +H; unset HISTFILE MAILCHECK; export -n PS1
export TERM NO_COLOR=${NO_COLOR-1} PAGER=${PAGER-cat} GIT_EDITOR=${GIT_EDITOR-true} GIT_TERMINAL_PROMPT=${GIT_TERMINAL_PROMPT-0} \
 PYTHONUNBUFFERED=${PYTHONUNBUFFERED-1} NPM_CONFIG_PROGRESS=${NPM_CONFIG_PROGRESS-false} QUOTING_STYLE=${QUOTING_STYLE-literal}
alias ls='ls -1'
__ohfw_enter() {
 __ohfw_back=$PWD __ohfw_old=${OLDPWD-}
 builtin cd "$1" 2>/dev/null && { builtin true <.; } 2>/dev/null && builtin return
 if [[ -d $1 ]]; then builtin echo "The command was not run: its cwd $1 cannot be read. The user can add paths under [sandbox]."
 else builtin echo "The command was not run: its cwd $1 is not a folder."; fi
 builtin return 1
}
__ohfw_leave() { [[ -z ${__ohfw_back-} ]] || { builtin cd "$__ohfw_back"; OLDPWD=$__ohfw_old; builtin unset __ohfw_back __ohfw_old; }; }
__ohfw() { builtin set +e; __ohfw_leave; builtin printf '%s %s %s\0' "$1" "$2" "${PWD-}" >&62; builtin return "$2"; }
readonly -f __ohfw __ohfw_enter __ohfw_leave
trap '{ __ohfw exit 0; } 2>/dev/null' EXIT
`

// report says how a command ended.
type report struct {
	serial int // of the command, or 0 from a shell that is exiting
	code   int
	dir    string
}

// bash is one bash process. One action at a time uses it.
type bash struct {
	child    *kit.Child // takes orders, and gives reports
	terminal *terminal
	script   *os.File
	reports  chan report // closed once the process and its jobs are gone
	exitCode int         // set before that

	serial int    // of the newest command
	last   report // of the newest command to have ended
	busy   bool   // no action has yet told how the newest command ended
	gone   bool
}

func (s *shell) start(ctx context.Context) (_ *bash, err error) {
	b := &bash{reports: make(chan report, 4), serial: 1}
	if b.terminal, err = openTerminal(s.box.Output(s.session)); err != nil {
		return nil, fmt.Errorf("opening a terminal for the shell: %w", err)
	}
	if err = b.launch(s); err != nil {
		b.terminal.close()
		_ = b.script.Close()
		return nil, err
	}
	_, _ = io.WriteString(b.child.In, setup+b.reportOrder()) // a bash that has died shows below
	for b.running() {
		select {
		case r, ok := <-b.reports:
			b.note(r, ok)
		case <-ctx.Done():
			b.close()
			return nil, context.Cause(ctx)
		case <-s.ended.Done():
			b.close()
			return nil, errEnded
		}
	}
	if said := b.terminal.take(true, nil); b.gone {
		b.close()
		return nil, fmt.Errorf("%s exited with code %d as it started: %s", s.config.Path, b.exitCode, said)
	}
	return b, nil
}

func (b *bash) launch(s *shell) (err error) {
	if b.script, err = os.CreateTemp("", "ohfw-command-"); err != nil {
		return err
	}
	defer os.Remove(b.script.Name())
	cmd := exec.Command(s.config.Path, "--noprofile", "--norc", "--noediting", "-i")
	cmd.Dir, cmd.Env = s.dir, []string{"PS1=", "PWD=" + s.dir}
	options := sandbox.Options{
		Session: s.session, Workspace: s.workspace, Secrets: true,
		Read: []string{b.script.Name()}, Write: []string{b.terminal.attach(cmd)},
	}
	b.child, err = kit.Start(s.box, cmd, options, func(in, out *os.File) { cmd.Stdin, cmd.ExtraFiles = in, []*os.File{b.script, out} })
	if err != nil {
		return err
	}
	go func() {
		defer close(b.reports)
		readReports(b.child.Out, b.reports)
		<-b.child.Exited
		b.exitCode = b.child.Exit().Code()
	}()
	return nil
}

// readReports passes on well-formed reports. Commands can write to the pipe too.
func readReports(r io.Reader, reports chan<- report) {
	for in := bufio.NewReaderSize(r, 8<<10); ; {
		text, err := in.ReadSlice(0)
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return
		}
		if fields := strings.SplitN(string(text[:len(text)-1]), " ", 3); err == nil && len(fields) == 3 {
			serial, _ := strconv.Atoi(fields[0])
			if code, err := strconv.ParseUint(fields[1], 10, 8); err == nil {
				reports <- report{serial, int(code), fields[2]}
			}
		}
	}
}

// note takes in what was received from b.reports.
func (b *bash) note(r report, ok bool) {
	switch {
	case !ok:
		if b.running() {
			b.last.code = b.exitCode
		}
		b.gone = true
	case r.serial == 0:
		b.last.dir = r.dir
	case r.serial == b.serial && b.running():
		b.last = r
	}
}

// running reports whether the newest command is not known to have ended.
func (b *bash) running() bool { return !b.gone && b.last.serial != b.serial }

// finished takes in the reports that are waiting, and says whether the newest command has ended.
func (b *bash) finished() bool {
	for !b.gone {
		select {
		case r, ok := <-b.reports:
			b.note(r, ok)
		default:
			return !b.running()
		}
	}
	return true
}

// reportOrder is a line of its own, so that bash obeys it after an interrupt too.
func (b *bash) reportOrder() string { return `\__ohfw ` + strconv.Itoa(b.serial) + ` "$?"` + "\n" }

func (b *bash) submit(source string) error {
	source += "\n"
	_, err := b.script.WriteAt([]byte(source), 0)
	_, rewound := b.script.Seek(0, io.SeekStart)
	if err = errors.Join(err, rewound, b.script.Truncate(int64(len(source)))); err != nil {
		return fmt.Errorf("the command was not run, because it could not be saved: %w", err)
	}
	b.terminal.reset()
	b.serial++
	b.busy = true
	// If this fails, bash has died, and reports will close.
	_, _ = io.WriteString(b.child.In, `\builtin source /dev/fd/61 <&63 >&63 2>&63`+"\n"+b.reportOrder())
	return nil
}

// input types a line, or a key such as "C-c", on the terminal.
func (b *bash) input(text string) (err error) {
	if key := strings.ToUpper(strings.TrimSpace(text)); len(key) == 3 && key[:2] == "C-" && '@' <= key[2] && key[2] <= '_' {
		err = b.terminal.press(key[2] - '@')
	} else {
		err = b.terminal.typeLine(strings.TrimSuffix(text, "\n"))
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return core.Errorf(core.ErrTimeout, "the running command is not reading its input, and took only part of this. %s", choices)
	}
	return err
}

// stop ends the running command: by an interrupt, else by killing its job, else
// by killing bash.
func (b *bash) stop() {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		b.terminal.signal(b.child.Pid, signal)
		for patience := time.After(time.Second); b.running() && patience != nil; {
			select {
			case r, ok := <-b.reports:
				b.note(r, ok)
			case <-patience:
				patience = nil
			}
		}
		if !b.running() {
			return
		}
	}
	b.kill()
}

func (b *bash) kill() {
	b.child.Stop(0)
	for !b.gone {
		r, ok := <-b.reports
		b.note(r, ok)
	}
}

func (b *bash) close() {
	b.terminal.close()
	b.kill()
	_ = b.script.Close()
}

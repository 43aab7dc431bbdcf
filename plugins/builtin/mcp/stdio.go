package mcp

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	official "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/output"
	"github.com/ohfw/ohfw/internal/textfile"
	"github.com/ohfw/ohfw/plugins/builtin/internal/kit"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

const (
	// grace is how long a server has to take its leave.
	grace = 500 * time.Millisecond
	// maxLog is how many characters of a server's own output are kept, for errors.
	maxLog = 2000
)

// command returns how to start the server's program.
func (l *link) command() (*exec.Cmd, sandbox.Options) {
	s, v := l.session, l.server
	expand := strings.NewReplacer("${workspaceFolder}", s.workspace).Replace
	cmd := exec.Command(expand(v.Command))
	if name := cmd.Args[0]; filepath.Base(name) == name { // A server has the network, which a command lacks.
		cmd.Path, cmd.Err = s.box.Trust(s.workspace).LookPath(name)
	}
	for _, arg := range v.Args {
		if arg == "." || strings.HasPrefix(arg, "./") {
			arg = filepath.Join(s.workspace, arg)
		}
		cmd.Args = append(cmd.Args, expand(arg))
	}
	// npx, uvx and python -m run what they find in their folder and their cache.
	options := sandbox.Options{
		Session: s.id, Workspace: s.workspace, Apart: "mcp " + v.Name, Unconfined: v.NoSandbox, Bare: s.workspace == "", Network: true,
	}
	if cmd.Dir = expand(v.Dir); v.Dir != "" && !filepath.IsAbs(cmd.Dir) {
		cmd.Dir = filepath.Join(s.workspace, cmd.Dir)
	}
	for _, path := range append([]string{cmd.Dir}, cmd.Args[1:]...) {
		// The workspace is open already, and a link in it must not open more.
		if inside, err := filepath.Rel(s.workspace, path); filepath.IsAbs(path) && (err != nil || !filepath.IsLocal(inside)) {
			options.Read = append(options.Read, path)
		}
	}
	for name, value := range v.Env {
		cmd.Env = append(cmd.Env, name+"="+expand(value))
	}
	return cmd, options
}

// spawn starts the server's program. end returns once it and its descendants are gone.
func (l *link) spawn() (transport official.Transport, end func(error, <-chan struct{}) error, err error) {
	s := l.session
	cmd, options := l.command()
	log := output.Config{Limit: maxLog, Secrets: s.output.Secrets}.NewWriter()
	child, err := kit.Start(s.box, cmd, options, func(in, out *os.File) { cmd.Stdin, cmd.Stdout, cmd.Stderr = in, out, log })
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist) {
		err = fmt.Errorf("%w; install the program, or correct the server's command and cwd", err)
	}
	if err != nil {
		return nil, nil, err
	}
	messages, filtered := io.Pipe()
	go func() { _ = filtered.CloseWithError(keepMessages(filtered, log, child.Out, l.remark)) }()
	return &official.IOTransport{Reader: messages, Writer: child.In}, func(cause error, _ <-chan struct{}) error {
		_ = child.In.Close()
		if killed := child.Stop(grace); !killed && child.Exit().Code() != 0 && !answered(cause) {
			cause = fmt.Errorf("%w (%v)", cause, child.Exit())
		}
		_ = messages.Close()
		said := strings.TrimSpace(log.Finish())
		if said == "" {
			return cause
		}
		if s.box.Confines() && !options.Unconfined {
			said += "\nIf the sandbox is in its way, list the paths under read or write in [sandbox], or set sandbox = false for this server."
		}
		return fmt.Errorf("%w. It printed:\n%s", cause, said)
	}, nil
}

// keepMessages copies the lines that are JSON-RPC to messages, mended, and the others to
// log: servers print banners on stdout, and the SDK would hang up at the first.
func keepMessages(messages, log io.Writer, stdout io.Reader, mend mender) error {
	lines := textfile.Lines(stdout, core.MaxEventSize)
	for lines.Scan() {
		line := bytes.TrimSpace(lines.Bytes())
		to, kept := log, [][]byte{line}
		if isRPC(line) {
			to, kept = messages, mend.messages(line)
		}
		for _, text := range kept {
			if _, err := to.Write(append(slices.Clip(text), '\n')); err != nil {
				return err
			}
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return errTooLong
	}
	return cmp.Or(lines.Err(), io.EOF)
}

// isRPC reports whether a line starts a message or a batch, even one that is not valid JSON.
func isRPC(line []byte) bool {
	line = bytes.TrimPrefix(line, []byte("["))
	return core.Object(line).String("jsonrpc") == "2.0" || core.Object(withoutNonNumbers(line)).String("jsonrpc") == "2.0"
}

var errTooLong = errors.New("it sent a message over the limit of 16 MiB")

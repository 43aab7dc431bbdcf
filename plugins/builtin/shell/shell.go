package shell

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/builtin/internal/kit"
	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// shell is one agent's shell, through any number of bash processes.
type shell struct {
	*plugin
	session string
	agent   string // empty for the main agent and the user
	static  bool   // it serves one action
	ended   context.Context
	cancel  context.CancelFunc

	turn      chan struct{} // held by the action that uses the fields below
	bash      *bash
	workspace string
	dir       string // where the last command ended
	saved     string // dir, as the host's store has it
	remark    string // to say before the next output
	command   string // the start of the newest one
	watch     *watch // while a command runs between actions
}

func (p *plugin) newShell(call *sdk.Call) *shell {
	s := &shell{plugin: p, session: call.Session, agent: call.Agent, turn: make(chan struct{}, 1)}
	s.ended, s.cancel = context.WithCancel(context.Background())
	return s
}

func (s *shell) end() {
	s.cancel()
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	s.drop()
}

// retire ends the current bash, unless an action is using it.
func (s *shell) retire() {
	select {
	case s.turn <- struct{}{}:
		if s.bash != nil {
			s.drop()
			s.remark = "[The shell was replaced, to make room for those of other sub-agents. " + lostState + ".]"
		}
		<-s.turn
	default:
	}
}

// drop ends the current bash, if there is one.
func (s *shell) drop() {
	s.cancelWatch()
	if s.bash != nil {
		s.bash.close()
		s.bash = nil
	}
}

const (
	lostState = "Its variables, functions and background jobs are gone"
	choices   = "Send an empty command to wait for more, answer or stop it (C-c) with is_input, or set reset to replace the shell."
)

var errEnded = core.Errorf(core.ErrCancelled, "the session ended, and its shell with it")

func (s *shell) run(ctx context.Context, call *sdk.Call, workspace string, args core.RunArgs) (string, core.RunMetadata, error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
	}
	if err := cmp.Or(ctx.Err(), s.ended.Err()); err != nil {
		return "", core.RunMetadata{}, err
	}
	s.endWatch(call)
	defer s.startWatch(call.ID)
	if s.workspace != workspace {
		s.drop()
		s.workspace = workspace
		s.restore(call)
	}
	if s.bash != nil && s.bash.child.Stranded() {
		s.drop()
		s.remark = "[The workspace was deleted and made again, so the shell was replaced. " + lostState + ".]"
	}
	if args.Reset {
		s.drop()
		s.remark = "[The shell was replaced. " + lostState + ".]"
		if strings.TrimSpace(args.Command) == "" {
			args.Command = ":"
		}
	}
	if err := s.begin(ctx, args); err != nil {
		return "", core.RunMetadata{}, err
	}
	why, err := s.await(ctx, call, args)
	if err != nil {
		return "", core.RunMetadata{}, err
	}
	content := s.bash.terminal.take(why == "" || s.static, call.Progress)
	metadata := core.RunMetadata{ExitCode: core.StillRunning, Prefix: s.remark}
	s.remark = ""
	switch {
	case why == "":
		metadata.ExitCode = s.settle()
		if s.bash == nil && !s.static {
			metadata.Suffix = "[The shell exited. " + lostState + "; the next command gets a new shell in the same folder.]"
		}
	case s.static:
		metadata.Suffix = "[The command was stopped " + why + ".]"
	default:
		metadata.Suffix = "[The command is still running " + why + ". " + choices + "]"
	}
	metadata.WorkingDir = s.dir
	s.save(call)
	return content, metadata, nil
}

// begin starts the command, or hands the input to the one that is running.
func (s *shell) begin(ctx context.Context, args core.RunArgs) error {
	busy := s.bash != nil && s.bash.busy
	blank := strings.TrimSpace(args.Command) == ""
	switch {
	case busy && (bool(args.IsInput) || blank):
		if s.bash.finished() && !blank {
			s.remark = kit.Lines(s.remark, "[The command had already ended, so the input was not sent.]")
		} else if args.IsInput && args.Command != "" {
			return s.bash.input(args.Command)
		}
		return nil
	case bool(args.IsInput) && !blank:
		return core.Errorf(core.ErrInvalidArguments, "no command is running, so there is nothing to send input to; to run this as a command, leave out is_input")
	case busy && !s.bash.finished():
		return core.Errorf(core.ErrInvalidArguments, "this command was not run, because the previous one is still running: %q. %s", s.command, choices)
	case busy:
		s.remark = kit.Lines(s.remark, fmt.Sprintf("[The previous command ended with exit code %d. Any output that it left comes first.]", s.bash.last.code))
		s.bash.busy, s.dir = false, cmp.Or(s.bash.last.dir, s.dir)
	case blank:
		if s.bash == nil && s.remark != "" {
			s.remark = kit.Lines(s.remark, "[If a command was still running there, it was killed.]")
		}
		// Exit code 0 would pass for that of a command that was lost.
		s.remark = kit.Lines(s.remark, "[No command is running, so there is no result to wait for.]")
		args.Command = `\builtin return 1`
	}
	if s.bash != nil && s.bash.finished() && s.bash.gone {
		s.remark = kit.Lines(s.remark, s.bash.terminal.take(true, nil), "[The shell had exited. "+lostState+".]")
		s.drop()
	}
	if s.bash == nil {
		if info, err := os.Stat(s.dir); err != nil || !info.IsDir() {
			s.remark = kit.Lines(s.remark, "[The folder "+s.dir+" is gone, so the shell starts in the workspace.]")
			s.dir = s.workspace
		}
		var err error
		if s.bash, err = s.start(ctx); err != nil {
			return err
		}
	}
	s.command = fmt.Sprintf("%.200s", s.box.Output(s.session).Secrets.Hide(args.Command))
	return s.bash.submit(s.enter(args.Cwd) + args.Command)
}

// enter returns the line that moves one command to dir, if there is one.
func (s *shell) enter(dir string) string {
	if dir == "" {
		return ""
	}
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(s.workspace, dir)
	}
	return `\__ohfw_enter '` + strings.ReplaceAll(dir, `'`, `'\''`) + "' || return\n"
}

// await waits for the command to end. If it has not, why says how long was waited.
func (s *shell) await(ctx context.Context, call *sdk.Call, args core.RunArgs) (why string, err error) {
	b := s.bash
	asked := cmp.Or(call.Timeout, time.Duration(min(args.Timeout, 1e9)*float64(time.Second)))
	limit := cmp.Or(asked, s.config.Timeout)
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) > time.Minute {
		limit = min(limit, time.Until(deadline).Truncate(time.Second)-time.Second) // answer before the host gives up
	}
	silence := s.config.Silence
	if asked > 0 || args.Blocking || s.static {
		silence = 2 * limit
	} else if args.IsInput && args.Command != "" {
		silence = min(silence, 2*time.Second)
	}
	overall, quiet := time.NewTimer(limit), time.NewTimer(silence)
	defer overall.Stop()
	defer quiet.Stop()
	for b.running() {
		select {
		case r, ok := <-b.reports:
			b.note(r, ok)
		case <-b.terminal.activity:
			quiet.Reset(silence)
			b.terminal.show(call.Progress) // at once, as a cancelled action keeps only what was shown
		case <-quiet.C:
			if s.box.Asking(s.session) { // The command is silent because it waits for the user.
				quiet.Reset(silence)
				continue
			}
			return fmt.Sprintf("after %v without output", silence), nil
		case <-overall.C:
			return fmt.Sprintf("after %v", limit), nil
		case <-ctx.Done():
			s.abort()
			return "", context.Cause(ctx)
		case <-s.ended.Done():
			return "", errEnded
		}
	}
	return "", nil
}

// settle records that the command has ended, and returns its exit code.
func (s *shell) settle() int {
	last := s.bash.last
	s.bash.busy, s.dir = false, cmp.Or(last.dir, s.dir)
	if s.bash.gone {
		s.drop()
	}
	return last.code
}

// abort stops the command of an action that has been cancelled.
func (s *shell) abort() {
	s.bash.stop()
	s.bash.terminal.take(true, nil)
	if s.settle(); s.bash == nil {
		s.remark = kit.Lines(s.remark, "[The shell was replaced to stop a cancelled command. "+lostState+".]")
	}
}

// dirKey is where the host's store keeps the main shell's folder, for a resumed
// session and for sub-agents.
const dirKey = "folder"

func (s *shell) restore(call *sdk.Call) {
	s.dir, s.saved = s.workspace, ""
	if s.static {
		return
	}
	value, found, _ := call.KV().Get(dirKey)
	last, kept := strings.CutPrefix(string(value), s.workspace+"\x00")
	if !found {
		last, found = lastFolder(call)
		_, kept = sandbox.Locate(s.workspace, last)
	}
	if kept && last != "" {
		s.dir = last
	}
	if found && s.agent == "" {
		if s.remark = resumed; s.dir != last {
			s.remark = kit.Lines(resumed, "[This one starts in "+s.dir+".]")
		}
	}
}

const resumed = "[The session was resumed, which ended its earlier shell. " + lostState + ".]"

// lastFolder returns where the log says that the main shell was, and whether there was one.
func lastFolder(call *sdk.Call) (dir string, found bool) {
	static := core.NoID
	for e := range kit.History(call, 0, core.KindRun) {
		switch {
		case e.Agent != "":
		case e.Args.Get("is_static") == "true":
			static = e.ID
		case e.Action == "" && !e.Answers(static):
			dir, found = e.Extras.Object("metadata").String("working_dir"), true
		}
	}
	return dir, found
}

func (s *shell) save(call *sdk.Call) {
	if s.saved != s.dir && !s.static && s.agent == "" {
		s.saved = s.dir
		_ = call.KV().Put(dirKey, []byte(s.workspace+"\x00"+s.dir)) // without it, a resume starts in the workspace
	}
}

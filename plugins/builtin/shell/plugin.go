// Package shell is the built-in plugin that runs commands in one persistent,
// sandboxed bash for each agent of a session.
package shell

import (
	"cmp"
	"context"
	"iter"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/builtin/internal/kit"
	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// Config holds the shell's settings. Neither timeout ends a command: the action
// is answered with the output so far, and the command runs on.
type Config struct {
	// Timeout is how long to wait for a command whose action names no timeout.
	// The default is 2 minutes.
	Timeout time.Duration
	// Silence is how long such a command may print nothing. The default is
	// 10 seconds, and it is at most 2 seconds after input.
	Silence time.Duration
	// Path is bash, or its name on PATH. The default is "bash".
	Path string
	// Follow yields a session's events from an id on, waiting for new ones until ctx
	// ends. It is called only while a command runs on after its answer, to end that
	// command when the user stops the session. Without it, the shell's next action does.
	Follow func(ctx context.Context, session string, from int64) iter.Seq2[core.Event, error]
}

// Plugin returns the plugin "shell", which handles the kind run and offers it as
// the tool execute_bash. The caller owns box, and registers its guard.
func Plugin(box *sandbox.Sandbox, config Config) sdk.Plugin {
	config.Timeout = cmp.Or(config.Timeout, 2*time.Minute)
	config.Silence = cmp.Or(config.Silence, 10*time.Second)
	config.Path = cmp.Or(config.Path, "bash")
	p := &plugin{box: box, config: config}
	p.sessions.New, p.sessions.End = func(*sdk.Call) *shells { return &shells{} }, (*shells).end

	handler := sdk.Handle(core.KindRun, "Run a command in the session's persistent bash.", p.run)
	handler.Schema, handler.OwnTimeout = runSchema, true
	handler.DefaultTimeout = config.Timeout
	handler.Tools = []core.Tool{{Name: "execute_bash", Description: describe(box), Schema: toolSchema}}
	if runtime.GOOS == "windows" {
		handler.Unavailable = "the shell needs a Unix terminal; run ohfw under WSL"
	} else if _, err := exec.LookPath(config.Path); err != nil {
		handler.Unavailable = "the shell needs bash; install it, or put it on PATH (" + err.Error() + ")"
	}
	return sdk.Plugin{Name: "shell", Handlers: []sdk.Handler{handler}, EndSession: p.sessions.EndSession, Close: p.sessions.Close}
}

const runSchema = `{"type":"object","required":["command"],"additionalProperties":false,"properties":{` +
	`"command":{"type":"string"},"is_input":{"type":["boolean","string"]},"timeout":{"type":"number"},"reset":{"type":"boolean"},` +
	`"blocking":{"type":"boolean"},"is_static":{"type":"boolean"},"cwd":{"type":["string","null"]},"hidden":{"type":"boolean"},` +
	`"thought":{"type":"string"}}}`

const toolSchema = `{"type":"object","required":["command"],"properties":{` +
	`"command":{"type":"string","description":"Bash source, of one or several lines. Empty waits for more output of the running command."},` +
	`"is_input":{"type":"boolean","description":"Send command to the running program as a line of input, or as a key: C-c, C-d, C-z."},` +
	`"timeout":{"type":"number","description":"Seconds to wait, however silent the command is. Set it for slow builds and tests."},` +
	`"reset":{"type":"boolean","description":"Replace a stuck shell first. Its variables and jobs are lost."}}}`

func describe(box *sandbox.Sandbox) string {
	text := "Run a command in a persistent bash that starts in the workspace. The folder and variables carry over between calls. " +
		"Exit code -1 means that the command is still running: wait with an empty command, or answer or stop it with is_input. " +
		"Start servers in the background, as in `server > server.log 2>&1 &`. Long output is cut in the middle and saved to a file."
	if box.Confines() {
		text += " Commands are sandboxed: they can write to the workspace and to $TMPDIR, but not to system folders."
	}
	if box.Asks() {
		text += " The user is asked before a command reaches a new host."
	}
	return text
}

type plugin struct {
	box      *sandbox.Sandbox
	config   Config
	sessions kit.Sessions[*shells]
}

func (p *plugin) run(ctx context.Context, call *sdk.Call, args core.RunArgs) (sdk.Result, error) {
	switch {
	case args.Timeout < 0:
		return sdk.Result{}, core.Errorf(core.ErrInvalidArguments, "timeout is %v; give a number of seconds above 0, or leave it out", args.Timeout)
	case strings.Contains(args.Command+args.Cwd, "\x00"):
		return sdk.Result{}, core.Errorf(core.ErrInvalidArguments, `bash cannot read a NUL byte in a command; make one with printf '\0'`)
	}
	workspace, err := p.box.Check(call.Workspace)
	if err != nil {
		return sdk.Result{}, err
	}
	var s *shell
	if args.IsStatic {
		s = p.newShell(call)
		s.static = true
		defer s.end()
	} else {
		s = p.shell(call)
	}
	git := p.box.WatchGit(call.Session, workspace)
	content, metadata, err := s.run(ctx, call, workspace, args)
	if err != nil {
		return sdk.Result{}, err // the next answer reports any change to git
	}
	if metadata.ExitCode > 0 || strings.Contains(content, "Read-only file system") || strings.Contains(content, "resource busy") {
		metadata.Suffix = kit.Lines(metadata.Suffix, p.box.Explain(call.Session, content))
	}
	metadata.Suffix = kit.Lines(metadata.Suffix, p.box.NetworkReport(call.Session), git.Report())
	extras := core.RunExtras{Command: args.Command, Hidden: args.Hidden, Metadata: metadata, Restarted: strings.HasPrefix(metadata.Prefix, resumed)}
	return sdk.Result{Content: content, Extras: core.ObjectOf(extras)}, nil
}

// maxSubShells bounds the idle shells that a session keeps for its sub-agents.
const maxSubShells = 4

// shells are those of one session.
type shells struct {
	mu    sync.Mutex
	all   []*shell // with the most recently used last
	ended bool
}

// shell returns the shell of the agent that calls, and retires those that are too many.
func (p *plugin) shell(call *sdk.Call) (s *shell) {
	g := p.sessions.Get(call)
	g.mu.Lock()
	if i := slices.IndexFunc(g.all, func(s *shell) bool { return s.agent == call.Agent }); i >= 0 {
		s = g.all[i]
		g.all = slices.Delete(g.all, i, i+1)
	} else if s = p.newShell(call); g.ended {
		s.cancel()
	}
	g.all = append(g.all, s)
	subs := slices.DeleteFunc(slices.Clone(g.all), func(s *shell) bool { return s.agent == "" })
	g.mu.Unlock()
	for _, old := range subs[:max(len(subs)-maxSubShells, 0)] {
		old.retire()
	}
	return s
}

func (g *shells) end() {
	var ending sync.WaitGroup
	g.mu.Lock()
	g.ended = true
	for _, s := range g.all {
		ending.Go(s.end)
	}
	g.mu.Unlock()
	ending.Wait()
}

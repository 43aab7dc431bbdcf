package plugins

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strconv"
	"sync"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

// call holds the host's services for one request to a plugin.
type call struct {
	version   *version
	session   string
	workspace string
	action    core.Ref // what a handler or guard is asked about
	agent     string
	events    int  // how many a subscriber was given
	derived   bool // those events stem from plugins

	git     *sandbox.GitWatch
	warning string // about git, once the call has ended

	mu        sync.Mutex
	ended     bool
	progress  io.WriteCloser
	published amount
}

func callAbout(action *core.Call) *call {
	return &call{session: action.Session, workspace: action.Workspace, action: core.RefTo(action.ID), agent: action.Agent}
}

func (c *call) begin(v *version) {
	c.version = v
	if v.Manifest.Runtime == Process && len(v.Manifest.Permissions.Write) > 0 && c.workspace != "" {
		// The process writes by itself, and without namespaces the kernel cannot keep git's hooks out of a grant.
		box := v.plugin.manager.cfg.Sandbox
		if workspace, err := box.Check(c.workspace); err == nil {
			c.git = box.WatchGit(c.session, workspace)
		}
	}
}

func (c *call) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended = true; c.progress != nil {
		_ = c.progress.Close()
	}
	if c.git != nil {
		if c.warning = c.git.Report(); c.warning != "" {
			c.version.plugin.out.log.Warn(c.warning, "session", c.session)
		}
	}
}

// serve answers one of the plugin's requests.
func (c *call) serve(ctx context.Context, ask wire.Message) wire.Message {
	c.mu.Lock()
	ended := c.ended
	c.mu.Unlock()
	if ended || ctx.Err() != nil {
		return wire.Fail(wire.ErrCallEnded)
	}
	fields, err := c.answer(ctx, ask)
	if err == nil && wire.Size(fields) > wire.MaxFrame-16 {
		err = core.Errorf(core.ErrTooLarge, "the answer to %s is over the limit of 16 MiB; ask for less", ask[0])
	}
	if err != nil {
		return wire.Fail(err)
	}
	return wire.OK(fields...)
}

func (c *call) answer(ctx context.Context, ask wire.Message) (wire.Message, error) {
	v, m := c.version, c.version.plugin.manager
	granted := &v.Manifest.Permissions
	s := m.session(c.session)
	if s == nil && wire.NeedsSession(ask) {
		return nil, wire.NoSession(ask)
	}
	switch op, first := ask[0], wire.Field(ask, 1); op {
	case wire.OpLog:
		v.plugin.out.record(ctx, c.session, ask)
		return nil, nil
	case wire.OpProgress:
		c.showProgress(s, first)
		return nil, nil
	case wire.OpSettings:
		settings := cmp.Or(core.ObjectOf(m.cfg.Settings[v.plugin.name]), "{}")
		return wire.Message{string(settings)}, settings.Check()
	case wire.OpSecret:
		return c.secret(first)
	case wire.OpGet, wire.OpPut, wire.OpDelete, wire.OpKeys:
		return c.kv(ctx, s, ask)
	case wire.OpReadFile, wire.OpWriteFile, wire.OpReadDir:
		return c.file(op, first, wire.Field(ask, 2))
	case wire.OpHTTP:
		if m.cfg.Sandbox.Offline() {
			return nil, core.Errorf(core.ErrDenied, "the network is off ([sandbox] network = false)")
		}
		return v.client().fetch(ctx, ask)
	case wire.OpReadLog:
		if err := c.need(granted.Events, "read the session's events; set permissions.events = true"); err != nil {
			return nil, err
		}
		return readLog(ctx, s, ask)
	case wire.OpPublish:
		return c.publish(ctx, s, first)
	}
	return nil, core.Errorf(core.ErrUnsupported, "the host has no service %.40q", ask[0])
}

// need returns a denial unless the plugin is trusted or has a permission.
func (c *call) need(granted bool, format string, args ...any) error {
	if granted || c.version.plugin.trusted() {
		return nil
	}
	return core.Errorf(core.ErrDenied, "the plugin may not "+format+" in its "+manifestFile, args...)
}

const maxProgress = 64 << 10 // bytes at a time, from a plugin that is not trusted

func (c *call) showProgress(s *session, text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s == nil || !c.action.Valid || c.ended {
		return
	}
	p := c.version.plugin
	if c.progress == nil {
		c.progress = s.stream.Progress(core.Event{Source: core.SourceEnvironment, About: c.action, Agent: c.agent, Handler: p.name})
	}
	if len(text) > maxProgress && !p.trusted() {
		text = p.out.hide(text)
		text = text[:min(len(text), maxProgress)] + "…"
	}
	_, _ = io.WriteString(c.progress, text) // Progress never fails.
}

func (c *call) secret(name string) (wire.Message, error) {
	if err := c.need(slices.Contains(c.version.Manifest.Permissions.Secrets, name), "have the secret %.80q; add it to permissions.secrets", name); err != nil {
		return nil, err
	}
	value, ok := c.version.plugin.manager.cfg.Secrets[name]
	if !ok {
		return nil, core.Errorf(core.ErrHandlerFailed, "there is no secret %.80q; add it to [secrets] in the settings", name)
	}
	return wire.Message{value}, nil
}

// One answer to wire.OpReadLog holds at most this much, or else one event.
const (
	maxLogEvents = 10_000
	maxLogBytes  = 4 << 20
)

func readLog(ctx context.Context, s *session, ask wire.Message) (events wire.Message, err error) {
	from, errFrom := strconv.ParseInt(wire.Field(ask, 1), 10, 64)
	limit, errLimit := strconv.Atoi(wire.Field(ask, 2))
	if errFrom != nil || errLimit != nil || from < 0 || limit < 1 {
		return nil, core.Errorf(core.ErrInvalidArguments, "reading events needs a first id of 0 or more, and a limit of 1 or more")
	}
	kinds, size := ask[3:], 0
	for e, err := range s.stream.Read(ctx, from) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		if len(kinds) > 0 && !slices.Contains(kinds, e.Kind()) {
			continue
		}
		text := e.AppendJSON(nil)
		if size += len(text); size > maxLogBytes && len(events) > 0 {
			break
		}
		if events = append(events, string(text)); len(events) == min(limit, maxLogEvents) {
			break
		}
	}
	return events, nil
}

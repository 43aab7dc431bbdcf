package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	official "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/suggest"
	"github.com/ohfw/ohfw/plugins/builtin/internal/kit"
	"github.com/ohfw/ohfw/plugins/sdk"
)

const defaultTimeout = 5 * time.Minute

// watched makes a call, and adds any warning about git to its result or error.
func (s *session) watched(ctx context.Context, call *sdk.Call, args core.MCPArgs) (sdk.Result, error) {
	workspace, err := s.box.Check(s.workspace)
	if err != nil {
		return s.call(ctx, call, args)
	}
	git := s.box.WatchGit(s.id, workspace)
	result, err := s.call(ctx, call, args)
	if ctx.Err() != nil {
		return result, err // nobody may read this answer, so a later one warns
	}
	switch warning := git.Report(); {
	case warning == "":
	case err != nil:
		err = core.Errorf(core.IDOf(err), "%v\n%s", err, warning)
	default:
		result.Content = kit.Lines(result.Content, warning)
	}
	return result, err
}

func (s *session) call(ctx context.Context, call *sdk.Call, args core.MCPArgs) (sdk.Result, error) {
	defer s.update(func() { s.logWarnings(call) })
	if call.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, call.Timeout)
		defer cancel()
	}
	v, name, err := s.find(ctx, call, args.Name)
	if err != nil {
		return sdk.Result{}, err
	}
	for again := true; ; again = false {
		l, err := s.ready(ctx, v)
		if err != nil {
			return sdk.Result{}, err
		}
		result, delivered, err := l.call(ctx, call, &official.CallToolParams{Name: name, Arguments: args.Arguments})
		if err == nil {
			return s.convert(args, result)
		}
		if delivered || !again {
			return sdk.Result{}, err
		}
		l.drop(errors.New("it no longer knows this connection"))
	}
}

// find returns the server and the tool that a name means. For a name that no
// server has yet, it tries again those that failed, and waits for all that start.
func (s *session) find(ctx context.Context, call *sdk.Call, name string) (*server, string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	began := time.Now()
	if err := s.settle(ctx, call); err != nil {
		return nil, "", notSent(err)
	}
	r, found := s.names.find(name)
	if !found {
		for _, v := range s.servers {
			if !v.listed && v.link.began.Before(began) {
				s.connect(v)
			}
		}
		if err := s.await(ctx, time.Time{}, func() bool {
			s.names.assign(s.servers, call.KV())
			r, found = s.names.find(name)
			return found || !slices.ContainsFunc(s.servers, (*server).starting)
		}); err != nil {
			return nil, "", notSent(err)
		}
	}
	if !found {
		return nil, "", s.unknown(name)
	}
	i := slices.IndexFunc(s.servers, func(v *server) bool { return v.Name == r.Server })
	if i < 0 {
		return nil, "", core.Errorf(core.ErrInvalidArguments,
			"In this session %q is a tool of the MCP server %q, which is no longer in the settings. Another server's is SERVER__%s.", name, r.Server, r.Tool)
	}
	return s.servers[i], r.Tool, nil
}

// unknown is the error for a name that no server has. The caller holds s.mu.
func (s *session) unknown(name string) error {
	id, text := core.ErrInvalidArguments, fmt.Sprintf("No MCP server has a tool %.80q.", name)
	known := slices.Sorted(maps.Keys(s.names.routes))
	if near := suggest.Closest(name, known); near != "" {
		text += fmt.Sprintf(" Did you mean %q?", near)
	} else if len(known) > 0 {
		text += fmt.Sprintf(" The tools include %q.", known[:min(len(known), 40)])
	}
	for _, v := range s.servers {
		if !v.listed {
			id, text = core.ErrHandlerFailed, text+fmt.Sprintf("\nThe MCP server %q did not start: %v", v.Name, v.link.failure)
		}
	}
	return &core.Error{ID: id, Message: text}
}

func notSent(err error) error {
	return core.Errorf(core.IDOf(err), "The MCP server was not ready in time, so the call was not sent.")
}

// ready returns a working link to a server.
func (s *session) ready(ctx context.Context, v *server) (*link, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := v.link; l != nil && l.suspect && l.ctx.Err() == nil {
		l.suspect = false
		s.mu.Unlock()
		l.probe()
		s.mu.Lock()
	}
	// The old process goes first, as it may hold a lock or a port.
	if err := s.await(ctx, time.Time{}, func() bool { return v.link == nil || v.link.ctx.Err() == nil || v.link.failure != nil }); err != nil {
		return nil, notSent(err)
	}
	l := s.connect(v)
	if err := s.await(ctx, time.Time{}, func() bool { return l.client != nil || l.failure != nil }); err != nil {
		return nil, notSent(err)
	}
	if l.client == nil {
		return nil, fmt.Errorf("the MCP server %q did not start, so the call was not sent: %v", v.Name, l.failure)
	}
	return l, nil
}

// probe drops the link unless the server answers a ping.
func (l *link) probe() {
	ctx, cancel := context.WithTimeout(l.ctx, l.session.ProbeTimeout)
	defer cancel()
	if _, err := within(ctx, func() (any, error) { return nil, l.client.Ping(ctx, nil) }); err != nil && !answered(err) {
		l.drop(errors.New("it stopped answering"))
	}
}

// call sends one request. delivered is false only if the server cannot have run it,
// and a new connection may do better.
func (l *link) call(ctx context.Context, call *sdk.Call, params *official.CallToolParams) (result *official.CallToolResult, delivered bool, err error) {
	s, v := l.session, l.server
	timeout, setting := cmp.Or(v.Timeout, defaultTimeout), `the server's "timeout" setting`
	if call.Timeout > 0 {
		timeout, setting = call.Timeout, `the action's "timeout"`
	}
	var sent atomic.Bool
	sent.Store(v.local())
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, deliveredKey{}, &sent), timeout)
	defer cancel()
	token := strconv.FormatInt(call.ID, 10)
	params.SetProgressToken(token)
	l.progress.Store(token, call.Progress)
	defer l.progress.Delete(token)

	result, err = within(ctx, func() (*official.CallToolResult, error) { return l.client.CallTool(ctx, params) })
	switch {
	case err == nil:
		return result, true, nil
	case denial(err) != nil:
		return nil, true, fmt.Errorf("the MCP server %q did not accept the call: %w", v.Name, denial(err))
	case !sent.Load() && ctx.Err() == nil:
		return nil, false, fmt.Errorf("the MCP server %q did not accept the call: %s", v.Name, withoutURL(err))
	case answered(err):
		return nil, true, fmt.Errorf("the MCP server %q answered with an error: %v", v.Name, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	l.suspect = true
	if ctx.Err() != nil {
		return nil, true, core.Errorf(core.IDOf(ctx.Err()), "The MCP server %q gave no answer within %v (%s). The call may or may not have taken effect.", v.Name, timeout, setting)
	}
	// A server that has died has more to say once its process is gone.
	_ = s.await(ctx, time.Now().Add(grace), func() bool { return l.failure != nil })
	if l.ctx.Err() != nil {
		_ = s.await(ctx, time.Time{}, func() bool { return l.failure != nil })
	}
	id, why := core.ErrHandlerFailed, withoutURL(err)
	if l.failure != nil {
		why = l.failure.Error()
	}
	if errors.Is(l.failure, errTooLong) {
		id = core.ErrTooLarge
	}
	return nil, true, core.Errorf(id, "The MCP server %q failed during the call, which may or may not have taken effect and was not repeated: %s", v.Name, why)
}

package sdk

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime/debug"
	"strconv"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/wire"
)

// Serve answers one request of the plugin ABI, turning a panic into an error
// reply. Hosts call it; plugin authors have no need to.
func (p *Plugin) Serve(ctx context.Context, request []string, services func(context.Context, []string) []string) (reply []string) {
	defer func() {
		if v := recover(); v != nil {
			reply = wire.Fail(panicked(v))
		}
	}()
	reply, err := p.serve(ctx, request, &Call{Call: wire.ParseCall(request), Host: Host{ctx, services}})
	switch {
	case err != nil:
		return wire.Fail(err)
	case wire.Size(reply) > wire.MaxFrame:
		return wire.Fail(core.Errorf(core.ErrTooLarge, "the answer is %d bytes, over the limit of 16 MiB for one event; return less", wire.Size(reply)))
	}
	return reply
}

func panicked(v any) error {
	return core.Errorf(core.ErrPluginCrashed, "panic: %v\n\n%s", v, debug.Stack())
}

func (p *Plugin) serve(ctx context.Context, request wire.Message, call *Call) (wire.Message, error) {
	op, name := wire.Field(request, wire.FieldOp), wire.Field(request, wire.FieldName)
	switch op {
	case wire.OpDescribe:
		return p.describe()
	case wire.OpStart:
		if p.Start != nil {
			return wire.OK(), p.Start(ctx, call.Host)
		}
		return wire.OK(), nil
	case wire.OpEnd:
		if p.EndSession != nil {
			p.EndSession(ctx, call.Session)
		}
		return wire.OK(), nil
	case wire.OpClose:
		if p.Close != nil {
			return wire.OK(), p.Close(ctx)
		}
		return wire.OK(), nil
	case wire.OpHandle, wire.OpTools:
		for i := range p.Handlers {
			if h := &p.Handlers[i]; h.Kind == name {
				return h.serve(ctx, op, call)
			}
		}
	case wire.OpGuard:
		for _, g := range p.Guards {
			if g.Name == name {
				v, err := g.Func(ctx, call)
				return wire.OK(string(v.Decision), v.Reason, string(v.Args)), err
			}
		}
	case wire.OpEvents:
		for _, s := range p.Subscribers {
			if s.Name == name {
				return s.serve(ctx, call, request[min(wire.HeaderLen, len(request)):]), nil
			}
		}
	}
	return nil, core.Errorf(core.ErrUnsupported, "the plugin has nothing for the request %q %q", op, name)
}

func (h *Handler) serve(ctx context.Context, op string, call *Call) (wire.Message, error) {
	if op == wire.OpHandle {
		result, err := h.Func(ctx, call)
		return wire.ResultReply(result), err
	}
	tools := h.Tools
	if h.ListTools != nil {
		var err error
		if tools, err = h.ListTools(ctx, call); err != nil {
			return nil, err
		}
	}
	list, err := json.Marshal(tools)
	return wire.OK(string(list)), err
}

// serve delivers events until one fails, so that the host knows which it was.
func (s Subscriber) serve(ctx context.Context, call *Call, events []string) (reply wire.Message) {
	done := 0
	var err error
	defer func() {
		if v := recover(); v != nil {
			err = panicked(v)
		}
		if reply = wire.OK(strconv.Itoa(done)); err != nil {
			reply = append(reply, err.Error())
		}
	}()
	for ; done < len(events); done++ {
		var event Event
		if event, err = core.ParseEvent(events[done]); err == nil {
			err = s.Func(ctx, call, event)
		}
		if err != nil {
			break
		}
	}
	return nil
}

func (p *Plugin) describe() (wire.Message, error) {
	d := wire.Description{API: wire.API}
	for _, h := range p.Handlers {
		if h.Schema == "" && h.args != nil {
			var err error
			if h.Schema, err = schemaOf(h.args); err != nil {
				return nil, fmt.Errorf("handler %q: %w", h.Kind, err)
			}
		}
		d.Handlers = append(d.Handlers, wire.Handler{Spec: h.Spec, ListsTools: h.ListTools != nil, DefaultTimeout: h.DefaultTimeout})
	}
	for _, g := range p.Guards {
		d.Guards = append(d.Guards, wire.Role{Name: g.Name, Kinds: g.Kinds, Priority: g.Priority})
	}
	for _, s := range p.Subscribers {
		d.Subscribers = append(d.Subscribers, wire.Role{Name: s.Name, Kinds: s.Kinds})
	}
	text, err := json.Marshal(d)
	return wire.OK(string(text)), err
}

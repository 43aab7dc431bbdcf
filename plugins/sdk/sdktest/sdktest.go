// Package sdktest runs a plugin against a fake host, in plain go test:
//
//	host := sdktest.New(t, greet.Plugin())
//	result, err := host.Handle("greet", `{"text":"world"}`)
//
// The fake host grants every permission and sets no limits. To try a plugin
// under its manifest, use ohfw plugin test.
package sdktest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// Host is a fake host for one plugin. Set its fields between calls. Its methods
// are safe for concurrent use.
type Host struct {
	Session   string            // "test" at first
	Workspace string            // an empty temporary folder at first
	Settings  any               // the [plugins.NAME] table: JSON text, a struct or a map
	Secrets   map[string]string // what Host.Secret finds
	HTTP      http.Handler      // answers every HTTP request; without one they are denied
	Events    []core.Event      // what Host.Events finds; an event's id is its index
	KV        map[string]string // the store for the session
	SharedKV  map[string]string // the store for all sessions

	t      testing.TB
	plugin sdk.Plugin
	roles  wire.Description

	starting sync.Mutex
	started  bool

	mu        sync.Mutex
	calls     int64
	published []core.Event
	logs      []string
	progress  []string
}

// New returns a host for p. The plugin starts on the first call, and closes when the test ends.
func New(t testing.TB, p sdk.Plugin) *Host {
	t.Helper()
	h := &Host{
		Session: "test", Workspace: t.TempDir(), t: t, plugin: p,
		Secrets: map[string]string{}, KV: map[string]string{}, SharedKV: map[string]string{},
	}
	reply, err := h.send(t.Context(), wire.Request(wire.OpDescribe, "", "", ""))
	if err == nil {
		err = json.Unmarshal([]byte(reply[0]), &h.roles)
	}
	if err != nil {
		t.Fatalf("the plugin cannot be loaded: %v", err)
	}
	t.Cleanup(func() {
		if err := h.Close(); err != nil {
			t.Errorf("closing the plugin: %v", err)
		}
	})
	return h
}

// Handle calls the handler of a kind. args is JSON text, a struct, a map or nil.
// Arguments that do not fit the schema fail with [core.ErrInvalidArguments].
func (h *Host) Handle(kind string, args any) (sdk.Result, error) {
	return h.HandleCall(h.t.Context(), core.Call{Kind: kind, Args: object(args)})
}

// HandleCall is [Host.Handle] with a context and a call of the test's choosing.
// The host fills in the session, workspace, source and id where they are zero.
func (h *Host) HandleCall(ctx context.Context, call core.Call) (sdk.Result, error) {
	i := slices.IndexFunc(h.roles.Handlers, func(s wire.Handler) bool { return s.Kind == call.Kind })
	if i < 0 {
		return sdk.Result{}, core.Errorf(core.ErrUnsupported, "the plugin has no handler for %q", call.Kind)
	}
	spec := h.roles.Handlers[i].Spec
	if spec.Unavailable != "" {
		return sdk.Result{}, core.Errorf(core.ErrHandlerFailed, "%s", spec.Unavailable)
	}
	if err := validate(spec.Schema, call.Args); err != nil {
		return sdk.Result{}, core.Errorf(core.ErrInvalidArguments, "invalid arguments for %q: %v", call.Kind, err)
	}
	reply, err := h.call(ctx, wire.CallRequest(wire.OpHandle, call.Kind, h.complete(call)))
	result := wire.ParseResult(reply)
	if bad := result.Extras.Check(); bad != nil {
		return sdk.Result{}, core.Errorf(core.ErrHandlerFailed, "the extras of the answer: %v", bad)
	}
	return result, err
}

// Guard asks the named guard about an action. A kind that it does not guard is allowed.
func (h *Host) Guard(name, kind string, args any) (sdk.Verdict, error) {
	if !covers(h.roles.Guards, name, kind) {
		return sdk.Verdict{Decision: core.Allow}, nil
	}
	reply, err := h.call(h.t.Context(), wire.CallRequest(wire.OpGuard, name, h.complete(core.Call{Kind: kind, Args: object(args)})))
	if err != nil {
		return sdk.Verdict{Decision: core.Deny, Reason: err.Error()}, err
	}
	return sdk.Verdict{Decision: core.Decision(reply[0]), Reason: reply[1], Args: core.Object(reply[2])}, nil
}

// Deliver appends events to [Host.Events] and gives the named subscriber those
// of its kinds, stopping at the first on which it fails.
func (h *Host) Deliver(name string, events ...core.Event) error {
	request := wire.Request(wire.OpEvents, name, h.Session, h.Workspace)
	for _, event := range events {
		text, err := h.record(event).MarshalJSON()
		if err != nil {
			return err
		}
		if covers(h.roles.Subscribers, name, event.Kind()) {
			request = append(request, string(text))
		}
	}
	reply, err := h.call(h.t.Context(), request)
	if len(reply) > 1 {
		return errors.New(reply[1])
	}
	return err
}

// Tools returns the tools that a handler lists now. None means the default: one
// tool with the kind's own name.
func (h *Host) Tools(kind string) (tools []core.Tool, err error) {
	reply, err := h.call(h.t.Context(), wire.Request(wire.OpTools, kind, h.Session, h.Workspace))
	if err == nil {
		err = json.Unmarshal([]byte(reply[0]), &tools)
	}
	return tools, err
}

// Published returns the events that the plugin has published.
func (h *Host) Published() []core.Event { return snapshot(h, &h.published) }

// Logs returns the plugin's log lines, such as "warn: slow reply host=example.com".
func (h *Host) Logs() []string { return snapshot(h, &h.logs) }

// Progress returns what the plugin has reported as progress.
func (h *Host) Progress() []string { return snapshot(h, &h.progress) }

// Close ends the session and closes the plugin. A later call starts it again.
func (h *Host) Close() error {
	h.starting.Lock()
	defer h.starting.Unlock()
	if !h.started {
		return nil
	}
	h.started = false
	_, ended := h.send(context.Background(), wire.Request(wire.OpEnd, "", h.Session, h.Workspace))
	_, closed := h.send(context.Background(), wire.Request(wire.OpClose, "", "", ""))
	return errors.Join(ended, closed)
}

func (h *Host) call(ctx context.Context, request wire.Message) (wire.Message, error) {
	var err error
	h.starting.Lock()
	if !h.started {
		_, err = h.send(ctx, wire.Request(wire.OpStart, "", "", ""))
		h.started = err == nil
	}
	h.starting.Unlock()
	if err != nil {
		return nil, err
	}
	return h.send(ctx, request)
}

func (h *Host) send(ctx context.Context, request wire.Message) (wire.Message, error) {
	ctx, end := context.WithCancel(ctx)
	defer end()
	return wire.Open(h.plugin.Serve(ctx, request, func(ctx context.Context, ask wire.Message) wire.Message {
		if ctx.Err() != nil {
			return wire.Fail(wire.ErrCallEnded)
		}
		fields, err := h.serve(ctx, request, ask)
		if err != nil {
			return wire.Fail(err)
		}
		return wire.OK(fields...)
	}))
}

func (h *Host) complete(call core.Call) *core.Call {
	h.mu.Lock()
	defer h.mu.Unlock()
	call.Session, call.Workspace = cmp.Or(call.Session, h.Session), cmp.Or(call.Workspace, h.Workspace)
	call.Source, call.ID = cmp.Or(call.Source, core.SourceAgent), cmp.Or(call.ID, h.calls)
	h.calls++
	return &call
}

// covers is false only for a role that exists and leaves the kind out.
func covers(roles []wire.Role, name, kind string) bool {
	return !slices.ContainsFunc(roles, func(r wire.Role) bool {
		return r.Name == name && len(r.Kinds) > 0 && !slices.Contains(r.Kinds, kind)
	})
}

func object(v any) core.Object {
	if text, ok := v.(string); ok {
		return core.Object(text)
	}
	return core.ObjectOf(v)
}

func validate(schema, args core.Object) error {
	var value map[string]any
	var parsed jsonschema.Schema
	if err := cmp.Or(args.Check(), args.Decode(&value), schema.Decode(&parsed)); err != nil {
		return err
	}
	resolved, err := parsed.Resolve(nil)
	if err != nil {
		return fmt.Errorf("the handler's schema: %w", err)
	}
	return resolved.Validate(value)
}

func snapshot[T any](h *Host, list *[]T) []T {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(*list)
}

func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

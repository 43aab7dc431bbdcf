// Package sdk is what plugin authors import. A plugin is a [Plugin] value in an
// ordinary package. A host links it in directly; to build it as a WASM module or
// a process, add a main package:
//
//	func init() { sdk.Register(greet.Plugin()) }
//	func main() { sdk.Main() }
package sdk

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"time"

	"github.com/ohfw/ohfw/core"
)

// The types that handlers, guards and subscribers exchange with the host.
type (
	// Result is a handler's answer.
	Result = core.Result
	// Verdict is a guard's answer.
	Verdict = core.Verdict
	// Event is an entry in a session's log.
	Event = core.Event
)

// Plugin lists what a plugin supplies. Everything is optional.
//
// A plugin starts on first use: Start runs, then any number of calls, then
// Close. A WASM plugin goes through this once for each instance, and an instance
// serves one call of one session at a time. Native and process plugins start
// once and are called concurrently. A plugin that crashed starts afresh, so
// lasting state belongs in [Host.KV].
type Plugin struct {
	// Name names a native plugin. Other plugins are named by their manifest.
	Name string

	Handlers    []Handler
	Guards      []Guard
	Subscribers []Subscriber

	// Start prepares the plugin. Its host belongs to no session. If it fails,
	// so does the call that needed it, and the next call tries again.
	Start func(ctx context.Context, host Host) error
	// EndSession releases what the plugin holds for a session that is closing.
	EndSession func(ctx context.Context, session string)
	// Close releases everything. It does not run if the plugin never started.
	Close func(ctx context.Context) error
}

// Call is one request to a plugin, with the host's services. Subscribers and
// tool lists get only its Session and Workspace.
type Call struct {
	core.Call
	Host
}

// Handler answers one kind of action. [Handle] makes one from a typed function.
type Handler struct {
	core.Spec
	Func func(ctx context.Context, call *Call) (Result, error)
	// ListTools, if set, replaces Spec.Tools. It is asked before each step of a
	// model, so it should answer from memory when nothing has changed.
	ListTools func(ctx context.Context, call *Call) ([]core.Tool, error)
	// DefaultTimeout is how long a handler with Spec.OwnTimeout works on an action
	// that names no timeout. The host's deadline falls ten minutes after it.
	DefaultTimeout time.Duration

	args reflect.Type // the source of Spec.Schema, if that is empty
}

// Handle returns a handler whose arguments are the struct A. Their schema comes
// from its json tags: a field is required unless it has omitempty or omitzero,
// and a jsonschema tag describes it to the model. The host refuses arguments that
// do not fit before fn runs. fn may fail with [core.Errorf] to choose the error id.
func Handle[A any](kind, description string, fn func(ctx context.Context, call *Call, args A) (Result, error)) Handler {
	decode := argsDecoder[A]()
	return Handler{
		Spec: core.Spec{Kind: kind, Description: description},
		args: reflect.TypeFor[A](),
		Func: func(ctx context.Context, call *Call) (Result, error) {
			var args A
			err := decode(call.Args, &args)
			if _, mistyped := errors.AsType[*json.UnmarshalTypeError](err); mistyped {
				args = *new(A)
				err = plainIntegers(call.Args).Decode(&args)
			}
			if err != nil {
				return Result{}, core.Errorf(core.ErrInvalidArguments, "Invalid arguments for %q: %s", kind, whyNot[A](call.Args, err))
			}
			return fn(ctx, call, args)
		},
	}
}

// Text returns a result that is only text, which may be empty.
func Text(content string) Result { return Result{Content: content, Extras: "{}"} }

// Guard judges actions before they run. A guard that fails denies.
type Guard struct {
	Name     string
	Kinds    []string // empty means every kind
	Priority int      // lower runs first
	Func     func(ctx context.Context, call *Call) (Verdict, error)
}

// Subscriber receives events in id order, at least once: the host keeps its
// place across restarts. An event on which Func keeps failing is reported and passed.
type Subscriber struct {
	Name  string
	Kinds []string // empty means every kind
	Func  func(ctx context.Context, call *Call, event Event) error
}

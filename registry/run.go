package registry

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"strconv"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/picture"
)

// run takes an action through its checks, guards and approval to its handler.
func (d *Dispatcher) run(j *job) (core.Event, error) {
	action := &j.action
	call := core.Call{
		Session: d.stream.Session(), Workspace: d.workspace, ID: action.ID, Kind: action.Action,
		Source: action.Source, Agent: action.Agent, Args: action.Args, Timeout: action.Timeout,
	}
	d.mu.Lock()
	question := j.question
	d.mu.Unlock()

	// approved is the last question to which the user said yes. An action that was
	// held before a restart is judged once it is decided, by the plugins that are loaded then.
	var approved *core.Event
	if j.resumed && question != nil {
		call.Args = question.Extras.Object("args")
		if yes, remark := d.await(j); !yes {
			return rejection(remark), nil
		}
		approved = question
	}
	// Plugins may change while the action is held, and then the new guards judge it too.
	for t := d.registry.current(); ; t = d.registry.current() {
		if err := d.admit(j, t, &call); err != nil {
			return core.Event{}, err
		}
		asks, err := d.judge(j, t, &call, approved != nil)
		if err != nil {
			return core.Event{}, err
		}
		if covers(approved, asks) {
			break
		}
		question, err := d.ask(j, asks, call.Args)
		if err != nil {
			return core.Event{}, err
		}
		if yes, remark := d.await(j); !yes {
			return rejection(remark), nil
		}
		approved = &question
		if d.registry.current() == t {
			break
		}
	}
	return d.handle(j, j.handler.Load(), call)
}

// admit finds the call's handler and checks its arguments.
func (d *Dispatcher) admit(j *job, t *table, call *core.Call) error {
	if err := d.gate(); err != nil {
		return core.Errorf(core.ErrDenied, "The action was not run, because %v.", err)
	}
	e := t.kinds[call.Kind]
	if j.handler.Store(e); e == nil {
		return t.unsupported(call.Kind)
	}
	if e.Unavailable != "" {
		return core.Errorf(core.ErrUnsupported, "The action %q is not available here: %s", call.Kind, e.Unavailable)
	}
	schema, err := e.schema()
	if err != nil {
		return err
	}
	valid, err := schema.glance(call.Args)
	if err == nil && !valid {
		args := call.Args
		err = d.within(j, DefaultGuardTimeout, func() error {
			return core.Errorf(core.ErrTimeout, "Checking the arguments took over %v; simplify the schema of %q.", DefaultGuardTimeout, e.Kind)
		}, func(context.Context) error { return schema.validate(args) })
	}
	if err != nil {
		return j.refusal(e, err)
	}
	return d.checkSecrets(j, call)
}

func (d *Dispatcher) handle(j *job, e *entry, call core.Call) (core.Event, error) {
	if err := prepare(j.ctx, e.Prepare); err != nil {
		return core.Event{}, err
	}
	if err := d.stream.Sync(); err != nil {
		return core.Event{}, err
	}
	timeout, setting := e.deadline(&call)
	var result core.Result
	err := d.within(j, timeout, func() error {
		return core.Errorf(core.ErrTimeout, "The handler %q gave no answer within %v%s. The action may or may not have taken effect.", e.plugin.Name, timeout, setting)
	}, func(ctx context.Context) (err error) {
		result, err = e.Handle(ctx, &call)
		return err
	})
	if err != nil {
		return core.Event{}, j.inCallersTerms(err)
	}
	return observe(e, result)
}

// ownTimeoutMargin is how long a handler with OwnTimeout has to report that it timed out.
const ownTimeoutMargin = 15 * time.Second

// deadline returns how long the call may take, and a remark on where that is set.
func (e *entry) deadline(call *core.Call) (time.Duration, string) {
	timeout := cmp.Or(e.Timeout, DefaultTimeout)
	if e.OwnTimeout {
		if s, err := strconv.ParseFloat(call.Args.Get("timeout"), 64); err == nil && s > 0 {
			call.Timeout = time.Duration(min(s, 1e9) * float64(time.Second))
		}
		if timeout > 0 {
			timeout = max(timeout, call.Timeout+ownTimeoutMargin)
		}
	} else if call.Timeout > 0 && (timeout < 0 || call.Timeout < timeout) {
		return call.Timeout, ` (the action's "timeout")`
	}
	if e.Setting == "" {
		return timeout, ""
	}
	return timeout, " (" + e.Setting + ")"
}

// observe turns a handler's result into its observation.
func observe(e *entry, result core.Result) (core.Event, error) {
	if result.Content == "" && result.Extras == "" && len(result.Images) == 0 {
		return core.Event{}, fmt.Errorf("the handler %q returned nothing; it must return content, extras or an error", e.plugin.Name)
	}
	if len(result.Images) > 0 {
		urls, err := dataURLs(result.Images)
		if err = cmp.Or(err, result.Extras.Check()); err != nil {
			return core.Event{}, fmt.Errorf("the handler %q returned a bad result: %w", e.plugin.Name, err)
		}
		result.Extras = result.Extras.With("image_urls", urls)
	}
	return core.NewObservation(e.Observation, result.Content, result.Extras), nil
}

// dataURLs checks images on entry, because one bad image in the log would make
// a provider refuse every later request.
func dataURLs(images [][]byte) ([]string, error) {
	var budget picture.Budget
	urls := make([]string, len(images))
	for i, data := range images {
		mediaType, err := budget.Check(data)
		if err != nil {
			return nil, fmt.Errorf("image %d: %w", i+1, err)
		}
		urls[i] = "data:" + mediaType + ";base64," + base64.StdEncoding.EncodeToString(data)
	}
	return urls, nil
}

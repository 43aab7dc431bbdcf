package registry

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/core"
)

// verdict is the extras of a guard_verdict observation.
type verdict struct {
	Guard string `json:"guard"`
	core.Verdict
	Kind string `json:"kind"` // of the action
}

// judge runs the guards and returns the verdicts that ask for approval. It may
// rewrite the call's arguments once, unless they are final already.
func (d *Dispatcher) judge(j *job, t *table, call *core.Call, final bool) ([]verdict, error) {
	var asks []verdict
	for _, g := range t.guards {
		if len(g.Kinds) > 0 && !slices.Contains(g.Kinds, call.Kind) {
			continue
		}
		v := verdict{Guard: g.Name, Verdict: d.check(j, g, *call)}
		if j.ctx.Err() != nil {
			return nil, context.Cause(j.ctx)
		}
		switch {
		case v.Decision == core.Allow || v.Decision == core.Rewrite && sameJSON(v.Args, call.Args):
		case v.Decision == core.Ask:
			asks = append(asks, v)
		case v.Decision == core.Rewrite && !final:
			if err := d.rewrite(j, t, call, v); err != nil {
				return nil, err
			}
			return d.judge(j, t, call, true)
		case v.Decision == core.Rewrite:
			return nil, d.deny(j, g.Name, "it rewrote arguments that were already rewritten or approved")
		case v.Decision == core.Deny:
			return nil, d.deny(j, g.Name, cmp.Or(v.Reason, "no reason given"))
		default:
			return nil, d.deny(j, g.Name, fmt.Sprintf("its decision %.40q is not allow, deny, ask or rewrite", v.Decision))
		}
	}
	return asks, nil
}

// check asks one guard. Any failure is a denial.
func (d *Dispatcher) check(j *job, g Guard, call core.Call) (v core.Verdict) {
	timeout := cmp.Or(max(g.Timeout, 0), DefaultGuardTimeout)
	err := prepare(j.ctx, g.Prepare)
	if err == nil {
		err = d.within(j, timeout, func() error {
			return d.deny(j, g.Name, fmt.Sprintf("it gave no verdict within %v", timeout))
		}, func(ctx context.Context) (err error) {
			v, err = g.Check(ctx, &call)
			return err
		})
	}
	if err != nil {
		return core.Verdict{Decision: core.Deny, Reason: "it failed: " + err.Error()}
	}
	return v
}

func sameJSON(a, b core.Object) bool {
	exactly := func(text core.Object, v *any) bool {
		dec := json.NewDecoder(strings.NewReader(string(cmp.Or(text, "{}"))))
		dec.UseNumber() // As floats, two large ids might be equal.
		return text.Check() == nil && dec.Decode(v) == nil
	}
	var x, y any
	return a == b || exactly(a, &x) && exactly(b, &y) && reflect.DeepEqual(x, y)
}

func (d *Dispatcher) rewrite(j *job, t *table, call *core.Call, v verdict) error {
	if err := v.Args.Check(); err != nil {
		return d.deny(j, v.Guard, "its rewritten arguments are not a JSON object: "+err.Error())
	}
	v.Args = cmp.Or(v.Args, "{}")
	stored, err := d.record(j, v)
	switch {
	case err != nil:
		return d.deny(j, v.Guard, "its rewritten arguments were refused: "+err.Error())
	case stored.Masked:
		return d.deny(j, v.Guard, "its rewrite holds a secret")
	}
	call.Args = v.Args
	return d.admit(j, t, call)
}

// deny records a denial and returns the action's error.
func (d *Dispatcher) deny(j *job, guard, reason string) error {
	// Whether or not this is stored, the error observation gives the reason.
	_, _ = d.record(j, verdict{Guard: guard, Verdict: core.Verdict{Decision: core.Deny, Reason: reason}})
	return core.Errorf(core.ErrDenied, "The guard %q denied this action: %s", guard, reason)
}

func (d *Dispatcher) record(j *job, v verdict) (core.Event, error) {
	if j.ctx.Err() != nil {
		return core.Event{}, context.Cause(j.ctx)
	}
	v.Kind = j.action.Action
	e := core.NewObservation(core.KindGuardVerdict, v.Reason, v)
	e.About, e.Agent = core.RefTo(j.action.ID), j.action.Agent
	return d.append(e)
}

package registry

import (
	"slices"
	"sync"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/arguments"
)

// Repairer returns a function that holds a model's arguments, a valid object, to the
// tool's schema. It converts each value that is of the wrong type but has one plain
// meaning. It refuses other faults, and arguments of the kind that the tool does not
// offer, with [core.ErrInvalidArguments]. Its result is ready for [Tool.Arguments].
//
// The function prepares the schema at its first call, and is safe for concurrent use.
func (t Tool) Repairer() func(given core.Object) (core.Object, error) {
	prepared := sync.OnceValue(t.newRepairer)
	return func(given core.Object) (core.Object, error) {
		repaired, err := prepared().repair(given)
		if err != nil {
			return "", invalidArguments(t.Name, err)
		}
		return repaired, nil
	}
}

type repairer struct {
	tool *arguments.Schema
	kind *schema // set if the tool narrows it
}

func (t Tool) newRepairer() *repairer {
	if t.Into != "" { // The arguments go to someone who has not heard of the common ones.
		return &repairer{tool: arguments.Compile(t.Schema)}
	}
	r := &repairer{tool: arguments.Compile(t.Schema, commonArgs...)}
	if t.narrowsKind() {
		r.kind, _ = t.entry.schema() // If that is broken, the dispatcher says so.
	}
	return r
}

// narrowsKind reports whether a tool lists its own choice of arguments, and invites no others.
func (t Tool) narrowsKind() bool {
	if t.entry == nil || t.Schema == t.entry.Schema || t.Schema.Get("properties") == "" {
		return false
	}
	additional := t.Schema.Get("additionalProperties")
	return (additional == "" || additional == "false") && t.Schema.Get("patternProperties") == ""
}

// wrappers are the names under which models send all of their arguments as one.
var wrappers = []string{"arguments", "parameters", "args", "input"}

func (r *repairer) repair(given core.Object) (core.Object, error) {
	repaired, err := r.fit(given)
	if err == nil {
		return repaired, nil
	}
	for _, name := range wrappers {
		if given.Get(name) == "" || r.tool.Lists(name) || !hasOneField(given) {
			continue
		}
		inner, notObject := arguments.Parse(given.Get(name))
		if notObject == nil {
			return r.fit(inner)
		}
	}
	return "", err
}

func hasOneField(o core.Object) bool {
	fields := 0
	for range o.All() {
		fields++
	}
	return fields == 1
}

func (r *repairer) fit(given core.Object) (core.Object, error) {
	if r.kind != nil {
		for name, value := range given.All() {
			if r.withholds(name, value == "null") {
				return "", r.tool.Unknown(name)
			}
		}
	}
	return r.tool.Repair(given)
}

// withholds reports whether an argument is not the tool's, and the kind would act on it or refuse it.
func (r *repairer) withholds(name string, null bool) bool {
	if r.tool.Lists(name) || slices.Contains(commonArgs, name) || r.kind.ignores(name, null) {
		return false
	}
	return r.kind.closed || r.kind.words().Lists(name)
}

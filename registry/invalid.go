package registry

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/arguments"
)

// invalidFor starts the error for arguments that do not fit. The SDK starts its own alike.
const invalidFor = "Invalid arguments for %q: "

func invalidArguments(name string, why any) error {
	return core.Errorf(core.ErrInvalidArguments, invalidFor+"%v", name, why)
}

// tool returns the name of the tool that a model called, or "" if the action names only its kind.
func (j *job) tool() string {
	return j.action.More.Object(core.FieldToolCall).String("function_name")
}

// refusal words a refusal by the kind's schema. It lists the kind's arguments only
// to a caller who may pass them all.
func (j *job) refusal(e *entry, why error) error {
	name := j.tool()
	offersAll := func(t Tool) bool { return t.Name == name && t.Into == "" && !t.narrowsKind() }
	refusal, worded := errors.AsType[*arguments.Refusal](why)
	if worded && name != "" && !slices.ContainsFunc(e.tools, offersAll) {
		return invalidArguments(name, refusal.Fault)
	}
	return invalidArguments(cmp.Or(name, e.Kind), why)
}

// inCallersTerms puts the tool's name in place of the kind where a handler refuses
// its arguments. A handler knows only the kind.
func (j *job) inCallersTerms(err error) error {
	if j.tool() == "" || !errors.Is(err, core.ErrInvalidArguments) {
		return err
	}
	why, namesKind := strings.CutPrefix(err.Error(), fmt.Sprintf(invalidFor, j.action.Action))
	if !namesKind {
		return err
	}
	return invalidArguments(j.tool(), why)
}

package agent

import (
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/arguments"
	"github.com/ohfw/ohfw/internal/rawjson"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/registry"
)

// resolve returns the action that a call asks for, or what to tell the model instead.
// It rewrites the call as far as it could read it, for the log and for later requests.
// cut says that the reply ended within the call.
func (box *toolbox) resolve(call *llm.ToolCall, cut bool, r *registry.Registry) (kind string, args core.Object, err error) {
	tool := box.find(call.Name)
	if tool == nil {
		return "", "", box.unknown(call.Name)
	}
	call.Name = tool.Name
	if len(call.Arguments) > maxArguments {
		return "", "", errLargeCall
	}
	given, err := arguments.Parse(call.Arguments)
	switch {
	case cut && (err != nil || given == "{}"):
		return "", "", core.Errorf(core.ErrTooLarge, cutCall)
	case err != nil:
		return "", "", core.Errorf(core.ErrInvalidArguments, "The call did not run, because its arguments are not a JSON object: %v. Call %s again with valid JSON.", err, call.Name)
	}
	call.Arguments = string(given)
	given, err = tool.accept(given)
	if err != nil {
		return "", "", err
	}
	call.Arguments = string(given)
	kind, args = tool.action(given, r)
	return kind, args, nil
}

const maxArguments = core.MaxEventSize / 4

var errLargeCall = core.Errorf(core.ErrTooLarge, "The call did not run, because its arguments are over 4 MiB. Do the work in smaller calls.")

// accept returns a model's arguments as the tool's schema has them.
func (o *offer) accept(given core.Object) (core.Object, error) {
	switch {
	case core.IsNotice(o.Kind) && given == "{}": // An agent may end without a word.
		return given, nil
	case o.Kind == core.KindBrowseInteractive && given.String("code") != "" && given.Get("browser_actions") == "":
		given = given.Without("code").With("browser_actions", given.String("code")) // as OpenHands' tool has it
	}
	repaired, err := o.repair(given)
	if len(repaired) > maxArguments {
		return "", errLargeCall
	}
	return repaired, err
}

// action returns the kind and the arguments of the action for a call.
func (o *offer) action(given core.Object, r *registry.Registry) (string, core.Object) {
	switch {
	case o.Kind == core.KindFinish:
		return o.Kind, core.ObjectOf(core.FinishArgs{FinalThought: given.String("message")})
	case o.Kind == core.KindReject:
		return o.Kind, core.ObjectOf(core.RejectArgs{Outputs: core.Object("").With("reason", given.String("reason"))})
	case o.Kind == core.KindCondensationRequest:
		return o.Kind, "{}"
	case o.Kind == core.KindEdit && given.String("command") == core.EditView && r.Supports(core.KindRead):
		var read rawjson.Builder
		for name, value := range given.All() {
			if (name == "path" || name == "view_range") && value != "null" {
				read = read.Field(name, value)
			}
		}
		return core.KindRead, read.Text("impl_source", "oh_aci").Object()
	}
	return o.Kind, o.Arguments(given)
}

// Package think is the built-in plugin that gives a model room to reason.
package think

import (
	"context"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
)

const description = "Write down your reasoning before a hard step, such as weighing fixes or reading a confusing result. " +
	"It runs nothing and changes nothing."

// Plugin returns the plugin "think", which handles the kind think. The thought
// is already in the log, as the action's argument.
func Plugin() sdk.Plugin {
	return sdk.Plugin{Name: "think", Handlers: []sdk.Handler{
		sdk.Handle(core.KindThink, description, func(context.Context, *sdk.Call, core.ThinkArgs) (sdk.Result, error) {
			return sdk.Text("Your thought has been logged."), nil
		}),
	}}
}

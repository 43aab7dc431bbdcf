// Package think is a plugin that answers the think action in place of the built-in handler.
package think

import (
	"context"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// Plugin returns the plugin.
func Plugin() sdk.Plugin {
	return sdk.Plugin{
		Name:     "wasm-think",
		Handlers: []sdk.Handler{sdk.Handle(core.KindThink, "Write down a line of reasoning. It changes nothing.", think)},
	}
}

func think(context.Context, *sdk.Call, core.ThinkArgs) (sdk.Result, error) {
	return sdk.Text("Your thought has been logged."), nil
}

// Command doctor is a plugin that does not start if its settings say so.
package main

import (
	"context"
	"errors"

	"github.com/ohfw/ohfw/plugins/sdk"
)

func start(_ context.Context, host sdk.Host) error {
	var settings struct{ Refuse string }
	if err := host.Settings(&settings); err != nil || settings.Refuse == "" {
		return err
	}
	return errors.New(settings.Refuse)
}

func ping(context.Context, *sdk.Call, struct{}) (sdk.Result, error) { return sdk.Text("pong"), nil }

func init() {
	sdk.Register(sdk.Plugin{Name: "patient", Start: start, Handlers: []sdk.Handler{sdk.Handle("ping", "Answers.", ping)}})
}

func main() { sdk.Main() }

// Command echo is the plugin that the process row calls.
package main

import (
	"context"

	"github.com/ohfw/ohfw/plugins/sdk"
)

type args struct {
	Text string `json:"text"`
}

func echo(_ context.Context, _ *sdk.Call, a args) (sdk.Result, error) { return sdk.Text(a.Text), nil }

func init() {
	sdk.Register(sdk.Plugin{Handlers: []sdk.Handler{sdk.Handle("echo", "Repeat a text.", echo)}})
}

func main() { sdk.Main() }

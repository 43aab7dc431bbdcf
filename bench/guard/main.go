// Command guard is the plugin that the wasm-sessions row loads, in two runtimes.
package main

import (
	"context"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
)

func judge(_ context.Context, call *sdk.Call) (sdk.Verdict, error) {
	if strings.Contains(call.Args.String("thought"), "forbidden") {
		return sdk.Verdict{Decision: core.Deny, Reason: "that is forbidden"}, nil
	}
	return sdk.Verdict{Decision: core.Allow}, nil
}

func init() {
	sdk.Register(sdk.Plugin{Guards: []sdk.Guard{{Kinds: []string{core.KindThink}, Func: judge}}})
}

func main() { sdk.Main() }

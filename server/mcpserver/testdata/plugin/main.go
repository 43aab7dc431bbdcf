// Command plugin is a process plugin for the tests of ohfw mcp.
package main

import (
	"context"
	"fmt"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// kind is changed by the linker, to make a second version.
var kind = "greet"

type args struct {
	Name string `json:"name"`
}

func greet(_ context.Context, _ *sdk.Call, a args) (sdk.Result, error) {
	fmt.Println("noise on stdout")
	return sdk.Text(kind + " " + a.Name), nil
}

func wait(ctx context.Context, call *sdk.Call, _ struct{}) (sdk.Result, error) {
	call.Progress("waiting\n")
	<-ctx.Done()
	return sdk.Result{}, ctx.Err()
}

func guard(_ context.Context, call *sdk.Call) (sdk.Verdict, error) {
	if call.Args.String("name") == "stranger" {
		return sdk.Verdict{Decision: core.Ask, Reason: "nobody knows them"}, nil
	}
	return sdk.Verdict{Decision: core.Allow}, nil
}

func init() {
	sdk.Register(sdk.Plugin{
		Handlers: []sdk.Handler{sdk.Handle(kind, "Greet someone.", greet), sdk.Handle("wait", "Wait until cancelled.", wait)},
		Guards:   []sdk.Guard{{Name: "strangers", Func: guard}},
	})
}

func main() { sdk.Main() }

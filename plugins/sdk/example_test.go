package sdk_test

import (
	"context"
	"fmt"
	"strings"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
)

func Example() {
	type args struct {
		Name string `json:"name" jsonschema:"whom to greet"`
	}
	greeter := sdk.Plugin{
		Name: "greeter",
		Handlers: []sdk.Handler{sdk.Handle("greet", "Greets someone.", func(_ context.Context, _ *sdk.Call, a args) (sdk.Result, error) {
			return sdk.Text("Hello, " + a.Name), nil
		})},
		Guards: []sdk.Guard{{Name: "manners", Kinds: []string{"greet"}, Func: func(_ context.Context, call *sdk.Call) (sdk.Verdict, error) {
			if strings.Contains(call.Args.String("name"), "!") {
				return sdk.Verdict{Decision: core.Deny, Reason: "no shouting"}, nil
			}
			return sdk.Verdict{Decision: core.Allow}, nil
		}}},
	}

	ctx := context.Background()
	host, _ := ohfw.Open(ctx, ohfw.Config{Plugins: []sdk.Plugin{greeter}})
	defer host.Close(ctx)
	session, _ := host.Session(ctx, ohfw.SessionConfig{})
	for _, name := range []string{"world", "WORLD!"} {
		answer, _ := session.Do(ctx, "greet", args{name})
		fmt.Println(answer.Content)
	}
	// Output:
	// Hello, world
	// The guard "manners" denied this action: no shouting
}

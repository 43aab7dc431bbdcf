// Command guest is the campaign's plugin, built both as a module and as a process.
package main

import (
	"context"
	"errors"
	"os"
	"runtime"
	"strconv"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
)

type args struct {
	Token string `json:"token"`
	Then  string `json:"then,omitempty"`
}

// act has its side effect, which is to publish the token, and then does as it is told.
func act(ctx context.Context, call *sdk.Call, a args) (sdk.Result, error) {
	if a.Then == "pid" {
		namespace, err := os.Readlink("/proc/self/ns/pid")
		return sdk.Text(strconv.Itoa(os.Getpid()) + " " + namespace), err
	}
	if _, err := call.Publish(core.NewObservation("effect", a.Token, nil)); err != nil {
		return sdk.Result{}, err
	}
	switch a.Then {
	case "fail":
		return sdk.Result{}, errors.New("told to fail")
	case "panic":
		panic("told to panic")
	case "wait":
		select {
		case <-ctx.Done():
		case <-time.After(time.Hour):
		}
	}
	return sdk.Text(a.Token), nil
}

func judge(_ context.Context, call *sdk.Call) (sdk.Verdict, error) {
	decision := core.Decision(call.Args.String("then"))
	if decision == core.Rewrite {
		return sdk.Verdict{Decision: decision, Args: core.ObjectOf(args{call.Args.String("token"), string(core.Allow)})}, nil
	}
	return sdk.Verdict{Decision: decision}, nil
}

func see(_ context.Context, call *sdk.Call, e sdk.Event) error {
	seen := core.NewObservation("seen", "", nil)
	seen.About = core.RefTo(e.ID)
	_, err := call.Publish(seen)
	return err
}

func init() {
	name := "process"
	if runtime.GOOS == "wasip1" {
		name = "wasm"
	}
	sdk.Register(sdk.Plugin{
		Handlers:    []sdk.Handler{sdk.Handle(name, "Has a side effect.", act)},
		Guards:      []sdk.Guard{{Name: "gate", Kinds: []string{"gated_" + name}, Func: judge}},
		Subscribers: []sdk.Subscriber{{Name: "notes", Kinds: []string{"note_" + name}, Func: see}},
	})
}

func main() { sdk.Main() }

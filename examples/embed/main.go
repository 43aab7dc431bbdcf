// Command embed runs ohfw inside a Go program, with a handler and a subscriber of its own.
package main

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/plugins/sdk"
)

type shoutArgs struct {
	Text string `json:"text"`
}

func main() {
	ctx := context.Background()
	shout := sdk.Handle("shout", "Repeats text in capitals.", func(_ context.Context, _ *sdk.Call, args shoutArgs) (sdk.Result, error) {
		return sdk.Text(strings.ToUpper(args.Text)), nil
	})
	host := must(ohfw.Open(ctx, ohfw.Config{Plugins: []sdk.Plugin{{Name: "loud", Handlers: []sdk.Handler{shout}}}}))
	defer host.Close(ctx) // waits for subscribers

	session := must(host.Session(ctx, ohfw.SessionConfig{}))
	must(session.Subscribe("printer", func(_ context.Context, e sdk.Event) error {
		_, err := fmt.Println(e.ID, e.Source, e.Kind(), string(e.Args)+e.Content)
		return err
	}))
	must(session.Do(ctx, "shout", shoutArgs{Text: "hello"}))
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

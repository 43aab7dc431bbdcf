package plugins_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/examples/process-wordcount/wordcount"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

func Example() {
	ctx := context.Background()
	var kinds registry.Registry
	manager := plugins.New(plugins.Config{Registry: &kinds})
	defer manager.Close(ctx)
	// manager.LoadDir(ctx, "examples/process-wordcount") would run it as a process.
	if err := manager.Add(wordcount.Plugin()); err != nil {
		log.Fatal(err)
	}

	session, err := stream.Open(ctx, stream.Config{Store: stream.NewMemoryStore(), Session: "demo"})
	if err != nil {
		log.Fatal(err)
	}
	if err := manager.StartSession(session, ""); err != nil {
		log.Fatal(err)
	}
	defer manager.EndSession(ctx, "demo")
	defer session.Close(ctx)
	dispatcher, err := kinds.Attach(ctx, session, "")
	if err != nil {
		log.Fatal(err)
	}
	defer dispatcher.Close()

	answer, err := dispatcher.Do(ctx, core.NewAction(core.SourceUser, "wordcount", wordcount.Args{Text: "one two three"}))
	fmt.Println(answer.Handler, answer.Content, err)
	// Output: process-wordcount 3 words <nil>
}

package agent_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

func Example() {
	run(agent.Config{Model: llmtest.New(llmtest.Call("finish", `{"message":"Nothing to fix."}`))})
	// Output: finished: Nothing to fix.
}

func ExampleFunc() {
	parrot := agent.Func(func(_ context.Context, view *agent.View) ([]core.Event, error) {
		task := view.Messages[0].Text
		return []core.Event{core.NewAction(core.SourceAgent, core.KindFinish, core.FinishArgs{FinalThought: task})}, nil
	})
	run(agent.Config{Agent: parrot})
	// Output: finished: Fix the build.
}

func run(cfg agent.Config) {
	ctx := context.Background()
	s, err := stream.Open(ctx, stream.Config{Store: stream.NewMemoryStore(), Session: "demo"})
	check(err)
	defer func() { check(s.Close(ctx)) }()
	var tools registry.Registry
	dispatcher, err := tools.Attach(ctx, s, "")
	check(err)
	defer dispatcher.Close()
	controller, err := agent.Attach(ctx, s, dispatcher, &tools, cfg)
	check(err)
	defer controller.Close()

	_, err = s.Append(core.NewAction(core.SourceUser, core.KindMessage, core.MessageArgs{Content: "Fix the build."}))
	check(err)
	status, err := controller.Wait(ctx)
	check(err)
	fmt.Printf("%s: %s\n", status.Cause, status.Result)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

package provider_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/llm/provider"
)

func Example() {
	server := llmtest.NewServer(llmtest.Turn{Fail: llm.ErrRateLimit}, llmtest.Say("Hello, world."))
	defer server.Close()

	model, err := provider.Open(server.Config("anthropic/claude-sonnet-5-6"))
	if err != nil {
		log.Print(err)
		return
	}
	_, err = model.Generate(context.Background(), &llm.Request{
		Messages: []llm.Message{{Role: llm.RoleUser, Text: "Greet me."}},
		OnText:   func(text string) { fmt.Print(text) },
		OnRetry:  func(r llm.Retry) { fmt.Println("retrying after", r.Cause.ID) },
	})
	if err != nil {
		log.Print(err)
	}
	// Output:
	// retrying after llm_rate_limit
	// Hello, world.
}

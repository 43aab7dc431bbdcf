package anthropic_test

import (
	"context"
	"fmt"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/anthropic"
	"github.com/ohfw/ohfw/llm/llmtest"
)

func Example() {
	server := llmtest.NewServer(llmtest.Turn{Thinking: "Six sevens.", Text: "42"})
	defer server.Close()

	model, _ := anthropic.New(llm.Config{Model: "claude-opus-5", BaseURL: server.URL, ReasoningEffort: "high"})
	reply, err := model.Generate(context.Background(), &llm.Request{Messages: []llm.Message{{Role: llm.RoleUser, Text: "6 × 7?"}}})
	// The thinking is in reply.State, which goes back with the message.
	fmt.Println(reply.Text, reply.State != nil, err)
	// Output: 42 true <nil>
}

package openai_test

import (
	"context"
	"fmt"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/llm/openai"
)

func Example() {
	server := llmtest.NewServer(llmtest.Call("execute_bash", `{"command":"ls"}`))
	defer server.Close()

	model, _ := openai.New(llm.Config{Model: "qwen3", BaseURL: server.URL})
	reply, err := model.Generate(context.Background(), &llm.Request{
		Messages: []llm.Message{{Role: llm.RoleUser, Text: "What is here?"}},
		Tools:    []llm.Tool{{Name: "execute_bash", Schema: []byte(`{"properties":{"command":{"type":"string"}}}`)}},
	})
	fmt.Println(reply.ToolCalls, err)
	// Output: [{call_1 execute_bash {"command":"ls"}}] <nil>
}

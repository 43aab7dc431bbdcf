package llm_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/ohfw/ohfw/llm"
)

func Example() {
	// A model of your own is one function.
	var model llm.Model = llm.Func(func(_ context.Context, req *llm.Request) (*llm.Reply, error) {
		text := req.Messages[len(req.Messages)-1].Text
		if len(text) > 10 {
			return nil, &llm.Error{ID: llm.ErrOverflow, Message: "over 10 bytes"}
		}
		return &llm.Reply{Message: llm.Message{Role: llm.RoleAssistant, Text: text}}, nil
	})
	_, err := model.Generate(context.Background(), &llm.Request{Messages: []llm.Message{{Role: llm.RoleUser, Text: "rather too long"}}})
	fmt.Println(errors.Is(err, llm.ErrOverflow), llm.IDOf(err), err)
	// Output: true llm_context_overflow over 10 bytes
}

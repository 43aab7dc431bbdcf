package provider_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/llm/provider"
)

func TestTooManyToolsNamesTheRemedy(t *testing.T) {
	server := llmtest.NewServer(llmtest.Say("hello"))
	defer server.Close()
	model, err := provider.Open(server.Config("openai/m"))
	if err != nil {
		t.Fatal(err)
	}
	defer model.(io.Closer).Close()
	request := &llm.Request{Messages: []llm.Message{{Role: llm.RoleUser, Text: "hi"}}}
	for i := range 129 {
		request.Tools = append(request.Tools, llm.Tool{Name: fmt.Sprint("tool", i), Schema: []byte(`{"type":"object"}`)})
	}
	if _, err := model.Generate(t.Context(), request); !errors.Is(err, llm.ErrBadRequest) || !strings.Contains(err.Error(), "offer fewer tools") {
		t.Errorf("got %v", err)
	}
}

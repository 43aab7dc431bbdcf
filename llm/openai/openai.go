// Package openai is a model behind the Chat Completions API: OpenAI's own, or that of
// Ollama, vLLM, llama.cpp, OpenRouter, DeepSeek, Gemini and the like.
//
// Package llm/provider opens it from a "provider/NAME" string. Use this one directly
// to leave the other SDK out of a program.
package openai

import (
	"context"
	"net/http"
	"strings"

	sdk "github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/ssestream"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/internal/remote"
)

// New returns the model that the server calls cfg.Model, with no provider prefix. It
// makes no request. The model is an [io.Closer], which releases idle connections.
func New(cfg llm.Config) (llm.Model, error) {
	return remote.New(cfg, remote.API{Name: "openai", Suffixes: []string{"/chat/completions"}, ValidID: validID, Write: write, Stream: stream})
}

// validID allows OpenAI's 40 characters, and the longer ids in which a LiteLLM proxy
// carries thought signatures.
func validID(id string) bool {
	return id != "" && (len(id) <= 40 || strings.Contains(id, "__thought__"))
}

func stream(ctx context.Context, a *remote.Attempt, body []byte) (*llm.Reply, error) {
	// Unlike NewClient, a literal reads no environment variable.
	client := sdk.Client{Options: []option.RequestOption{
		option.WithBaseURL(a.BaseURL), option.WithAPIKey(a.Key), option.WithHTTPClient(a), option.WithMaxRetries(0),
	}}
	var resp *http.Response
	if err := client.Post(ctx, "chat/completions", body, &resp); err != nil {
		return nil, err
	}
	r := reader{Attempt: a}
	return r.read(ssestream.NewDecoder(resp))
}

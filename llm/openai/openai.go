// Package openai is a model behind one of OpenAI's protocols, Chat Completions or
// Responses. Ollama, vLLM, llama.cpp, OpenRouter, DeepSeek, Gemini and others speak them too.
//
// Package llm/provider opens it from a "provider/NAME" string.
package openai

import (
	"cmp"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/internal/chat"
	"github.com/ohfw/ohfw/llm/internal/remote"
	"github.com/ohfw/ohfw/llm/internal/responses"
)

// New returns the model that the server calls cfg.Model, with no provider prefix. It
// makes no request. The model is an [io.Closer], which releases idle connections.
func New(cfg llm.Config) (llm.Model, error) {
	cfg.CustomLLMProvider = cmp.Or(cfg.CustomLLMProvider, "openai")
	protocol, err := remote.Protocol(cfg)
	if err != nil {
		return nil, err
	}
	if protocol == remote.Responses {
		return remote.New(cfg, responses.API())
	}
	return remote.New(cfg, chat.API())
}

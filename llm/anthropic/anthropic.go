// Package anthropic is a model behind Anthropic's Messages API, with thinking and
// prompt caching.
//
// Package llm/provider opens it from a "provider/NAME" string.
package anthropic

import (
	"cmp"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/internal/prompt"
	"github.com/ohfw/ohfw/llm/internal/remote"
)

// New returns the model that the server calls cfg.Model, with no provider prefix. It
// makes no request. The model is an [io.Closer], which releases idle connections.
func New(cfg llm.Config) (llm.Model, error) {
	cfg.CustomLLMProvider = cmp.Or(cfg.CustomLLMProvider, "anthropic")
	return remote.New(cfg, remote.API{
		Protocol: remote.Anthropic, Owner: "anthropic", Path: "v1/messages",
		Rules: prompt.Rules{ValidID: prompt.Identifier},
		Write: write, Read: read,
	})
}

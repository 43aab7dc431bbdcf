// Package chat is OpenAI's Chat Completions protocol, with the extensions of the
// servers that imitate it.
package chat

import (
	"strings"

	"github.com/ohfw/ohfw/llm/internal/prompt"
	"github.com/ohfw/ohfw/llm/internal/remote"
)

// API returns the protocol.
func API() remote.API {
	return remote.API{
		Protocol: remote.Chat, Owner: "openai", Path: "chat/completions",
		Rules: prompt.Rules{ValidID: validID, OnlyUserImages: true},
		Write: write, Read: read,
	}
}

// validID allows OpenAI's 40 characters, and the longer ids in which a LiteLLM proxy
// carries thought signatures.
func validID(id string) bool {
	return id != "" && (len(id) <= 40 || strings.Contains(id, "__thought__"))
}

// Package responses is OpenAI's Responses protocol. The server stores nothing: each
// request holds the whole conversation, with its reasoning encrypted.
package responses

import (
	"encoding/json"

	"github.com/ohfw/ohfw/llm/internal/prompt"
	"github.com/ohfw/ohfw/llm/internal/remote"
)

// API returns the protocol.
func API() remote.API {
	return remote.API{
		Protocol: remote.Responses, Owner: "responses", Path: "responses",
		Rules: prompt.Rules{ValidID: func(id string) bool { return id != "" && len(id) <= 64 }},
		Write: write, Read: read,
	}
}

// The types of item.
const (
	messageItem   = "message"
	callItem      = "function_call"
	reasoningItem = "reasoning"
)

// mark is what is kept of one item of a reply; a list of them is the State. Messages and
// calls are only marked, so that every item goes back in its place.
type mark struct {
	Type string `json:"type"`
	ID   string `json:"id,omitempty"`

	// Of a message.
	Phase string `json:"phase,omitempty"`
	Size  int    `json:"size,omitempty"` // bytes of the reply's text

	// Of reasoning.
	Encrypted string          `json:"encrypted_content,omitempty"`
	Summary   json.RawMessage `json:"summary,omitempty"`
	Content   json.RawMessage `json:"content,omitempty"` // from a server that does not encrypt
}

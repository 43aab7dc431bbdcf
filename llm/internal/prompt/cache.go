package prompt

import (
	"encoding/json"

	"github.com/ohfw/ohfw/llm"
)

// CacheMark returns the cache_control that asks for a prompt to be cached up to that point.
func CacheMark() json.RawMessage { return json.RawMessage(`{"type":"ephemeral"}`) }

// EndsCache reports whether an exchange gets a mark at its end. The last one does. So does
// the end of the previous prompt, since Claude looks back only 20 blocks from a mark.
func EndsCache(i int, exchanges [][]llm.Message) bool { return i >= len(exchanges)-2 }

package remote

import (
	"fmt"

	"github.com/ohfw/ohfw/llm"
)

// shortCount returns a warning if a server has counted far fewer tokens than a prompt
// must have. Ollama, for one, cuts a prompt to fit its window and reports no error.
func shortCount(req *llm.Request, counted int64, bodySize int) string {
	const margin = 1000
	if counted <= 0 || int64(bodySize) < 4*(counted+margin) { // Most prompts need no closer look.
		return ""
	}
	least := leastTokens(req.System)
	for _, t := range req.Tools {
		least += leastTokens(t.Description) + leastTokens(string(t.Schema))/2 // Templates shorten schemas.
	}
	for _, m := range req.Messages {
		least += leastTokens(m.Text)
		for _, c := range m.ToolCalls {
			least += leastTokens(c.Arguments)
		}
	}
	if least < counted+max(counted/8, margin) {
		return ""
	}
	return fmt.Sprintf("the server counted %d tokens in a prompt of more than %d, so the model probably did not see all of it; "+
		"give the server a larger context window (for Ollama, set OLLAMA_CONTEXT_LENGTH), or set [llm] max_input_tokens below it", counted, least)
}

// leastTokens returns a count that no tokenizer stays far below: one for each word,
// and one more for every ten bytes of it.
func leastTokens(text string) (tokens int64) {
	length := 0 // of the word so far
	for i := range len(text) {
		c := text[i] | 0x20 // in lower case
		if c < 0x80 && (c < 'a' || c > 'z') && (text[i] < '0' || text[i] > '9') {
			length = 0
			continue
		}
		if length%10 == 0 {
			tokens++
		}
		length++
	}
	return tokens
}

package remote

import (
	"errors"
	"net/http"
	"strings"

	"github.com/ohfw/ohfw/llm"
)

// Quirks is a set of ways in which a server departs from its protocol. Some are known
// beforehand. The others are learned from a refusal, once for each model.
type Quirks uint64

// The quirks.
const (
	NoStreamOptions     Quirks = 1 << iota
	NoCacheMarks               // cache_control
	NoCacheKey                 // prompt_cache_key
	NoInclude                  // the request for encrypted reasoning
	NoReasoningFields          // an earlier reply's reasoning_content and the like
	MaxCompletionTokens        // is the name of the output limit
	alternates                 // the user may not speak straight after a tool
	shortIDs                   // a call's id has nine letters and digits
	opensThinking              // a reply starts as reasoning, with no tag to say so
)

// workarounds has the words by which a refusal points at each quirk.
var workarounds = []struct {
	quirk  Quirks
	words  []string
	change string
}{
	{NoStreamOptions, []string{"stream_options", "include_usage"}, "without stream_options"},
	{NoCacheMarks, []string{"cache_control"}, "without cache_control"},
	{NoCacheKey, []string{"prompt_cache_key"}, "without prompt_cache_key"},
	{NoInclude, []string{"encrypted content is not supported", "'include'", `"include"`}, "without asking for encrypted reasoning"},
	{NoReasoningFields, []string{"reasoning_content", "reasoning_details", "'reasoning'", `"reasoning"`}, "without earlier reasoning"},
	{MaxCompletionTokens, []string{"use 'max_completion_tokens'"}, "with max_completion_tokens"},
	{alternates, []string{"after role 'tool'", "roles must alternate"}, "with the assistant between a tool and the user"},
	{shortIDs, []string{"with a length of 9"}, "with shorter call ids"},
}

func (m *Model) knownQuirks() (known Quirks) {
	if m.Uses("mistral") {
		known |= NoStreamOptions // It reports usage unasked.
	}
	if m.Uses("mistral") || strings.Contains(strings.ToLower(m.Config.Model), "stral") { // Mistral, Devstral and so on, wherever they run
		known |= alternates | shortIDs
	}
	if m.Host.Name == "openai" || m.Uses("azure") || m.Known.SamplesOnlyWithoutReasoning {
		known |= MaxCompletionTokens
	}
	return known
}

// adapt changes the request after a refusal that it can get round, and says so in e.
// Every change can be made only so often.
func (j *job) adapt(cause error, e *llm.Error) bool {
	r, refused := errors.AsType[*refusal](cause)
	switch {
	case !refused:
		return false
	case e.Status == http.StatusUnauthorized && j.tokens != nil && j.refusedToken == "":
		j.refusedToken = j.token
		e.Message = "the server refused the OAuth token; refreshing it"
		return true
	case e.ID != llm.ErrBadRequest && e.ID != llm.ErrServer:
		return false
	}
	change := j.workAround(r)
	if change == "" {
		return false
	}
	e.Message = j.describe(r) + "; sending the request again " + change
	return true
}

// workAround encodes a request that avoids what was refused, and returns how it differs, or "".
func (j *job) workAround(r *refusal) string {
	refused := j.body
	differs := func() bool { return j.encode() == nil && string(j.body) != string(refused) }
	if j.hasState && r.mentions("signature", "`thinking`", "thinking block", "could not be verified", "could not be decrypted", "required following item", "required 'reasoning'", "not persisted") {
		j.noState = true
		j.body = nil
		return "without earlier reasoning"
	}
	for _, w := range workarounds {
		if j.allowFor&w.quirk != 0 || !r.mentions(w.words...) {
			continue
		}
		j.allowFor |= w.quirk
		if differs() {
			return w.change
		}
		j.allowFor &^= w.quirk
	}
	if j.images.count > 0 && r.mentions("image", "multimodal", " vision") {
		j.body = nil
		return j.sendFewerImages(r)
	}
	return ""
}

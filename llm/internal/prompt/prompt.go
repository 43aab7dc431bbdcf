// Package prompt repairs a request into one that every model API accepts.
//
// Each repair depends only on what comes before it, so a conversation that grows
// keeps its prefix, and with it the provider's cache and signatures.
package prompt

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/internal/memo"
)

// Repairer remembers its verdicts on arguments and images. It is safe for concurrent use.
type Repairer struct {
	seed      maphash.Seed
	arguments memo.Cache[string]
	images    memo.Cache[verdict]
}

// NewRepairer returns a Repairer that remembers nothing yet.
func NewRepairer() *Repairer { return &Repairer{seed: maphash.MakeSeed()} }

// Rules are what differs from one server to another.
type Rules struct {
	// ValidID reports whether the server accepts a call's id. It must accept nine letters and digits.
	ValidID func(callID string) bool
	// SkipImages is the number of images, from the first on, that become a note.
	SkipImages int
	// OnlyUserImages moves the images of tools' results to the user's message after them.
	OnlyUserImages bool
	// Alternate puts a word from the assistant between a tool's result and the user's text.
	Alternate bool
}

// Repair returns a copy of the messages in which:
//   - the conversation starts with the user, does not end with the assistant, and has no
//     two user or assistant messages in a row;
//   - no text is blank, unless the message has calls or images;
//   - each call has a valid unique id, a valid name and a JSON object as its
//     arguments, and its result follows in the calls' order;
//   - each image decodes, and has its true media type, or is a note.
//
// Invalid UTF-8 in text is left to encoding/json, which replaces it.
func (r *Repairer) Repair(messages []llm.Message, rules Rules) []llm.Message {
	b := builder{
		Repairer: r, Rules: rules,
		out: make([]llm.Message, 0, len(messages)+2),
		ids: make(map[string]bool, len(messages)/2),
	}
	var last llm.Message // the assistant message that the messages from start on follow
	start := 0
	for i, m := range messages {
		if m.Role == llm.RoleAssistant && (len(m.ToolCalls) > 0 || !blank(m.Text)) {
			b.exchange(last, messages[start:i])
			last, start = m, i+1
		}
	}
	b.exchange(last, messages[start:])
	return b.out
}

// Exchanges cuts repaired messages before each of the assistant's.
func Exchanges(messages []llm.Message) (exchanges [][]llm.Message) {
	start := 0
	for i := range messages {
		if messages[i].Role == llm.RoleAssistant {
			exchanges, start = append(exchanges, messages[start:i]), i
		}
	}
	return append(exchanges, messages[start:])
}

type builder struct {
	*Repairer
	Rules
	out []llm.Message
	ids map[string]bool
}

// exchange appends an assistant message, if any, then its results, then all else that
// follows it as one user message.
func (b *builder) exchange(assistant llm.Message, after []llm.Message) {
	calls := b.calls(assistant.ToolCalls)
	if assistant.Role != "" {
		b.out = append(b.out, llm.Message{Role: llm.RoleAssistant, Text: trimBlank(assistant.Text), ToolCalls: calls, State: assistant.State})
	}
	b.out = append(b.out, make([]llm.Message, len(calls))...)
	results := b.out[len(b.out)-len(calls):]
	var texts []string
	var images []llm.Image
	var captions []string
	var shown []llm.Image // by tools, for a server that takes images only from the user
	for _, m := range after {
		text, kept := b.content(m)
		if m.Role == llm.RoleTool {
			if i := unanswered(assistant.ToolCalls, results, m.CallID); i >= 0 {
				if b.OnlyUserImages && kept != nil {
					captions = append(captions, fmt.Sprintf("The tool call %s returned %d of the images below.", calls[i].ID, len(kept)))
					shown, kept = append(shown, kept...), nil
				}
				results[i] = llm.Message{Role: llm.RoleTool, CallID: calls[i].ID, Text: cmp.Or(text, "(no output)"), Images: kept, IsError: m.IsError}
				continue
			}
			text = "Result of an earlier tool call:\n" + text
		}
		if text != "" {
			texts = append(texts, text)
		}
		images = append(images, kept...)
	}
	for i, c := range calls {
		if results[i].Role == "" {
			results[i] = llm.Message{Role: llm.RoleTool, CallID: c.ID, Text: "No result was recorded for this call.", IsError: true}
		}
	}
	texts, images = append(captions, texts...), append(shown, images...)
	if texts != nil || images != nil {
		if b.Alternate && len(calls) > 0 {
			b.out = append(b.out, llm.Message{Role: llm.RoleAssistant, Text: "Noted."})
		}
		b.out = append(b.out, llm.Message{Role: llm.RoleUser, Text: strings.Join(texts, "\n\n"), Images: images})
	} else if len(calls) == 0 {
		b.out = append(b.out, llm.Message{Role: llm.RoleUser, Text: "Continue."})
	}
}

// unanswered returns the index of the first call with that id and no result, or -1.
func unanswered(calls []llm.ToolCall, results []llm.Message, id string) int {
	for i, c := range calls {
		if c.ID == id && results[i].Role == "" {
			return i
		}
	}
	return -1
}

// calls returns the repaired calls, copying them only if one changes.
func (b *builder) calls(calls []llm.ToolCall) []llm.ToolCall {
	out, copied := calls, false
	for i, c := range calls {
		repaired := b.arguments.Get(maphash.Comparable(b.seed, c.Arguments), func() (string, int) {
			text := repairArguments(c.Arguments)
			return text, len(text)
		})
		fixed := llm.ToolCall{ID: c.ID, Name: Name(c.Name), Arguments: cmp.Or(repaired, c.Arguments)}
		for b.ids[fixed.ID] || !utf8.ValidString(fixed.ID) || !b.ValidID(fixed.ID) {
			fixed.ID = digest(fixed.ID + strconv.Itoa(len(b.ids)))
		}
		b.ids[fixed.ID] = true
		if fixed != c {
			if !copied {
				out, copied = slices.Clone(calls), true
			}
			out[i] = fixed
		}
	}
	return out
}

// repairArguments returns "" if text is a well-formed JSON object, and else the nearest one.
func repairArguments(text string) string {
	if !strings.HasPrefix(strings.TrimSpace(text), "{") || !json.Valid([]byte(text)) {
		return "{}"
	}
	if wellFormed(text) {
		return ""
	}
	out, _ := json.Marshal(decodeObject(text))
	return string(out)
}

// wellFormed reports whether JSON text is surely free of invalid UTF-8 and lone surrogates.
func wellFormed(text string) bool {
	return utf8.ValidString(text) && !strings.Contains(text, `\ud`) && !strings.Contains(text, `\uD`)
}

// decodeObject keeps numbers exact. It returns nil for anything but a JSON object.
func decodeObject(text string) (out object) {
	d := json.NewDecoder(strings.NewReader(text))
	d.UseNumber()
	if !json.Valid([]byte(text)) || d.Decode(&out) != nil {
		return nil
	}
	return out
}

// digest returns nine letters and digits, the strictest form of id that an API asks for.
func digest(s string) string {
	sum := sha256.Sum256([]byte(s))
	return hex.EncodeToString(sum[:5])[:9]
}

func blank(s string) bool { return strings.TrimSpace(s) == "" }

func trimBlank(s string) string {
	if blank(s) {
		return ""
	}
	return s
}

package mcp

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	official "github.com/modelcontextprotocol/go-sdk/mcp"
)

// repeats reports whether structured content says nothing that the other content does not.
// Servers send it again as text, and their SDKs wrap a plain result in one field, or list its blocks.
func repeats(structured any, content []official.Content) bool {
	if slices.ContainsFunc(content, func(block official.Content) bool { return says(block, structured) }) {
		return true
	}
	switch v := structured.(type) {
	case json.RawMessage: // how the SDK gives null
		return true
	case []any:
		return slices.EqualFunc(content, v, says)
	case map[string]any:
		values := slices.Collect(maps.Values(v))
		return len(values) == 0 || len(values) == 1 && isWrapper(v) && repeats(values[0], content)
	}
	return false
}

// isWrapper reports whether an object's field has a name that adds nothing to its value.
func isWrapper(object map[string]any) bool {
	return slices.ContainsFunc([]string{"result", "content", "text", "output", "value"}, func(name string) bool {
		_, found := object[name]
		return found
	})
}

// says reports whether a block is the value: as its text, as JSON in its text, or as the block itself.
func says(block official.Content, value any) bool {
	if text, isText := block.(*official.TextContent); isText {
		if plain, isString := value.(string); isString {
			return strings.TrimSpace(plain) == strings.TrimSpace(text.Text)
		}
		if decoded, rest := firstJSON(text.Text); reflect.DeepEqual(decoded, value) && strings.TrimSpace(rest) == "" {
			return true
		}
		if at := strings.IndexByte(text.Text, '{'); at >= 0 { // It may be among words, or in a fence.
			if decoded, _ := firstJSON(text.Text[at:]); decoded != nil && reflect.DeepEqual(decoded, value) {
				return true
			}
		}
	}
	decoded, _ := firstJSON(string(encode(block)))
	return reflect.DeepEqual(decoded, value)
}

// firstJSON decodes the value at the start of text as the SDK does, with numbers as written.
func firstJSON(text string) (value any, rest string) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil {
		return nil, text
	}
	return value, text[decoder.InputOffset():]
}

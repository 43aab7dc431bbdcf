package mcp

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	official "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	maxMendDepth = 6 // of the deepest field that the protocol gives a type
	maxOddParts  = 8 // that are named in one message
)

// oddParts are the remarks on one message.
type oddParts struct {
	leftOut, converted []string
}

func (o *oddParts) all() []string { return slices.Concat(o.leftOut, o.converted) }

func addRemark(list *[]string, text string) {
	switch {
	case len(*list) < maxOddParts:
		*list = append(*list, text)
	case len(*list) == maxOddParts:
		*list = append(*list, "more parts are treated likewise")
	}
}

// place is where a value stands in a message.
type place struct {
	path  string
	field string // the name of the nearest field
	depth int
	// accepts reports whether the SDK would take the value here.
	accepts func(json.RawMessage) bool
}

// fit returns as much of a value as decodes into a T.
func fit[T any](odd *oddParts, name string, value json.RawMessage) json.RawMessage {
	return odd.fit(value, place{path: name, accepts: func(v json.RawMessage) bool { return json.Unmarshal(v, new(T)) == nil }})
}

// fit returns the value, or what the place accepts of it, or nil.
func (o *oddParts) fit(value json.RawMessage, at place) json.RawMessage {
	if value == nil || at.accepts(value) {
		return value
	}
	if at.depth < maxMendDepth {
		if mended := o.fitParts(value, at); mended != nil {
			return mended
		}
	}
	for _, meant := range meanings(value, at.field) {
		if at.accepts(meant) {
			addRemark(&o.converted, at.path+" has the wrong form, and is converted")
			return meant
		}
	}
	addRemark(&o.leftOut, at.path+" is not understood, and is left out")
	return nil
}

// fitParts fits each part of a list or object. It returns nil if the place accepts no such thing.
func (o *oddParts) fitParts(value json.RawMessage, at place) json.RawMessage {
	var items []json.RawMessage
	if value[0] == '[' && at.accepts(json.RawMessage("[]")) && json.Unmarshal(value, &items) == nil {
		kept := []json.RawMessage{}
		for i, item := range items {
			inner := place{at.path + label(i, item), at.field, at.depth + 1, func(v json.RawMessage) bool {
				return at.accepts(encode([]json.RawMessage{v}))
			}}
			if mended := o.fit(item, inner); mended != nil {
				kept = append(kept, mended)
			}
		}
		return encode(kept)
	}

	// Content is understood only with its type, so each field is tried beside that.
	object, base := fieldsOf(value), fields{}
	if object["type"] != nil {
		base["type"] = object["type"]
	}
	if object == nil || !at.accepts(encode(base)) {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(object)) {
		path := strings.TrimPrefix(fmt.Sprintf("%s.%.40s", at.path, name), ".")
		object[name] = o.fit(object[name], place{path, name, at.depth + 1, func(v json.RawMessage) bool {
			alone := maps.Clone(base)
			alone[name] = v
			return at.accepts(encode(alone))
		}})
		if object[name] == nil {
			delete(object, name)
		}
	}
	return encode(object)
}

// label names an item of a list: a tool by its name, and content by its position and type.
func label(index int, item json.RawMessage) string {
	object := fieldsOf(item)
	if kind, isText := textOf(object["type"]); isText {
		return fmt.Sprintf("[%d, of type %.40q]", index, kind)
	}
	if name, isText := textOf(object["name"]); isText {
		return fmt.Sprintf("[%.80q]", name)
	}
	return fmt.Sprintf("[%d]", index)
}

// meanings returns what an odd value in the named field may plainly stand for.
// Each is of another JSON type, so a field accepts at most one.
func meanings(value json.RawMessage, field string) (meant []json.RawMessage) {
	text, isText := textOf(value)
	if !isText {
		text = string(value)
	}
	isScalar := value[0] != '{' && value[0] != '['
	switch {
	case field == "content":
		block := value
		if object := fieldsOf(value); isText {
			block = encode(&official.TextContent{Text: text})
		} else if object["type"] == nil && object["text"] != nil {
			block = encode(fields{"type": encode("text"), "text": object["text"]})
		}
		return []json.RawMessage{block, encode([]json.RawMessage{block})}
	case field == "data", field == "blob":
		if data, ok := looseBase64(text); ok && isText {
			return []json.RawMessage{encode(data)}
		}
		return nil
	case !isText && (isScalar || field == "text" || field == "message"):
		meant = append(meant, encode(text))
	}
	if truth, err := strconv.ParseBool(text); err == nil {
		meant = append(meant, encode(truth))
	}
	if text == "true" || text == "[]" { // a capability as a switch, and PHP's empty object
		meant = append(meant, json.RawMessage("{}"))
	}
	if isText && json.Valid([]byte(text)) {
		meant = append(meant, json.RawMessage(text))
	}
	return meant
}

// looseBase64 also reads a data URL, the alphabet for URLs, and text without padding.
func looseBase64(text string) (data []byte, ok bool) {
	if _, payload, found := strings.Cut(text, ";base64,"); found {
		text = payload
	}
	data, err := base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/", "=", "", " ", "").Replace(text))
	return data, err == nil
}

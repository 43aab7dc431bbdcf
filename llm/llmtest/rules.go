package llmtest

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	_ "image/gif" // the formats that the APIs accept
	_ "image/jpeg"
	_ "image/png"
	"slices"
	"strings"

	_ "golang.org/x/image/webp"

	"github.com/ohfw/ohfw/llm"
)

var identifier = pattern(`^[a-zA-Z0-9_-]{1,64}$`)

// checkWire applies the rules that all the APIs share.
func checkWire(req *Request, stream bool) error {
	if req.Model == "" || !stream {
		return errors.New("llmtest: the request must name a model and ask for a stream")
	}
	named := map[string]bool{}
	for i, t := range req.Tools {
		if !identifier().MatchString(t.Name) {
			return fmt.Errorf("tools.%d.name: %q does not match %s", i, t.Name, identifier())
		}
		if named[t.Name] {
			return fmt.Errorf("tools.%d.name: tool names must be unique", i)
		}
		named[t.Name] = true
		if err := checkSchema(t.Schema); err != nil {
			return fmt.Errorf("tools.%d: invalid schema for %q: %w", i, t.Name, err)
		}
	}
	seen := map[string]bool{}
	for i, m := range req.Messages {
		if m.Role != llm.RoleUser && m.Role != llm.RoleAssistant && m.Role != llm.RoleTool {
			return fmt.Errorf("messages.%d: unexpected role %q", i, m.Role)
		}
		for _, c := range m.ToolCalls {
			var args object
			switch {
			case seen[c.ID]:
				return fmt.Errorf("messages.%d: call ids must be unique: %q", i, c.ID)
			case !identifier().MatchString(c.Name):
				return fmt.Errorf("messages.%d: the tool name %q does not match %s", i, c.Name, identifier())
			case json.Unmarshal([]byte(c.Arguments), &args) != nil || args == nil:
				return fmt.Errorf("messages.%d: the arguments of %q are not a JSON object", i, c.ID)
			}
			seen[c.ID] = true
		}
	}
	return nil
}

func checkSchema(raw json.RawMessage) error {
	var schema object
	if err := json.Unmarshal(raw, &schema); err != nil || schema["type"] != "object" {
		return errors.New(`the schema must have the type "object"`)
	}
	for _, key := range []string{"oneOf", "anyOf", "allOf", "enum", "not"} {
		if _, ok := schema[key]; ok {
			return fmt.Errorf("%s is not supported at the top level", key)
		}
	}
	if _, ok := schema["properties"].(object); !ok {
		return errors.New("object schema missing properties")
	}
	return checkArrays(schema)
}

func checkArrays(schema object) error {
	types, _ := schema["type"].([]any)
	if (schema["type"] == "array" || slices.Contains(types, any("array"))) && schema["items"] == nil {
		return errors.New("array schema missing items")
	}
	properties, _ := schema["properties"].(object)
	for _, p := range properties {
		if p, ok := p.(object); ok {
			if err := checkArrays(p); err != nil {
				return err
			}
		}
	}
	if items, ok := schema["items"].(object); ok {
		return checkArrays(items)
	}
	return nil
}

func decodeImage(mediaType, encoded string) (llm.Image, error) {
	data, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return llm.Image{}, errors.New("invalid base64 in an image")
	}
	_, format, err := image.Decode(bytes.NewReader(data))
	if err != nil || "image/"+format != mediaType {
		return llm.Image{}, fmt.Errorf("could not process the image as %s", mediaType)
	}
	return llm.Image{MediaType: mediaType, Data: data}, nil
}

func decodeDataURL(url string) (llm.Image, error) {
	mediaType, data, _ := strings.Cut(strings.TrimPrefix(url, "data:"), ";base64,")
	return decodeImage(mediaType, data)
}

// sign returns the signature of a model's thinking.
func sign(model, thinking string) string {
	sum := sha256.Sum256([]byte(model + "\x00" + thinking))
	return base64.StdEncoding.EncodeToString(sum[:])
}

// shortSign returns letters and digits that stand for a text in an id.
func shortSign(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }

// halves splits a call's arguments at a character boundary.
func halves(s string) (first, second string) {
	r := []rune(s)
	return string(r[:len(r)/2]), string(r[len(r)/2:])
}

// content is a message's content: a string stands for one text block.
type content []block

// block is a content block of any of the APIs.
type block struct {
	Type, Text, Signature string
	Thinking              content // Mistral has a list
	ID, Name              string
	Input                 json.RawMessage
	ToolUseID             string `json:"tool_use_id"`
	IsError               bool   `json:"is_error"`
	Content               content
	ImageURL              json.RawMessage `json:"image_url"`
	Source                struct {
		MediaType string `json:"media_type"`
		Data      string
	}
	bare bool // it was written as a string
}

func (c content) text() (all string) {
	for _, b := range c {
		all += b.Text
	}
	return all
}

func (c *content) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return json.Unmarshal(data, (*[]block)(c))
	}
	*c = content{{Type: "text", bare: true}}
	return json.Unmarshal(data, &(*c)[0].Text)
}

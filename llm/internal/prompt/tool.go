package prompt

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/llm"
)

type object = map[string]any

func foreign(r rune) bool {
	return r != '_' && r != '-' && (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
}

// Identifier reports whether s is 1 to 64 ASCII letters, digits, hyphens and underscores.
func Identifier(s string) bool { return s != "" && len(s) <= 64 && !strings.ContainsFunc(s, foreign) }

// Name returns the name under which a tool is sent.
func Name(name string) string {
	if Identifier(name) && name[0] > '9' {
		return name
	}
	safe := strings.Join(strings.FieldsFunc(name, foreign), "_")
	if safe == "" || safe[0] <= '9' {
		safe = "tool_" + safe
	}
	return safe[:min(len(safe), 54)] + "_" + digest(name)
}

// Tools returns the tools with names and schemas that every API accepts.
func Tools(tools []llm.Tool) []llm.Tool {
	out := make([]llm.Tool, 0, len(tools))
	seen := make(map[string]bool, len(tools))
	for _, t := range tools {
		if name := Name(t.Name); !seen[name] {
			seen[name] = true
			out = append(out, llm.Tool{Name: name, Description: t.Description, Schema: schema(t.Schema)})
		}
	}
	return out
}

// schema loosens a JSON Schema until the APIs accept it. One that they accept already
// keeps its bytes, and so the order of its properties.
func schema(raw []byte) json.RawMessage {
	root := decodeObject(string(raw))
	if root == nil {
		root = object{}
	}
	flatten(root)
	loosen(root)
	if wellFormed(string(raw)) && reflect.DeepEqual(root, decodeObject(string(raw))) {
		return raw
	}
	out, _ := json.Marshal(root)
	return out
}

// flatten makes the root a plain object that has the properties of all its alternatives.
func flatten(root object) {
	properties, ok := root["properties"].(object)
	if !ok {
		properties = object{}
	}
	merge := func(part any, required bool) {
		from := resolve(root, part)
		more, _ := from["properties"].(object)
		for name, p := range more {
			if have, ok := properties[name]; !ok {
				properties[name] = p
			} else if !required && !reflect.DeepEqual(have, p) {
				properties[name] = object{"anyOf": []any{have, p}}
			}
		}
		if names, ok := from["required"].([]any); ok && required {
			have, _ := root["required"].([]any)
			root["required"] = slices.Concat(have, names)
		}
	}
	if ref, ok := root["$ref"]; ok {
		merge(object{"$ref": ref}, true)
	}
	for _, key := range []string{"allOf", "anyOf", "oneOf"} {
		parts, _ := root[key].([]any)
		for _, part := range parts {
			merge(part, key == "allOf")
		}
	}
	for _, key := range []string{"$ref", "$schema", "allOf", "anyOf", "oneOf", "not", "enum", "const"} {
		delete(root, key)
	}
	root["type"], root["properties"] = "object", properties

	// Anthropic refuses other property names, so those are only described.
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		if !Identifier(strings.ReplaceAll(name, ".", "_")) {
			about, _ := root["description"].(string)
			p, _ := json.Marshal(properties[name])
			root["description"] = strings.TrimSpace(fmt.Sprintf("%s Also takes %q: %s.", about, name, p))
			delete(properties, name)
			delete(root, "additionalProperties")
			if names, ok := root["required"].([]any); ok {
				root["required"] = slices.DeleteFunc(names, func(n any) bool { return n == any(name) })
			}
		}
	}
}

// resolve follows a reference within the schema.
func resolve(root object, part any) object {
	s, _ := part.(object)
	if ref, ok := s["$ref"].(string); ok {
		s = root
		for key := range strings.SplitSeq(strings.TrimPrefix(ref, "#/"), "/") {
			s, _ = s[key].(object)
		}
	}
	return s
}

// loosen rewrites, at any depth, older drafts' keywords and forms that an API refuses.
func loosen(value any) object {
	s, ok := value.(object)
	if !ok {
		return object{}
	}
	loosenType(s)
	dropUnless[string](s, "title", "description", "format", "pattern")
	dropUnless[[]any](s, "enum", "examples")
	if names, ok := s["required"].([]any); ok {
		s["required"] = distinct(names)
	} else {
		delete(s, "required")
	}
	for _, key := range []string{"exclusiveMinimum", "exclusiveMaximum"} {
		if _, ok := s[key].(bool); ok {
			delete(s, key)
		}
	}
	if tuple, ok := s["items"].([]any); ok {
		s["prefixItems"] = tuple
	}
	types, _ := s["type"].([]any)
	if _, ok := s["items"]; ok || s["type"] == "array" || slices.Contains(types, any("array")) {
		s["items"] = loosen(s["items"])
	}
	if extra, ok := s["additionalProperties"].(object); ok {
		loosen(extra)
	}
	for _, key := range []string{"properties", "patternProperties", "$defs", "definitions"} {
		children, ok := s[key].(object)
		if !ok {
			delete(s, key)
		}
		for name, child := range children {
			children[name] = loosen(child)
		}
	}
	for _, key := range []string{"allOf", "anyOf", "oneOf", "prefixItems"} {
		children, _ := s[key].([]any)
		if len(children) == 0 {
			delete(s, key)
		}
		for i, child := range children {
			children[i] = loosen(child)
		}
	}
	return s
}

// typeNames gives JSON's name of a type, by the names that hand-written schemas use.
var typeNames = map[string]string{
	"string": "string", "str": "string", "integer": "integer", "int": "integer", "number": "number", "float": "number",
	"boolean": "boolean", "bool": "boolean", "array": "array", "list": "array", "object": "object", "dict": "object", "null": "null",
}

// loosenType puts a schema's types in JSON's terms. If one of them has none, any type will do.
func loosenType(s object) {
	written, isList := s["type"].([]any)
	if !isList {
		written = []any{s["type"]}
	}
	var types []any
	for _, t := range written {
		name, _ := t.(string)
		types = append(types, typeNames[strings.ToLower(name)])
	}
	switch {
	case len(types) == 0 || slices.Contains(types, ""):
		delete(s, "type")
	case isList:
		s["type"] = distinct(types)
	default:
		s["type"] = types[0]
	}
}

// dropUnless removes those of a schema's keywords whose value is not a T.
func dropUnless[T any](s object, keywords ...string) {
	for _, keyword := range keywords {
		if _, fits := s[keyword].(T); !fits {
			delete(s, keyword)
		}
	}
}

// distinct returns the strings among names, each once.
func distinct(names []any) []any {
	out, seen := []any{}, map[string]bool{}
	for _, n := range names {
		if name, ok := n.(string); ok && !seen[name] {
			seen[name] = true
			out = append(out, name)
		}
	}
	return out
}

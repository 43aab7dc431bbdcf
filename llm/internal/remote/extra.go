package remote

import (
	"bytes"
	"encoding/json"
)

type object = map[string]any

func (m *Model) readExtraBody() error {
	if len(m.Config.ExtraBody) == 0 {
		return nil
	}
	for _, name := range []string{"model", "stream", "system", "instructions", "messages", "input", "tools"} {
		if _, set := m.Config.ExtraBody[name]; set {
			return Invalid("[llm] extra_body cannot set %q, which ohfw writes itself; remove it", name)
		}
	}
	var err error
	if m.extra, err = asObject(m.Config.ExtraBody); err != nil {
		return Invalid("[llm] extra_body cannot be written as JSON (%v); correct it", err)
	}
	return nil
}

// withExtra returns a request's fields with extra_body merged into them.
func (m *Model) withExtra(fields any, hasTools bool) object {
	merged, _ := asObject(fields) // They are our own struct.
	merge(merged, m.extra)
	if !hasTools { // Servers refuse these without tools, as in the request for a summary.
		delete(merged, "tool_choice")
		delete(merged, "parallel_tool_calls")
	}
	return merged
}

// merge lays one object over another, at every depth.
func merge(into, from object) {
	for name, value := range from {
		inner, isObject := value.(object)
		existing, wasObject := into[name].(object)
		if isObject && wasObject {
			merge(existing, inner)
		} else {
			into[name] = value
		}
	}
}

// asObject returns a copy of a value in JSON's own types, with its numbers exact.
func asObject(value any) (out object, err error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err = decoder.Decode(&out)
	return out, err
}

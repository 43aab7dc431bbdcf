// Package kit holds what the built-in plugins have in common: state for each
// session, child programs, and the wording of tools and answers.
package kit

import (
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// Tool returns a tool that shows a model only the named arguments of A, of which
// the first is required.
func Tool[A any](name, description string, arguments ...string) core.Tool {
	schema, err := sdk.Schema[A]()
	if err != nil {
		panic(err) // A is one of core's types.
	}
	var shown core.Object
	for _, argument := range arguments {
		shown = shown.With(argument, schema.Object("properties").Object(argument))
	}
	return core.Tool{Name: name, Description: description, Schema: schema.With("properties", shown).With("required", arguments[:1])}
}

// Lines joins the parts that are not empty, each starting on a line of its own.
func Lines(parts ...string) (text string) {
	for _, part := range parts {
		if text != "" && part != "" && !strings.HasSuffix(text, "\n") {
			text += "\n"
		}
		text += part
	}
	return text
}

// Closed reports whether c is closed, without waiting.
func Closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

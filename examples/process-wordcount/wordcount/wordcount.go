// Package wordcount is a plugin that counts the words in a text.
package wordcount

import (
	"context"
	"strconv"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// Args are the arguments of the wordcount action.
type Args struct {
	Text string `json:"text" jsonschema:"the text whose words to count"`
}

// Plugin returns the plugin.
func Plugin() sdk.Plugin {
	return sdk.Plugin{
		Name:     "process-wordcount",
		Handlers: []sdk.Handler{sdk.Handle("wordcount", "Count the words in a text. White space separates them.", count)},
	}
}

func count(_ context.Context, _ *sdk.Call, args Args) (sdk.Result, error) {
	words := 0
	for range strings.FieldsSeq(args.Text) {
		words++
	}
	content := strconv.Itoa(words) + " words"
	if words == 1 {
		content = "1 word"
	}
	return sdk.Result{Content: content, Extras: core.ObjectOf(map[string]int{"words": words})}, nil
}

package agent

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/suggest"
)

// maxCalledName bounds a name with its decorations.
const maxCalledName = 256

// find returns the tool that a model means by a name, or nil unless that is exactly one.
func (box *toolbox) find(name string) *offer {
	if tool := box.byName[name]; tool != nil || len(name) > maxCalledName {
		return tool
	}
	var meant []*offer
	for _, reading := range readings(name) {
		meant = append(meant, box.spelled(reading)...)
	}
	meant = slices.Compact(meant)
	if len(meant) != 1 {
		return nil
	}
	return meant[0]
}

// spelled returns the tool of that name, or else those that differ only in case and separators.
func (box *toolbox) spelled(name string) (tools []*offer) {
	if tool := box.byName[name]; tool != nil {
		return []*offer{tool}
	}
	wanted := letters(name)
	for _, tool := range box.byName {
		if wanted != "" && letters(tool.Name) == wanted {
			tools = append(tools, tool)
		}
	}
	return tools
}

func letters(name string) string {
	return strings.ToLower(separators.Replace(name))
}

var separators = strings.NewReplacer("_", "", "-", "")

// markup matches what chat templates put around a name: control tokens such as
// <|channel|>, </tool_call> and [TOOL_CALLS], and the number of the call, as in read:0.
var markup = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`<[|｜][^<>]*>|</?\w+\|?>|\[[A-Z_]+\]|:\d+\b`)
})

// decorations are the templates' namespaces, roles, channels and content types.
var decorations = strings.Fields("functions function tools tool default_api call name to assistant commentary analysis json")

// maxWords bounds the words of a decorated name.
const maxWords = 12

// readings returns each way to read a name as one with only decorations around it.
func readings(name string) (names []string) {
	words := strings.FieldsFunc(markup().ReplaceAllString(name, " "), func(r rune) bool {
		return r != '_' && r != '-' && !unicode.IsLetter(r) && !unicode.IsDigit(r)
	})
	if len(words) > maxWords {
		return nil
	}
	decorated := func(words []string) bool {
		return !slices.ContainsFunc(words, func(word string) bool { return !slices.Contains(decorations, strings.ToLower(word)) })
	}
	for from := range words {
		for to := from + 1; to <= len(words); to++ {
			if decorated(words[:from]) && decorated(words[to:]) {
				names = append(names, strings.Join(words[from:to], "_"))
			}
		}
	}
	return names
}

func (box *toolbox) unknown(name string) error {
	names := make([]string, len(box.offered))
	for i, t := range box.offered {
		names[i] = t.Name
	}
	hint := ""
	if near := suggest.Closest(name, names); near != "" {
		hint = " Did you mean " + near + "?"
	}
	called := fmt.Sprintf("named %q", name)
	if len(name) > maxCalledName { // A part of it might be a part of a secret, which cannot be masked.
		called = fmt.Sprintf("with a name of %d bytes", len(name))
	}
	return core.Errorf(core.ErrUnsupported, "There is no tool %s, so nothing ran.%s The tools are: %s.", called, hint, cmp.Or(strings.Join(names, ", "), "none"))
}

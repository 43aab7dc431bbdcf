package arguments

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/rawjson"
)

// maxEncodings is how many times over a value may be encoded as a string.
const maxEncodings = 3

// Parse returns the object that a model wrote as a call's arguments. That may be
// encoded as a string, or have bare line ends in its strings. No text, and null,
// are the empty object.
func Parse(text string) (core.Object, error) {
	text = strings.TrimSpace(text)
	for encodings := 0; ; encodings++ {
		if text == "" || text == "null" {
			return "{}", nil
		}
		err := core.Object(text).Check()
		if err == nil {
			return core.Object(text), nil
		}
		text = escapeControls(text)
		switch {
		case !json.Valid([]byte(text)):
			return "", err
		case typeOf(text) == objectType:
			return core.Object(text), core.Object(text).Check()
		case typeOf(text) != stringType || encodings == maxEncodings:
			return "", fmt.Errorf("they are %s", given(text))
		}
		text = strings.TrimSpace(rawjson.String(text))
	}
}

// decode returns the JSON text of the value, other than a string, that a string holds.
func decode(value string) (string, bool) {
	for range maxEncodings {
		value = escapeControls(strings.TrimSpace(rawjson.String(value)))
		for _, word := range [][2]string{{"true", "true"}, {"false", "false"}, {"null", "null"}, {"None", "null"}} {
			if strings.EqualFold(value, word[0]) {
				return word[1], true
			}
		}
		if !json.Valid([]byte(value)) {
			break
		}
		if typeOf(value) != stringType {
			return value, core.Object(`{"":`+value+`}`).Check() == nil // It may nest too deeply.
		}
	}
	return "", false
}

// escapeControls escapes the control characters that are bare in JSON's strings.
func escapeControls(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' }) || json.Valid([]byte(text)) {
		return text
	}
	return quoted().ReplaceAllStringFunc(text, controls().Replace)
}

var quoted = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"`) })

var controls = sync.OnceValue(func() *strings.Replacer {
	pairs := []string{`\\`, `\\`}
	for r := range ' ' {
		// After a lone backslash it has two meanings, so the text stays invalid.
		bare := string(r)
		pairs = append(pairs, `\`+bare, `\`+bare, bare, strings.Trim(rawjson.Quote(bare), `"`))
	}
	return strings.NewReplacer(pairs...)
})

var escape = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?:\\u[[:xdigit:]]{4}|\\["\\/bfnrt])+`) })

// Hide applies hide, which masks secrets, to the text of arguments that may be
// invalid or encoded several times. Where escapes disguise a secret, they are undone.
func Hide(text string, hide func(string) string) string {
	if text != "" && core.Object(text).Check() == nil {
		return string(core.Object(text).MapText(func(s string) string { return hideEscaped(s, hide) }))
	}
	return hideEscaped(text, hide)
}

func hideEscaped(text string, hide func(string) string) string {
	text = hide(text)
	plain := text
	// Parse undoes maxEncodings, Repair as many again, and a string has escapes of its own.
	for range 2*maxEncodings + 1 {
		if !strings.Contains(plain, `\`) {
			break
		}
		plain = escape().ReplaceAllStringFunc(plain, func(s string) string { return rawjson.String(`"` + s + `"`) })
		hidden := hide(plain)
		if hidden != plain {
			text, plain = hidden, hidden
		}
	}
	return text
}

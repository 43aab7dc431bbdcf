package policy

import (
	"path"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// word is an argument as the program would get it, as far as the text tells.
type word struct {
	text    string // with … for what is unknown
	unknown bool   // part of it comes from an expansion
	splits  bool   // it is unknown, and may become any number of arguments
	glob    bool
}

var anyWords = word{text: "…", unknown: true, splits: true}

func (w word) program() string { return strings.ToLower(path.Base(w.text)) }

func (w word) isOption() bool { return len(w.text) > 1 && w.text[0] == '-' }

// clean returns the text in the shortest form of a path.
func (w word) clean() string {
	if w.text == "" || strings.Contains(w.text, "://") || strings.HasPrefix(w.text, "~/..") {
		return w.text
	}
	return path.Clean(w.text)
}

func show(words []word) string {
	texts := make([]string, min(len(words), 60))
	for i := range texts {
		texts[i] = words[i].text
	}
	return strings.Join(texts, " ")
}

// resolve removes a word's quoting. $HOME becomes ~.
func resolve(source *syntax.Word) word {
	var w word
	var text strings.Builder
	braced := *source
	syntax.SplitBraces(&braced)
	w.add(&text, braced.Parts, false)
	w.text = text.String()
	return w
}

func (w *word) add(text *strings.Builder, parts []syntax.WordPart, quoted bool) {
	for _, part := range parts {
		splits := !quoted
		switch part := part.(type) {
		case *syntax.Lit:
			w.addLiteral(text, part.Value, quoted)
			continue
		case *syntax.DblQuoted:
			w.add(text, part.Parts, true)
			continue
		case *syntax.SglQuoted:
			if !part.Dollar || !strings.Contains(part.Value, `\`) {
				text.WriteString(part.Value)
				continue
			}
			splits = false
		case *syntax.ProcSubst:
			text.WriteString("/dev/fd/63")
			continue
		case *syntax.ParamExp:
			name := ""
			if part.Param != nil {
				name = part.Param.Value
			}
			if size := part.End().Offset() - part.Pos().Offset(); name == "HOME" && (part.Short || size == uint(len("${HOME}"))) {
				text.WriteString("~")
				continue
			}
			splits = splits || name == "@" || part.Index != nil || part.Excl || part.Exp != nil
		}
		text.WriteString("…")
		w.unknown, w.splits = true, w.splits || splits
	}
}

func (w *word) addLiteral(text *strings.Builder, literal string, quoted bool) {
	for i := 0; i < len(literal); i++ {
		c := literal[i]
		switch {
		case c == '\\' && i+1 < len(literal) && (!quoted || strings.IndexByte("$`\"\\\n", literal[i+1]) >= 0):
			if i++; literal[i] == '\n' {
				continue
			}
			c = literal[i]
		case !quoted && (c == '*' || c == '?' || c == ']' && strings.Contains(text.String(), "[")):
			w.glob = true
		}
		text.WriteByte(c)
	}
}

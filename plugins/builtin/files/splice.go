package files

import (
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ohfw/ohfw/internal/secret"
)

// splice replaces the bytes from one offset up to another.
type splice struct {
	from, to int
	text     string
}

func (s splice) apply(text string) string { return text[:s.from] + s.text + text[s.to:] }

const bom = "\ufeff"

// replace finds the one place where a file holds old. Unless the arguments spell
// out carriage returns, line ends of either kind match, and new text gets the file's.
func replace(f *file, old, replacement string) (splice, error) {
	switch {
	case old == "":
		return splice{}, invalid("str_replace needs old_str, the text to replace; to add lines, use insert")
	case old == replacement:
		return splice{}, invalid("old_str and new_str are the same, so there is nothing to change")
	case isUTF16(f.text):
		return splice{}, errUTF16(f)
	}
	literal := strings.Contains(old, "\r") && strings.Contains(f.text, old)
	text := f.text
	if !literal {
		text, old, replacement = unixLines(text), unixLines(old), unixLines(replacement)
	}
	at := strings.Index(text, old)
	switch {
	case at >= 0 && strings.Contains(text[at+1:], old):
		return splice{}, invalid("old_str occurs more than once in %s, at lines %s, so nothing was changed; include more of the text around it",
			f.path, matchingLines(text, old))
	case at >= 0:
	case old != "\n" && !strings.HasSuffix(text, "\n") && strings.HasSuffix(text+"\n", old) && strings.HasSuffix(replacement, "\n"):
		// The end of the file stands for the line end that its last line lacks.
		old, replacement = old[:len(old)-1], replacement[:len(replacement)-1]
		at = len(text) - len(old)
	default:
		return splice{}, notFound(f, text, old)
	}
	// What the two have in common at either end is context, whose bytes stay.
	for old != "" && replacement != "" && old[0] == replacement[0] {
		at, old, replacement = at+1, old[1:], replacement[1:]
	}
	for old != "" && replacement != "" && old[len(old)-1] == replacement[len(replacement)-1] {
		old, replacement = old[:len(old)-1], replacement[:len(replacement)-1]
	}
	if literal {
		return splice{at, at + len(old), replacement}, nil
	}
	from := skip(f.text, 0, at)
	return splice{from, skip(f.text, from, len(old)), strings.ReplaceAll(replacement, "\n", lineEnd(f.text, from))}, nil
}

func unixLines(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

// skip returns the offset n bytes after from, counting CRLF as one.
func skip(text string, from, n int) int {
	for ; n > 0; n-- {
		if strings.HasPrefix(text[from:], "\r\n") {
			from++
		}
		from++
	}
	return from
}

func notFound(f *file, text, old string) error {
	hint := "view the file and copy the text exactly, without line numbers"
	squeeze := func(s string) string { // The brackets keep white space at either end.
		s = strings.Join(strings.Fields("("+s+")"), " ")
		return s[1 : len(s)-1]
	}
	switch {
	case strings.Contains(old, secret.Mask):
		hint = secret.Mask + " stands for a secret that the file holds, so match only the text beside it"
	case strings.ContainsRune(old, utf8.RuneError) && !utf8.ValidString(text):
		hint = "the file is not UTF-8, and \ufffd stands for a byte that cannot be shown, so match only the text beside it"
	case strings.Contains(squeeze(" "+text+" "), squeeze(old)):
		hint = "it differs only in white space, such as tabs for spaces; " + hint
	}
	return invalid("old_str does not occur in %s, so nothing was changed: %s", f.path, hint)
}

// matchingLines lists the first few lines on which old starts.
func matchingLines(text, old string) string {
	var lines []string
	for at := strings.Index(text, old); len(lines) < 10; {
		lines = append(lines, strconv.Itoa(1+strings.Count(text[:at], "\n")))
		next := strings.Index(text[at+1:], old)
		if next < 0 {
			return strings.Join(lines, ", ")
		}
		at += 1 + next
	}
	return strings.Join(lines, ", ") + " and more"
}

// replaceLines puts whole lines in place of those from one up to another, counted from 0.
func replaceLines(f *file, from, to int, lines string) (splice, error) {
	if isUTF16(f.text) {
		return splice{}, errUTF16(f)
	}
	if total := countLines(f.text); from < 0 || to < from || to > total {
		return splice{}, invalid("%s has %d lines, so a position must be from 0 to %[2]d, and an end not before its start", f.path, total)
	}
	s := splice{from: lineStart(f.text, from), to: lineStart(f.text, to)}
	if s.from == 0 && strings.HasPrefix(f.text, bom) {
		s.from, s.to = len(bom), max(s.to, len(bom))
	}
	if lines == "" {
		return s, nil
	}
	lines = strings.TrimSuffix(unixLines(lines), "\n")
	// A file that ends without a line end still does afterwards.
	switch open := s.to == len(f.text) && strings.TrimPrefix(f.text, bom) != "" && !strings.HasSuffix(f.text, "\n"); {
	case !open:
		lines += "\n"
	case s.from == s.to:
		lines = "\n" + lines
	}
	s.text = strings.ReplaceAll(lines, "\n", lineEnd(f.text, s.from))
	return s, nil
}

// lineEnd returns how the line at an offset ends, or else the one before it.
func lineEnd(text string, at int) string {
	end := strings.LastIndexByte(text, '\n')
	if i := strings.IndexByte(text[at:], '\n'); i >= 0 {
		end = at + i
	}
	if end > 0 && text[end-1] == '\r' {
		return "\r\n"
	}
	return "\n"
}

// lineStart returns the offset of a line, counted from 0, or the end of the text.
func lineStart(text string, line int) int {
	at := 0
	for ; line > 0; line-- {
		i := strings.IndexByte(text[at:], '\n')
		if i < 0 {
			return len(text)
		}
		at += i + 1
	}
	return at
}

func countLines(text string) int {
	n := strings.Count(text, "\n")
	if text != "" && !strings.HasSuffix(text, "\n") {
		n++
	}
	return n
}

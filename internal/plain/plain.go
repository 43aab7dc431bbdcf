// Package plain makes untrusted text safe to show on a terminal.
package plain

import (
	"strconv"
	"strings"
	"unicode"
)

// Text returns s with anything that could steer a terminal written as an
// escape. Newlines and tabs stay, and CRLF becomes a newline.
func Text(s string) string { return escape(strings.ReplaceAll(s, "\r\n", "\n"), len(s), "\n\t") }

// Line is like Text, but returns one line, cut after about limit bytes of s.
func Line(s string, limit int) string { return escape(s, limit, "") }

func escape(s string, limit int, keep string) string {
	var b strings.Builder
	b.Grow(min(len(s), limit))
	for i, r := range s {
		switch {
		case i >= limit:
			return b.String() + "…"
		case r >= ' ' && r <= '~', unicode.IsGraphic(r), r == '\u200c', r == '\u200d', strings.ContainsRune(keep, r):
			b.WriteRune(r)
		default:
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

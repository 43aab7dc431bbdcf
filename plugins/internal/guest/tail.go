package guest

import (
	"regexp"
	"strings"
)

const (
	tailSize  = 128 << 10 // enough to hold a crash's first line behind its stack traces
	quoteSize = 3 << 10
)

// Tail is the end of what a guest has printed. It is not safe for concurrent use.
type Tail []byte

// Add appends p, and forgets what lies far behind.
func (t *Tail) Add(p []byte) {
	if *t = append(*t, p...); len(*t) > 2*tailSize {
		*t = append((*t)[:0], (*t)[len(*t)-tailSize:]...)
	}
}

var (
	// crashStart finds the start of a report from Go, Python or Rust. One may follow half a
	// line, but an indented one belongs to the report before it.
	crashStart = regexp.MustCompile(`(?m)^(?:[^\t\n].*?)??(panic: |fatal error: |Traceback |panicked at |SIG[A-Z]+: .*\nPC=)`)
	// runtimeNoise matches what a Go stack trace says of the runtime's own frames and of addresses.
	runtimeNoise = regexp.MustCompile(`(?m)^runtime\.\S+\(.*\n\t.*\n| (\+0x[0-9a-f]+ )?fp=0x.*$`)
)

// LastWords returns the start of the last crash report, or else the last lines.
// hide, which may be nil, sees the text before it is cut, so that no secret is cut in two.
func (t Tail) LastWords(hide func(string) string) string {
	text := string(t)
	if hide != nil {
		text = hide(text)
	}
	from := max(0, len(text)-quoteSize)
	if reports := crashStart.FindAllStringSubmatchIndex(text, -1); reports != nil {
		from = reports[len(reports)-1][2]
	}
	text = runtimeNoise.ReplaceAllString(text[from:], "")
	return strings.ToValidUTF8(strings.TrimSpace(text[:min(len(text), quoteSize)]), "?")
}

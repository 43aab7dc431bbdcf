// Package secret hides known values in text.
package secret

import (
	"bytes"
	"cmp"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/rawjson"
)

// Mask stands where a secret was.
const Mask = "<secret_hidden>"

// MinLength is the length of the shortest value that is treated as a secret.
const MinLength = 12

// Set is a growing set of secrets, safe for concurrent use. A nil Set is empty.
type Set struct {
	mu     sync.Mutex
	values atomic.Pointer[[]string]
}

// Add adds values, ignoring those shorter than MinLength. Each line of a value
// is a secret too, because programs number, indent and pick out lines.
func (s *Set) Add(values ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := slices.Clone(s.list())
	for _, value := range values {
		for _, v := range append(lines(value), value) {
			if len(v) < MinLength {
				continue
			}
			// A terminal turns line ends into CRLF, and text that quotes JSON escapes them.
			quoted := rawjson.Quote(v)
			all = append(all, v, strings.ReplaceAll(v, "\n", "\r\n"), quoted[1:len(quoted)-1])
		}
	}
	slices.Sort(all)
	all = slices.Compact(all)
	s.values.Store(&all)
}

// pemBoundary matches the lines around a PEM key. Every key has them, and so does code that reads keys.
var pemBoundary = regexp.MustCompile(`-----(BEGIN|END) [A-Z0-9 ]+-----`)

// lines returns a value's lines, trimmed. A line also ends at an escaped line
// end, which is how JSON and variables hold a key.
func lines(value string) []string {
	value = strings.NewReplacer(`\r\n`, "\n", `\n`, "\n", "\r", "\n").Replace(value)
	found := strings.Split(pemBoundary.ReplaceAllString(value, "\n"), "\n")
	for i, line := range found {
		found[i] = strings.TrimSpace(line)
	}
	return found
}

func (s *Set) list() []string {
	if s != nil {
		if p := s.values.Load(); p != nil {
			return *p
		}
	}
	return nil
}

// Empty reports whether there is nothing to hide.
func (s *Set) Empty() bool { return len(s.list()) == 0 }

type span struct{ from, to int }

// find returns where text holds secrets, in order, with overlaps merged.
func (s *Set) find(text string) []span {
	var all []span
	for _, v := range s.list() {
		for at := 0; ; at++ {
			i := strings.Index(text[at:], v)
			if i < 0 {
				break
			}
			at += i
			all = append(all, span{at, at + len(v)})
		}
	}
	slices.SortFunc(all, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	merged := all[:0]
	for _, next := range all {
		if last := len(merged) - 1; last >= 0 && next.from < merged[last].to {
			merged[last].to = max(merged[last].to, next.to)
		} else {
			merged = append(merged, next)
		}
	}
	return merged
}

// In reports whether text holds a secret.
func (s *Set) In(text string) bool {
	return slices.ContainsFunc(s.list(), func(v string) bool { return strings.Contains(text, v) })
}

// Hide returns text with each secret replaced by Mask.
func (s *Set) Hide(text string) string {
	if !s.In(text) {
		return text
	}
	var b strings.Builder
	at := 0
	for _, found := range s.find(text) {
		b.WriteString(text[at:found.from])
		b.WriteString(Mask)
		at = found.to
	}
	b.WriteString(text[at:])
	return b.String()
}

// HideObject hides secrets at any depth of a valid object, however they are escaped.
func (s *Set) HideObject(o core.Object) core.Object {
	if o == "" || s.Empty() || !s.In(string(o)) && !strings.Contains(string(o), `\`) {
		return o
	}
	return o.MapText(s.Hide)
}

// HideEvent hides secrets in e's payloads, and marks e if it held one.
func (s *Set) HideEvent(e *core.Event) {
	if s.Empty() {
		return
	}
	if hidden := s.Hide(e.Content); hidden != e.Content {
		e.Content, e.Masked = hidden, true
	}
	for _, o := range [...]*core.Object{&e.Args, &e.Extras, &e.More} {
		if hidden := s.HideObject(*o); hidden != *o {
			*o, e.Masked = hidden, true
		}
	}
}

// Writer hides secrets even when they are split across writes, by holding back
// bytes that may start one. It is not safe for concurrent use.
type Writer struct {
	set  *Set
	w    io.Writer
	held []byte
}

// NewWriter returns a Writer that writes to w.
func (s *Set) NewWriter(w io.Writer) *Writer { return &Writer{set: s, w: w} }

func (w *Writer) Write(p []byte) (int, error) {
	if w.set.Empty() && len(w.held) == 0 {
		return w.w.Write(p)
	}
	w.held = append(w.held, p...)
	cut := len(w.held)
	for _, v := range w.set.list() {
		for i := max(0, len(w.held)-len(v)+1); i < cut; i++ {
			if w.held[i] == v[0] && bytes.HasPrefix([]byte(v), w.held[i:]) {
				cut = i
			}
		}
	}
	text := string(w.held)
	for _, found := range w.set.find(text) {
		// Never cut inside a secret, unless secrets overlap one another without end.
		if found.from < cut && cut < found.to {
			if cut = found.from; len(text)-cut > 1<<20 {
				cut = found.to
			}
		}
	}
	w.held = append(w.held[:0], text[cut:]...)
	return len(p), w.write(text[:cut])
}

// Flush writes what is held back. Call it only when the text has ended.
func (w *Writer) Flush() error {
	text := string(w.held)
	w.held = nil
	return w.write(text)
}

func (w *Writer) write(text string) error {
	if text == "" {
		return nil
	}
	_, err := io.WriteString(w.w, w.set.Hide(text))
	return err
}

package core

import (
	"fmt"
	"math/bits"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// This file checks and slices JSON text without building values. Reading a log
// is bound by it, and encoding/json is about ten times slower at the job.

// scanner walks JSON text. After the first fault, err is set and i is len(s).
type scanner struct {
	s   string
	i   int
	err error
}

func (p *scanner) fail(want string) {
	if p.err != nil {
		return
	}
	if p.i >= len(p.s) {
		p.err = fmt.Errorf("the JSON ends where %s should be", want)
	} else {
		r, _ := utf8.DecodeRuneInString(p.s[p.i:])
		p.err = fmt.Errorf("invalid JSON at byte %d: found %q where %s should be", p.i+1, r, want)
	}
	p.i = len(p.s)
}

// peek skips white space and returns the next byte, or 0 at the end.
func (p *scanner) peek() byte {
	for ; p.i < len(p.s); p.i++ {
		if c := p.s[p.i]; c > ' ' || c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c
		}
	}
	return 0
}

func (p *scanner) end() {
	if p.peek(); p.i < len(p.s) {
		p.fail("the end")
	}
}

// value returns the text of the next value, which may nest depth levels.
func (p *scanner) value(depth int) string {
	c := p.peek()
	start := p.i
	switch {
	case c == '"':
		p.string()
	case depth == 0 && (c == '{' || c == '['):
		p.err, p.i = Errorf(ErrTooLarge, "the JSON nests deeper than the limit of %d levels", MaxNesting), len(p.s)
	case c == '{':
		for more := p.open('{', '}'); more; more = p.next('}') {
			p.key()
			p.value(depth - 1)
		}
	case c == '[':
		for more := p.open('[', ']'); more; more = p.next(']') {
			p.value(depth - 1)
		}
	case c == '-' || '0' <= c && c <= '9':
		p.number()
	case !p.word("true") && !p.word("false") && !p.word("null"):
		p.fail("a value")
	}
	return p.s[start:p.i]
}

// open enters an object or array and reports whether it has a first element.
func (p *scanner) open(opener, closer byte) bool {
	if p.peek() != opener {
		p.fail(strconv.QuoteRune(rune(opener)))
		return false
	}
	if p.i++; p.peek() == closer {
		p.i++
		return false
	}
	return true
}

// next reports whether another element follows.
func (p *scanner) next(closer byte) bool {
	c := p.peek()
	if c != ',' && c != closer {
		p.fail("',' or " + strconv.QuoteRune(rune(closer)))
		return false
	}
	p.i++
	return c == ','
}

// key returns a field's name and steps past its colon.
func (p *scanner) key() string {
	if p.peek() != '"' {
		p.fail("a quoted name")
		return ""
	}
	name := p.text()
	if p.peek() != ':' {
		p.fail("':'")
		return ""
	}
	p.i++
	return name
}

// text returns the decoded string that starts at the current byte.
func (p *scanner) text() string {
	start := p.i
	escaped := p.string()
	switch {
	case p.err != nil:
		return ""
	case escaped:
		return unescape(p.s[start+1 : p.i-1])
	}
	return p.s[start+1 : p.i-1]
}

// string steps past a string and reports whether it has escapes.
func (p *scanner) string() (escaped bool) {
	s := p.s
	for p.i++; ; escaped = true {
		p.i = plain(s, p.i)
		switch {
		case p.i < len(s) && s[p.i] == '"':
			p.i++
			return escaped
		case p.i+1 >= len(s) || s[p.i] != '\\':
			p.fail("a closing quote")
			return false
		case strings.IndexByte(`n"\tr/bf`, s[p.i+1]) >= 0:
			p.i += 2
		case hex4(s[p.i:]) >= 0:
			p.i += 6
		default:
			p.i++
			p.fail("an escape")
			return false
		}
	}
}

// plain returns the index of the first quote, backslash or control byte from i.
func plain(s string, i int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; i+8 <= len(s); i += 8 {
		t := s[i : i+8]
		w := uint64(t[0]) | uint64(t[1])<<8 | uint64(t[2])<<16 | uint64(t[3])<<24 |
			uint64(t[4])<<32 | uint64(t[5])<<40 | uint64(t[6])<<48 | uint64(t[7])<<56
		if m := ((w ^ ones*'"') - ones | (w - ones*' ') | ((w ^ ones*'\\') - ones)) &^ w & highs; m != 0 {
			return i + bits.TrailingZeros64(m)/8
		}
	}
	for i < len(s) && s[i] >= ' ' && s[i] != '"' && s[i] != '\\' {
		i++
	}
	return i
}

func (p *scanner) word(w string) bool {
	if !strings.HasPrefix(p.s[p.i:], w) {
		return false
	}
	p.i += len(w)
	return true
}

func (p *scanner) take(a, b byte) bool {
	if p.i >= len(p.s) || p.s[p.i] != a && p.s[p.i] != b {
		return false
	}
	p.i++
	return true
}

func (p *scanner) number() {
	if p.take('-', '-'); !p.take('0', '0') {
		p.digits()
	}
	if p.take('.', '.') {
		p.digits()
	}
	if p.take('e', 'E') {
		p.take('+', '-')
		p.digits()
	}
}

func (p *scanner) digits() {
	start := p.i
	for p.i < len(p.s) && p.s[p.i]-'0' <= 9 {
		p.i++
	}
	if p.i == start {
		p.fail("a digit")
	}
}

// hex4 returns the code of the \uXXXX escape that starts s, or -1.
func hex4(s string) rune {
	if len(s) < 6 || s[:2] != `\u` {
		return -1
	}
	n, err := strconv.ParseUint(s[2:6], 16, 16)
	if err != nil {
		return -1
	}
	return rune(n)
}

// unescape decodes the inside of a string that the scanner has accepted.
func unescape(s string) string {
	var b strings.Builder
	b.Grow(len(s))
	for {
		i := strings.IndexByte(s, '\\')
		if i < 0 {
			b.WriteString(s)
			return b.String()
		}
		b.WriteString(s[:i])
		if s = s[i:]; s[1] != 'u' {
			b.WriteByte("\n\"\\\t\r/\b\f"[strings.IndexByte(`n"\tr/bf`, s[1])])
			s = s[2:]
			continue
		}
		r := hex4(s)
		s = s[6:]
		if pair := utf16.DecodeRune(r, hex4(s)); pair != utf8.RuneError {
			r, s = pair, s[6:]
		}
		b.WriteRune(r)
	}
}

// appendString appends s as a JSON string. s must be valid UTF-8.
func appendString(b []byte, s string) []byte {
	b = append(b, '"')
	for {
		i := plain(s, 0)
		if b = append(b, s[:i]...); i == len(s) {
			return append(b, '"')
		}
		const hex = "0123456789abcdef"
		if k := strings.IndexByte("\n\"\\\t\r", s[i]); k >= 0 {
			b = append(b, '\\', `n"\tr`[k])
		} else {
			b = append(b, '\\', 'u', '0', '0', hex[s[i]>>4], hex[s[i]&15])
		}
		s = s[i+1:]
	}
}

// validText replaces bytes that are not UTF-8.
func validText(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	return strings.ToValidUTF8(s, "\uFFFD")
}

package shell

import "bytes"

// plainText removes what only a terminal understands from a stream of output:
// escape sequences, bells and backspaces. Carriage returns become line ends.
type plainText struct {
	state    escapeState
	length   int  // of the sequence so far
	midLine  bool // the last byte let through was not a line end
	returned bool // a carriage return has just ended the line
}

type escapeState uint8

const (
	inText    escapeState = iota
	inEscape              // after ESC
	inControl             // after ESC [, up to a letter
	inString              // after ESC ], up to a bell or ESC \
)

const (
	escape = 0x1b
	// maxSequence keeps a stray escape in binary output from hiding what follows.
	maxSequence = 2048
)

// filter returns the plain part of p, reusing its memory.
func (f *plainText) filter(p []byte) []byte {
	if len(p) > 0 && f.state == inText && !f.returned && isPlain(p) {
		f.midLine = p[len(p)-1] != '\n'
		return p
	}
	out := p[:0]
	for _, c := range p {
		switch {
		case c == escape:
			f.state, f.length = inEscape, 0
		case f.state != inText && f.consumes(c), c == '\a', c == '\b':
		case c == '\r':
			if f.midLine {
				out, f.midLine, f.returned = append(out, '\n'), false, true
			}
		case c == '\n' && f.returned:
			f.returned = false
		default:
			out, f.midLine, f.returned = append(out, c), c != '\n', false
		}
	}
	return out
}

// isPlain is many times faster than a look at each byte, and true of most output.
func isPlain(p []byte) bool {
	for _, c := range []byte{escape, '\r', '\a', '\b'} {
		if bytes.IndexByte(p, c) >= 0 {
			return false
		}
	}
	return true
}

// consumes reports whether c belongs to the sequence that has begun.
func (f *plainText) consumes(c byte) bool {
	f.length++
	switch {
	case c == '\n' || f.length > maxSequence || f.state != inString && (c < ' ' || c > '~'):
		f.state = inText
		return false
	case f.state == inEscape && f.length == 1 && c == '[':
		f.state = inControl
	case f.state == inEscape && f.length == 1 && (c == ']' || c == 'P' || c == '_'):
		f.state = inString
	case f.state == inEscape && c >= '0', f.state == inControl && c >= '@', f.state == inString && c == '\a':
		f.state = inText
	}
	return true
}

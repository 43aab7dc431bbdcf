package trajectory

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/textfile"
)

// maxRecord bounds one object in a file. An event that fits a log may be
// indented or exported, and so is larger here.
const maxRecord = 4 * core.MaxEventSize

// maxLists bounds the lists around an event, as in a list of results whose histories hold pairs.
const maxLists = 4

const formats = "expected an OpenHands trajectory, evaluation file or conversation folder, or an ohfw log"

// record is the text of one event, and where it was found.
type record struct {
	text         string
	place        place
	conversation int   // counted from 0
	listed       bool  // it is in a JSON array
	number       int64 // of its file in a folder, or core.NoID
}

type place struct {
	path string
	line int
}

func (p place) String() string {
	if p.path == "" {
		return ""
	}
	return fmt.Sprintf("%s:%d", p.path, p.line)
}

func (p place) errorf(format string, args ...any) error {
	return &textfile.Error{Path: p.path, Line: p.line, Cause: fmt.Sprintf(format, args...)}
}

// syntax returns the first fault in JSON text that starts at p, or nil.
func (p place) syntax(text string) error {
	var value json.RawMessage
	fault, ok := errors.AsType[*json.SyntaxError](json.NewDecoder(strings.NewReader(text)).Decode(&value))
	if !ok {
		return nil
	}
	p.line += strings.Count(text[:min(max(int(fault.Offset)-1, 0), len(text))], "\n")
	return p.errorf("the JSON is damaged: %v; repair it there, or restore a copy", fault)
}

// tornError is the error for a file whose last line is part of an event.
type tornError struct{ error }

func (e tornError) Unwrap() error { return e.error }

// splitter finds the events in JSON or JSON Lines of any size. It looks only at
// brackets and quotes, and holds one event at a time.
type splitter struct {
	in    *bufio.Reader
	at    place
	yield func(record) error

	conversations int
	inside        bool           // the next event belongs to the last conversation
	names         map[int]string // of the conversations that have one
	spare         []byte
}

func (s *splitter) split(path string, r io.Reader) error {
	if s.in == nil {
		s.in = bufio.NewReaderSize(nil, 64<<10)
	}
	s.in.Reset(textfile.NewReader(r))
	for s.at = (place{path, 1}); ; {
		if _, err := s.peek(); errors.Is(err, io.EOF) {
			return nil
		}
		if err := s.value(0); err != nil {
			return err
		}
	}
}

// peek returns the next byte that is not white space.
func (s *splitter) peek() (byte, error) {
	for {
		switch c, err := s.in.ReadByte(); {
		case err != nil:
			return 0, err
		case c == '\n':
			s.at.line++
		case c != ' ' && c != '\t' && c != '\r':
			return c, s.in.UnreadByte()
		}
	}
}

// value reads an event, a list or a record with a history, inside that many lists.
func (s *splitter) value(lists int) error {
	switch c, err := s.peek(); {
	case err != nil:
		return err
	case c == '{':
		return s.object(lists)
	case c == '[' && lists == 0:
		return s.conversation(lists)
	case c == '[':
		return s.list(lists)
	default:
		return s.at.errorf("found %q where an event should start; %s", rune(c), formats)
	}
}

func (s *splitter) conversation(lists int) error {
	s.inside = false
	err := s.list(lists)
	s.inside = false
	return err
}

func (s *splitter) list(lists int) error {
	if lists == maxLists {
		return s.at.errorf("found lists in lists where events should be; %s", formats)
	}
	start := s.at.line
	_, _ = s.in.Discard(1)
	for first := true; ; first = false {
		c, err := s.peek()
		switch {
		case err != nil:
		case c == ']':
			_, err = s.in.Discard(1)
			return err
		case first:
			err = s.value(lists + 1)
		case c == ',':
			_, _ = s.in.Discard(1)
			err = s.value(lists + 1)
		default:
			return s.at.errorf("the JSON is damaged: found %q where ',' or ']' should follow an event", rune(c))
		}
		if errors.Is(err, io.EOF) {
			return s.at.errorf("the file is truncated: the list that starts on line %d does not end; export or copy it again", start)
		} else if err != nil {
			return err
		}
	}
}

// object reads one object. If it holds a list of events, those are yielded instead of it.
func (s *splitter) object(lists int) error {
	var scan brackets
	start, text, before := s.at, s.spare[:0], s.conversations
	s.spare = nil
	holder, event := false, false
	for done := false; !done; {
		if _, err := s.in.Peek(1); errors.Is(err, io.EOF) {
			return s.cut(start, string(text), lists == 0 && !holder)
		} else if err != nil {
			return err
		}
		chunk, _ := s.in.Peek(s.in.Buffered())
		n, stop := scan.advance(chunk)
		text, s.at.line = append(text, chunk[:n]...), s.at.line+bytes.Count(chunk[:n], []byte{'\n'})
		_, _ = s.in.Discard(n)
		switch {
		case stop == '\n':
			return s.at.errorf("the JSON is damaged: the line ends inside a string; repair that line, or restore a copy")
		case len(text) > maxRecord:
			return cmp.Or(start.syntax(string(text)), start.errorf("%v", errTooLarge))
		case stop == '}':
			done = true
		case stop == '[':
			if !event && !holder && endsInListName(text) {
				if event = hasKind(core.Object(text)); !event {
					if err := s.conversation(lists); err != nil {
						return err
					}
					holder, text = true, append(text, "[]"...)
					continue
				}
			}
			_, _ = s.in.Discard(1)
			scan.depth, text = scan.depth+1, append(text, '[')
		}
	}
	if s.spare = text; holder {
		if o := core.Object(text); s.conversations == before+1 && s.names[before] == "" {
			s.names[before] = strings.Clone(cmp.Or(o.String("instance_id"), o.Get("instance_id"), o.String("id"), o.Get("id")))
		}
		return nil
	}
	r := record{text: string(text), place: start, listed: lists > 0, number: core.NoID}
	if o := core.Object(r.text); strings.Contains(r.text, `"history"`) && o.Get("history") == "null" && !hasKind(o) {
		return nil // an evaluation that failed before its first event
	}
	if !s.inside {
		s.inside = true
		s.conversations++
	}
	r.conversation = s.conversations - 1
	return s.yield(r)
}

// cut explains an object that the file's end cuts short.
func (s *splitter) cut(start place, text string, loose bool) error {
	if err := start.syntax(text); err != nil {
		return err
	}
	err := s.at.errorf("the file is truncated: the object that starts on line %d does not end; export or copy it again", start.line)
	if loose && start == s.at {
		return tornError{err}
	}
	return err
}

func hasKind(o core.Object) bool {
	return o.Get("action") != "" || o.Get("observation") != "" || o.Get("kind") != ""
}

// endsInListName reports whether text ends in the name of a field that lists events.
func endsInListName(text []byte) bool {
	text = bytes.TrimRight(text, ": \t\r\n")
	for _, name := range [...]string{`"history"`, `"trajectory"`, `"events"`, `"items"`} {
		if bytes.HasSuffix(text, []byte(name)) {
			return true
		}
	}
	return false
}

// brackets follows the nesting of an object that comes in pieces.
type brackets struct {
	depth           int
	quoted, escaped bool
}

// advance takes n bytes of chunk. It stops after the object's '}', before a '['
// that starts one of its own fields' values, or before a '\n' inside a string.
func (b *brackets) advance(chunk []byte) (n int, stop byte) {
	for i, c := range chunk {
		switch {
		case b.quoted && c == '\n':
			return i, c
		case b.quoted:
			b.quoted, b.escaped = b.escaped || c != '"', !b.escaped && c == '\\'
		case c == '"':
			b.quoted = true
		case c == '[' && b.depth == 1:
			return i, c
		case c == '{' || c == '[':
			b.depth++
		case c == '}' || c == ']':
			if b.depth--; b.depth == 0 {
				return i + 1, '}'
			}
		}
	}
	return len(chunk), 0
}

package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/ohfw/ohfw/internal/suggest"
)

// Error is a fault at a place in a file. It prints as "file:line: cause".
type Error struct {
	Path  string
	Line  int // from 1; 0 when the fault has no line
	Cause string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.Path + ": " + e.Cause
	}
	return fmt.Sprintf("%s:%d: %s", e.Path, e.Line, e.Cause)
}

// DecodeTOML decodes data, the text of the file at path, into v. With strict,
// a key that v lacks is a fault, reported with the closest key that it has.
// The error is an *Error. It never quotes a line, which could hold a secret.
func DecodeTOML(path string, data []byte, v any, strict bool) error {
	dec := toml.NewDecoder(bytes.NewReader(data))
	if strict {
		dec.DisallowUnknownFields()
	}
	err := dec.Decode(v)
	if err == nil {
		return nil
	}
	fault := &Error{Path: path, Cause: strings.TrimPrefix(err.Error(), "toml: ")}
	if at, ok := errors.AsType[*toml.DecodeError](err); ok {
		fault.Line, _ = at.Position()
		key := strings.Join(at.Key(), ".")
		if _, unknown := errors.AsType[*toml.StrictMissingError](err); unknown {
			fault.Cause = fmt.Sprintf("unknown key %q", key)
			if near := closestKey(reflect.TypeOf(v), at.Key()); near != "" {
				fault.Cause += fmt.Sprintf("; did you mean %q?", near)
			}
		} else if key != "" {
			fault.Cause = fmt.Sprintf("%q: %s", key, fault.Cause)
		}
	}
	return fault
}

// closestKey follows key through t's toml tags and suggests a name for the first part that is missing.
func closestKey(t reflect.Type, key []string) string {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || len(key) == 0 {
		return ""
	}
	var names []string
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
		if name == key[0] {
			return closestKey(field.Type, key[1:])
		}
		names = append(names, name)
	}
	return suggest.Closest(key[0], names)
}

// TOMLLine returns the line on which key is first set in a valid document, for
// faults that are found after decoding. An element of an array is named by its
// index. Where the whole key is not set, the longest part of it that is set
// decides; where none is, the line is 0.
func TOMLLine(data []byte, key ...string) int {
	f := lineFinder{key: key}
	var p unstable.Parser
	var table []string
	elements := map[string]int{}
	for p.Reset(data); f.matched < len(key) && p.NextExpression(); {
		switch node := p.Expression(); node.Kind {
		case unstable.Table:
			table = f.name(nil, node)
		case unstable.ArrayTable:
			table = f.name(nil, node)
			array := strings.Join(table, "\x00")
			table = append(table, strconv.Itoa(elements[array]))
			elements[array]++
			f.see(table, node.Child().Raw)
		case unstable.KeyValue:
			f.walk(table, node)
		}
	}
	if f.matched == 0 {
		return 0
	}
	return 1 + bytes.Count(data[:f.offset], []byte("\n"))
}

type lineFinder struct {
	key     []string
	matched int
	offset  uint32
}

func (f *lineFinder) see(path []string, at unstable.Range) {
	if at.Length > 0 && len(path) > f.matched && len(path) <= len(f.key) && slices.Equal(path, f.key[:len(path)]) {
		f.matched, f.offset = len(path), at.Offset
	}
}

// name appends the parts of node's key to path.
func (f *lineFinder) name(path []string, node *unstable.Node) []string {
	for part := node.Key(); part.Next(); {
		path = append(path, string(part.Node().Data))
		f.see(path, part.Node().Raw)
	}
	return path
}

func (f *lineFinder) walk(path []string, node *unstable.Node) {
	switch node.Kind {
	case unstable.KeyValue:
		f.walk(f.name(path, node), node.Value())
	case unstable.InlineTable:
		for child := node.Children(); child.Next(); {
			f.walk(path, child.Node())
		}
	case unstable.Array:
		for i, child := 0, node.Children(); child.Next(); i++ {
			element := append(path, strconv.Itoa(i))
			f.see(element, child.Node().Raw)
			f.walk(element, child.Node())
		}
	}
}

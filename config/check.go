package config

import (
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/internal/textfile"
	"github.com/ohfw/ohfw/llm"
)

// maxDepth bounds the nesting of a plugin's table.
const maxDepth = 32

// The methods in this file check what one source holds against the Go types
// that it will fill, while its place is still known. They return it with
// canonical keys, exact types and absolute paths.

func (o origin) child(name string) origin { return origin{o.source, o.written.with(name)} }

func (o origin) fault(format string, args ...any) *Error {
	return o.place(o.written.fault(format, args...))
}

// table checks the table at k against the struct type t.
func (l *loader) table(o origin, k key, raw table, t reflect.Type) (table, *Error) {
	types := fields(t)
	checked, spelled := table{}, map[string]string{}
	var agent table
	for _, written := range slices.Sorted(maps.Keys(raw)) {
		at, value := o.child(written), raw[written]
		name := mcpKey(t, renamed(k.section(), canonical(written)))
		inner, isTable := value.(table)
		named := isTable && len(k) == 1 && types[name] == nil && !openHandsOnly(k[0], name)
		var fault *Error
		switch {
		case types[name] != nil && spelled[name] != "":
			fault = at.fault("is also set as %s: keep one", o.written.with(spelled[name]))
		case types[name] != nil:
			spelled[name] = written
			if value, fault = l.field(at, k.with(name), value, types[name]); value != nil {
				checked[name] = value
			}
		case named && t == reflect.TypeFor[llm.Config]():
			if l.models == nil {
				l.models = map[string]table{}
			}
			l.models[written], fault = l.table(at, k.with(written), inner, t)
		case named && t == reflect.TypeFor[Agent]() && written == defaultAgent:
			agent, fault = l.table(at, k.with(written), inner, t)
		case named && t == reflect.TypeFor[Agent]():
			l.unused = append(l.unused, at.written.String())
		default:
			l.unknown(at, k, name, value, t)
		}
		if fault != nil {
			return nil, fault
		}
	}
	for name, value := range agent {
		checked[name] = value
		l.origins[k.with(name).String()] = l.origins[k.with(defaultAgent).with(name).String()]
	}
	return checked, nil
}

// field checks one key's value. An empty string, which OpenHands' templates use for "not set", gives nil.
func (l *loader) field(o origin, k key, raw any, t reflect.Type) (any, *Error) {
	if raw == nil || raw == "" {
		return nil, nil
	}
	name := k[len(k)-1]
	as := readingOf(name)
	holdsCredential := name == "auth_file" || name == "private_key_file" || name == "assertion_file"
	if holdsCredential {
		as = asPath
	}
	value, fault := l.value(o, k, raw, t, as)
	if text, ok := value.(string); ok {
		l.seen = append(l.seen, credentialsIn(name, text)...)
		if holdsCredential {
			l.authFiles = append(l.authFiles, text)
		}
	}
	return value, fault
}

func (l *loader) value(o origin, k key, raw any, t reflect.Type, as reading) (any, *Error) {
	l.origins[k.String()] = o
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if text, ok := raw.(string); ok {
		if t == reflect.TypeFor[serverEntry]() {
			raw = table{"url": text}
		} else if o.line == nil && (t.Kind() == reflect.Slice || t.Kind() == reflect.Map) {
			if raw, ok = parseText(text); !ok {
				return nil, o.fault("is not a valid TOML list or inline table")
			}
		}
	}
	switch t.Kind() {
	case reflect.Struct, reflect.Map:
		inner, ok := raw.(table)
		if !ok {
			return nil, o.fault("must be a table")
		}
		if t.Kind() == reflect.Struct {
			return l.table(o, k, inner, t)
		}
		return l.entries(o, k, inner, t.Elem())
	case reflect.Slice:
		return l.list(o, k, raw, t.Elem(), as)
	case reflect.Interface:
		if as == asAccess {
			break
		}
		if problem := checkFreeForm(raw, maxDepth); problem != "" {
			return nil, o.fault("%s", problem)
		}
		return raw, nil
	}
	value, problem := l.scalar(raw, t, as, o.dir)
	if problem != "" {
		return nil, o.fault("%s", problem)
	}
	return value, nil
}

// entries checks a table whose keys are the user's own.
func (l *loader) entries(o origin, k key, raw table, t reflect.Type) (table, *Error) {
	checked := table{}
	for _, name := range slices.Sorted(maps.Keys(raw)) {
		var fault *Error
		if checked[name], fault = l.value(o.child(name), k.with(name), raw[name], t, asWritten); fault != nil {
			return nil, fault
		}
	}
	return checked, nil
}

// list checks a list. A lone value is a list of one.
func (l *loader) list(o origin, k key, raw any, t reflect.Type, as reading) ([]any, *Error) {
	items := reflect.ValueOf(raw)
	if items.Kind() != reflect.Slice {
		item, fault := l.value(o, k.at(0), raw, t, as)
		return []any{item}, fault
	}
	checked := make([]any, items.Len())
	for i := range checked {
		var fault *Error
		if checked[i], fault = l.value(origin{o.source, o.written.at(i)}, k.at(i), items.Index(i).Interface(), t, as); fault != nil {
			return nil, fault
		}
	}
	return checked, nil
}

// parseText reads a list or table from a variable: TOML's inline form, or items between commas.
func parseText(text string) (value any, ok bool) {
	if text = strings.TrimSpace(text); strings.HasPrefix(text, "[") || strings.HasPrefix(text, "{") {
		var doc table
		err := textfile.DecodeTOML("", []byte("value = "+text), &doc, false)
		return doc["value"], err == nil
	}
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items, true
}

// checkFreeForm says why a value could not be handed to a plugin as JSON.
func checkFreeForm(value any, depth int) (problem string) {
	var inner []any
	switch v := value.(type) {
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return "must hold only finite numbers"
		}
	case table:
		inner = slices.Collect(maps.Values(v))
	case []any:
		inner = v
	}
	if depth == 0 {
		return "is nested too deeply"
	}
	for _, v := range inner {
		if problem = checkFreeForm(v, depth-1); problem != "" {
			break
		}
	}
	return problem
}

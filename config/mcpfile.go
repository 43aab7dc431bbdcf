package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// maxJSONContainers bounds a file's lists and objects, and so their nesting, which hujson does not.
const maxJSONContainers = 100_000

// readMCPFile reads the JSON file that MCP hosts have in common. An entry with
// a fault is left out, with a warning, as it may be meant for another host.
func (l *loader) readMCPFile(path string) ([]serverEntry, *Error) {
	data, fault := readLimited(path)
	if fault != nil {
		return nil, fault
	}
	doc, data, fault := parseJSONC(data)
	if fault != nil {
		fault.Source = path
		return nil, fault
	}
	src := &source{name: path, dir: filepath.Dir(path), line: func(k key) int {
		return 1 + bytes.Count(data[:findJSON(data, k)], []byte("\n"))
	}}
	lists := serverLists(nil, doc)
	if len(lists) == 0 && len(doc) > 0 {
		l.warn(func() string { return path + ": no server is loaded, because " + mcpFileForm })
	}
	var entries []serverEntry
	for _, list := range lists {
		servers, isTable := list.value.(table)
		if !isTable && list.value != nil {
			l.warn(func() string { return origin{src, list.at}.fault("is passed over, because %s", mcpFileForm).Error() })
		}
		for _, name := range slices.Sorted(maps.Keys(servers)) {
			if e, ok := l.readEntry(origin{src, list.at.with(name)}, name, servers[name]); ok {
				entries = append(entries, e)
			}
		}
	}
	return entries, nil
}

const mcpFileForm = `an MCP file has the form {"mcpServers": {"NAME": {"command": ...}}}`

// parseJSONC reads an object that may have comments and trailing commas.
// standard is data with spaces in their place.
func parseJSONC(data []byte) (doc table, standard []byte, fault *Error) {
	if bytes.Count(data, []byte("["))+bytes.Count(data, []byte("{")) > maxJSONContainers {
		return nil, nil, &Error{Cause: fmt.Sprintf("an MCP file is limited to %d lists and objects", maxJSONContainers)}
	}
	if _, err := hujson.Parse(slices.Concat(data, []byte("\n{}"))); err == nil {
		return nil, nil, nil // It holds only comments, or nothing.
	}
	standard, err := hujson.Standardize(append(data, '\n')) // A comment needs a line end.
	if err != nil {
		fault = &Error{}
		_, _ = fmt.Sscanf(err.Error(), "hujson: line %d", &fault.Line)
		cause := errors.Unwrap(err).Error()
		if strings.HasPrefix(cause, "invalid literal") { // It goes on to quote what may be a credential.
			cause = `a value lacks its quotes, or has a line break or a lone \ in it`
		}
		fault.Cause = "not valid JSON: " + cause
		return nil, nil, fault
	}
	decoder := json.NewDecoder(bytes.NewReader(standard))
	decoder.UseNumber()
	if decoder.Decode(&doc) != nil {
		return nil, nil, &Error{Line: 1, Cause: mcpFileForm}
	}
	return doc, standard, nil
}

// serverList is a map of servers, and where it is in the file.
type serverList struct {
	at    key
	value any
}

// serverLists finds the maps of servers, under the keys that hosts use. A file's other keys are theirs.
func serverLists(parent key, doc table) (lists []serverList) {
	for _, written := range slices.Sorted(maps.Keys(doc)) {
		switch strings.ReplaceAll(canonical(written), "_", "") {
		case "mcpservers", "servers", "contextservers":
			lists = append(lists, serverList{parent.with(written), doc[written]})
		case "mcp":
			inner, _ := doc[written].(table)
			nested := serverLists(parent.with(written), inner)
			if len(nested) == 0 {
				nested = []serverList{{parent.with(written), inner}}
			}
			lists = append(lists, nested...)
		}
	}
	return lists
}

// readEntry returns the server at o, unless it is left out.
func (l *loader) readEntry(o origin, name string, raw any) (e serverEntry, ok bool) {
	var unset []string
	raw = l.expand(raw, &unset)
	l.seen = append(l.seen, slices.DeleteFunc(credentialsUnder("", raw), variableUse.MatchString)...) // even if it is left out
	if entry, isTable := raw.(table); isTable {
		reshape(entry)
	}
	checked, fault := l.value(o, key{mcpServers, name}, raw, reflect.TypeFor[serverEntry](), asWritten)
	if fault != nil {
		l.leaveOut(func() *Error { return fault })
		return e, false
	}
	decode(checked.(table), &e)
	e.Name, e.at, e.file = name, o.written, o.source
	if len(unset) == 0 || e.off() {
		return e, true
	}
	l.warn(func() string {
		missing := slices.Min(unset)
		if !strings.HasPrefix(missing, "${") {
			return o.fault("is left out until you set %s", missing).Error()
		}
		return o.fault("is left out, because only VS Code can fill in %.80q: write ${env:NAME} there, and set NAME", missing).Error()
	})
	return e, false
}

func (l *loader) leaveOut(fault func() *Error) {
	l.warn(func() string { return fault().Error() + "; that server is left out" })
}

// reshape turns the shapes that other hosts give an entry's values into ours.
func reshape(entry table) {
	if words, isList := entry["command"].([]any); isList && len(words) > 0 && entry["args"] == nil {
		entry["command"], entry["args"] = words[0], words[1:]
	}
	for written, value := range entry {
		switch mcpKey(reflect.TypeFor[serverEntry](), canonical(written)) {
		case "args", "env", "headers":
			quoteScalars(value)
		case "oauth":
			if _, isSwitch := value.(bool); isSwitch || value == "oauth" { // A sign-in is used if there is one.
				delete(entry, written)
			}
		}
	}
}

// quoteScalars turns the numbers and booleans of a list or object into text, and drops an object's nulls.
func quoteScalars(container any) {
	quoted := func(value any) any {
		switch value.(type) {
		case json.Number, bool:
			return fmt.Sprint(value)
		}
		return value
	}
	switch c := container.(type) {
	case []any:
		for i, value := range c {
			c[i] = quoted(value)
		}
	case table:
		maps.DeleteFunc(c, func(_ string, value any) bool { return value == nil })
		for name, value := range c {
			c[name] = quoted(value)
		}
	}
}

// findJSON returns the offset of the last of k's parts that it finds as object keys, each after the one before.
func findJSON(data []byte, k key) (offset int) {
	for _, part := range k {
		pattern, err := regexp.Compile(regexp.QuoteMeta(fmt.Sprintf("%q", part)) + `\s*:`)
		if err != nil {
			break
		}
		at := pattern.FindIndex(data[offset:])
		if at == nil {
			break
		}
		offset += at[1] - 1
	}
	return offset
}

// workspaceVariable is left for each session to expand.
const workspaceVariable = "${workspaceFolder}"

var variableUse = regexp.MustCompile(`\$\{(?:(?:env:)?([A-Za-z_]\w*)(:-[^}]*)?|(?:input|command|config):[^}]*|/)\}`)

// expand replaces ${NAME}, ${env:NAME} and ${NAME:-default} in a JSON value. It adds
// to unset the variables that it lacks and, whole, what only VS Code can fill in.
func (l *loader) expand(value any, unset *[]string) any {
	switch v := value.(type) {
	case string:
		return variableUse.ReplaceAllStringFunc(v, func(use string) string {
			switch use {
			case workspaceVariable:
				return use
			case "${userHome}":
				return cmp.Or(l.env["HOME"], l.env["USERPROFILE"])
			case "${pathSeparator}", "${/}":
				return string(filepath.Separator)
			}
			m := variableUse.FindStringSubmatch(use)
			text, ok := l.env[m[1]]
			if !ok && m[2] == "" {
				*unset = append(*unset, cmp.Or(m[1], use))
				return use
			}
			l.seen = append(l.seen, credentialsIn(m[1], text)...)
			return cmp.Or(text, strings.TrimPrefix(m[2], ":-"))
		})
	case []any:
		for i := range v {
			v[i] = l.expand(v[i], unset)
		}
	case table:
		for name := range v {
			v[name] = l.expand(v[name], unset)
		}
	}
	return value
}

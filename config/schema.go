package config

import (
	"maps"
	"reflect"
	"slices"
	"strings"
)

// fields returns the type of each key of a table's struct.
func fields(t reflect.Type) map[string]reflect.Type {
	types := map[string]reflect.Type{}
	for _, f := range reflect.VisibleFields(t) {
		if name := f.Tag.Get("koanf"); name != "" && name != "-" && !f.Anonymous {
			types[name] = f.Type
		}
	}
	return types
}

func names(t reflect.Type) []string { return slices.Sorted(maps.Keys(fields(t))) }

func sections() []string { return names(reflect.TypeFor[document]()) }

// allKeys lists the section and name of every setting with a fixed name.
func allKeys() []key {
	var keys []key
	types := fields(reflect.TypeFor[document]())
	for _, section := range sections() {
		if t := types[section]; t.Kind() == reflect.Struct {
			for _, name := range names(t) {
				keys = append(keys, key{section, name})
			}
		}
	}
	return keys
}

// canonical is the spelling by which fixed keys are matched.
func canonical(name string) string { return strings.ReplaceAll(strings.ToLower(name), "-", "_") }

// A reading is what a value means beyond its Go type.
type reading int

const (
	asWritten reading = iota
	asPath
	asProgram // a path, unless it is a bare name
	asWord    // one of a few names, in any case
	asSeconds // a time, kept as a number
	asSigned  // a number that may be negative
	asSize    // bytes, with a unit
	asAccess  // true, false or "ask"
)

// readingOf goes by a key's last part, which means the same in every table.
func readingOf(name string) reading {
	switch name {
	case "file_store_path", "save_trajectory_path", "workspace_base", "auth_file", "read", "write",
		"config_file", "cwd", "credentials_file", "nkey_file", "token_file", "tls_ca", "tls_cert", "tls_key":
		return asPath
	case "path", "command":
		return asProgram
	case "file_store", "subscribers", "type", "reasoning_effort", "protocol":
		return asWord
	case "timeout", "retry_min_wait", "retry_max_wait":
		return asSeconds
	case "max_memory":
		return asSize
	case "network":
		return asAccess
	case "seed":
		return asSigned
	}
	return asWritten
}

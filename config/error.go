package config

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Error is a fault in the settings. Its text never holds a credential.
type Error struct {
	// Source is a file, an environment variable, or "command line". It is empty
	// for settings that were made in Go.
	Source string
	// Line counts from 1, and is 0 when the fault has no line.
	Line  int
	Cause string

	key key // what Load looks up to fill in Source and Line
}

func (e *Error) Error() string {
	switch {
	case e.Source == "":
		return e.Cause
	case e.Line == 0:
		return e.Source + ": " + e.Cause
	}
	return fmt.Sprintf("%s:%d: %s", e.Source, e.Line, e.Cause)
}

// key is the path to a setting. An element of a list is named by its index.
type key []string

func (k key) with(part string) key { return append(k[:len(k):len(k)], part) }

var bareKey = regexp.MustCompile(`^[A-Za-z0-9_-]{1,80}$`)

// String spells the key as TOML does, which is safe to print.
func (k key) String() string {
	parts := make([]string, len(k))
	for i, part := range k {
		if parts[i] = part; !bareKey.MatchString(part) {
			parts[i] = fmt.Sprintf("%.80q", part)
		}
	}
	return strings.Join(parts, ".")
}

func (k key) at(index int) key { return k.with(strconv.Itoa(index)) }

// fault returns an error whose cause is the key and then the formatted text.
func (k key) fault(format string, args ...any) *Error {
	return &Error{Cause: k.String() + " " + fmt.Sprintf(format, args...), key: k}
}

func dotted(name string) key { return strings.Split(name, ".") }

func (k key) section() string {
	if len(k) == 0 {
		return ""
	}
	return k[0]
}

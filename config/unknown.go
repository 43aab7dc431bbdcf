package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/internal/suggest"
)

// maxWarnings bounds both the output and the searches for lines.
const maxWarnings = 30

func (l *loader) warn(text func() string) {
	if len(l.warnings) == maxWarnings {
		l.unshown++
		return
	}
	l.warnings = append(l.warnings, text())
}

func (l *loader) report() []string {
	warnings := l.warnings
	if l.unshown > 0 {
		warnings = append(warnings, fmt.Sprintf("and %d more warnings about the settings", l.unshown))
	}
	if len(l.unused) > 0 {
		warnings = append(warnings, l.unusedWarning())
	}
	return warnings
}

// protects reports whether passing over a key of this section could leave the user unprotected.
func protects(section string) bool { return section == "sandbox" || section == "security" }

// unknown deals with a name that the table at parent, of type t, does not have.
func (l *loader) unknown(o origin, parent key, name string, value any, t reflect.Type) {
	section := parent.section()
	if openHandsOnly(section, name) {
		if inner, isTable := value.(table); !isTable || len(inner) > 0 {
			l.unused = append(l.unused, o.written.String())
		}
		return
	}
	if section == mcpServers && otherHostsOnly(name) {
		return
	}
	_, isTable := value.(table)
	meant := probablyMeant(parent, name, isTable, t)
	describe := func() *Error {
		cause := "unknown key " + o.written.String()
		if meant != nil {
			cause += "; did you mean " + meant.String() + "?"
		}
		return o.place(&Error{Cause: cause})
	}
	misplaced := protects(meant.section()) && (section == "" || name == "confirmation_mode")
	switch {
	case !protects(section) && !misplaced:
		l.warn(func() string { return describe().Error() })
	case len(l.refused) < maxWarnings:
		l.refused = append(l.refused, describe())
	}
}

// probablyMeant prefers a near name in the same table, then the same name in just one other.
func probablyMeant(parent key, name string, isTable bool, t reflect.Type) key {
	if near := suggest.Closest(name, names(t)); near != "" && (len(parent) > 0 || isTable) {
		return parent.with(near)
	}
	elsewhere := slices.DeleteFunc(allKeys(), func(k key) bool { return k[1] != name })
	if len(elsewhere) == 1 && parent.section() != mcpServers {
		return elsewhere[0]
	}
	return nil
}

// refusal names all the refused keys at once, so that one edit can mend them.
func (l *loader) refusal() *Error {
	if len(l.refused) == 0 {
		return nil
	}
	slices.SortStableFunc(l.refused, func(a, b *Error) int { return a.Line - b.Line })
	first := *l.refused[0]
	lines := []string{first.Cause}
	for _, e := range l.refused[1:] {
		lines = append(lines, e.Error())
	}
	lines = append(lines, "correct or remove each: a [sandbox] or [security] key that would not be enforced is refused")
	first.Cause = strings.Join(lines, "\n")
	return &first
}

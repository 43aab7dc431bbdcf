package policy

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/ohfw/ohfw/core"
)

// rule is a program and arguments. Each is a list of alternatives, with wildcards.
type rule struct {
	text     string
	decision core.Decision
	words    [][]string
}

func parseRule(text string, decision core.Decision) (rule, error) {
	r := rule{text: text, decision: decision}
	for field := range strings.FieldsSeq(text) {
		alternatives := strings.Split(field, "|")
		for _, pattern := range alternatives {
			if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
				return r, fmt.Errorf("the rule %q has a malformed word, %q; a rule is one command, with no spaces around |", text, field)
			}
		}
		r.words = append(r.words, alternatives)
	}
	if len(r.words) == 0 {
		return r, fmt.Errorf("a rule under %s is empty", decision)
	}
	return r, nil
}

type answer int

const (
	no answer = iota
	maybe
	yes
)

// wildcard is [path.Match], with a star that also matches slashes.
func wildcard(pattern, text string) bool {
	ok, _ := path.Match(strings.ReplaceAll(pattern, "/", "\x00"), strings.ReplaceAll(text, "/", "\x00"))
	return ok
}

func (r rule) match(words []word) answer {
	if r.decision == core.Allow {
		return r.matchStart(words)
	}
	// Some file systems ignore letter case.
	if !slices.ContainsFunc(r.words[0], func(p string) bool { return wildcard(strings.ToLower(path.Base(p)), words[0].program()) }) {
		return no
	}
	args, found, missing := words[1:], yes, 0
	wanted := r.words[1:]
	for ; len(wanted) > 0 && isSubcommand(wanted[0]); wanted = wanted[1:] {
		i, sure := findSubcommand(wanted[0], args)
		if i < 0 {
			return no
		}
		if found = min(found, sure); !args[i].splits {
			args = slices.Delete(slices.Clone(args), i, i+1)
		}
	}
	for _, alternatives := range wanted {
		best := no
		for _, arg := range args {
			for _, pattern := range alternatives {
				best = max(best, arg.matches(pattern))
			}
		}
		if found = min(found, max(best, maybe)); best == no {
			missing++
		}
	}
	for _, arg := range args { // An unknown word may be any one that is missing.
		if arg.splits {
			missing = 0
		} else if arg.unknown {
			missing--
		}
	}
	if missing > 0 {
		return no
	}
	return found
}

// matchStart is the strict match of a rule that allows: the command's first words, in order.
func (r rule) matchStart(words []word) answer {
	for i, alternatives := range r.words {
		if i == len(words) || words[i].unknown {
			return no
		}
		fits := func(pattern string) bool { return wildcard(path.Clean(pattern), words[i].clean()) }
		if i == 0 || strings.Contains(words[i].text, "://") { // ./git is not git.
			fits = func(pattern string) bool { return wildcard(pattern, words[i].text) }
		}
		if !slices.ContainsFunc(alternatives, fits) {
			return no
		}
	}
	return yes
}

func isSubcommand(alternatives []string) bool {
	return !slices.ContainsFunc(alternatives, func(p string) bool {
		return !unicode.IsLetter(rune(p[0])) || strings.ContainsAny(p, "/.=*?[")
	})
}

// findSubcommand looks at the first operand. A word after an option may be that
// option's value, so it looks past those too.
func findSubcommand(names []string, args []word) (int, answer) {
	first := -1 // that is unknown
	for i, arg := range args {
		value := i > 0 && args[i-1].isOption()
		if !arg.unknown && slices.Contains(names, arg.text) {
			return i, yes
		}
		if first < 0 && (arg.unknown || arg.glob && slices.ContainsFunc(names, func(name string) bool { return wildcard(arg.text, name) })) {
			first = i
		}
		if !arg.isOption() && !value && !arg.splits {
			break
		}
	}
	return first, maybe
}

// matches compares an argument with one alternative of a rule that denies or asks.
func (w word) matches(pattern string) answer {
	text := w.clean()
	name, _, _ := strings.Cut(text, "=")
	short := len(pattern) == 2 && pattern[0] == '-' && pattern[1] != '-'
	switch {
	case w.unknown:
		return no
	case wildcard(path.Clean(pattern), text), wildcard(pattern, w.text) && !strings.HasPrefix(pattern, "."),
		w.glob && path.Base(text) == "*" && wildcard(pattern, path.Dir(text)), // all that is in a folder
		short && w.isOption() && text[1] != '-' && strings.Contains(name, pattern[1:]),
		len(name) > 2 && strings.HasPrefix(name, "--") && strings.HasPrefix(pattern, name): // abbreviated
		return yes
	case w.glob && pattern[0] != '-':
		if ok, _ := path.Match(text, pattern); ok {
			return maybe
		}
	}
	return no
}

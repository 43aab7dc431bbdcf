package memory

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// skill is one file: an instruction file, a microagent or a SKILL.md. It never changes.
type skill struct {
	name        string
	alias       string // another name that it goes by, or empty
	description string
	body        string
	triggers    []string // in lower case
	always      bool     // it is part of the workspace context
	advertised  bool     // it is in the catalogue
	userOnly    bool     // the model may not read it unasked
	remark      string   // what of the file is ignored

	base   string // the workspace, or the user's folder
	local  bool   // base is the workspace
	folder string // of a SKILL.md, in base
}

const (
	skillFile      = "SKILL.md"
	maxName        = 200
	maxDescription = 1024
	maxFrontMatter = 32 << 10
)

// parse reads a microagent, or a SKILL.md, whose name by its path is given.
func parse(name, text string, isSkill bool) (*skill, error) {
	head, body, err := split(text)
	if err != nil {
		return nil, err
	}
	front, err := frontMatter(head)
	if err != nil {
		return nil, err
	}
	var meta struct {
		name, description string
		triggers, paths   list
		inputs            []struct{ Name, Description string }
		userOnly          bool
	}
	for _, field := range []struct {
		key, shape string
		to         any
	}{
		{"name", "text", &meta.name},
		{"description", "text", &meta.description},
		{"triggers", "a list of words", &meta.triggers},
		{"paths", "a list of patterns", &meta.paths},
		{"inputs", "a list of entries with a name and a description", &meta.inputs},
		{"disable-model-invocation", "true or false", &meta.userOnly},
	} {
		if node, ok := front[field.key]; ok && node.Decode(field.to) != nil {
			return nil, fmt.Errorf("line %d: %q must be %s", node.Line, field.key, field.shape)
		}
	}

	s := &skill{name: oneLine(name), alias: oneLine(meta.name), body: strings.TrimSpace(body), triggers: meta.triggers, userOnly: meta.userOnly}
	if isSkill {
		s.name, s.alias = cmp.Or(s.alias, path.Base(s.name)), path.Base(s.name)
	}
	if len(s.name) > maxName {
		return nil, fmt.Errorf("its name is over the limit of %d bytes", maxName)
	}
	heading, _, _ := strings.Cut(s.body, "\n")
	s.description = oneLine(cmp.Or(strings.TrimSpace(meta.description), strings.TrimLeft(heading, "# ")))
	if len(meta.paths) > 0 {
		s.description = "For files that match " + oneLine(strings.Join(meta.paths, ", ")) + ". " + s.description
	}
	s.description = fmt.Sprintf("%.*s", maxDescription, s.description)
	if len(meta.inputs) > 0 {
		s.body += "\n\nThis task needs the inputs below. Take them from the user's message, and ask for any that are missing."
		for _, input := range meta.inputs {
			s.body += "\n- " + strings.TrimSuffix(oneLine(input.Name+": "+input.Description), ":")
		}
	}
	if isSkill || len(meta.inputs) > 0 || s.userOnly {
		s.triggers = append(s.triggers, "/"+s.name)
	}
	for i, trigger := range s.triggers {
		s.triggers[i] = fold(trigger)
	}
	s.advertised = (isSkill || len(meta.paths) > 0) && !s.userOnly
	s.always = !s.advertised && len(s.triggers) == 0
	if _, ok := front["trigger"]; ok && len(meta.triggers) == 0 {
		s.remark = `the key "trigger" is ignored; the words that call up a skill go under "triggers"`
	}
	if _, ok := front["mcp_tools"]; ok {
		s.remark = `"mcp_tools" is ignored, because a skill cannot start a server; add the server under [mcp] in the settings`
	}
	return s, nil
}

// split returns the front matter, with the lines before it left blank, and the rest.
func split(text string) (head, body string, err error) {
	isFence := func(line string) bool { return strings.TrimSpace(line) == "---" }
	trimmed := strings.TrimLeftFunc(text, unicode.IsSpace)
	first, rest, _ := strings.Cut(trimmed, "\n")
	if !isFence(first) {
		return "", text, nil
	}
	end := 0
	for line := range strings.Lines(rest) {
		if end > maxFrontMatter {
			return "", "", fmt.Errorf("its front matter is over the limit of %d KiB, or lacks the closing ---", maxFrontMatter>>10)
		}
		if line[0] == '-' && isFence(line) {
			blank := strings.Count(text[:len(text)-len(rest)], "\n")
			return strings.Repeat("\n", blank) + rest[:end], rest[end+len(line):], nil
		}
		end += len(line)
	}
	return "", "", errors.New("its front matter lacks the closing ---")
}

// quoteColons quotes the plain values that hold ": ", as people write them and YAML forbids.
func quoteColons(head string) string {
	lines := strings.Split(head, "\n")
	for i, line := range lines {
		key, value, _ := strings.Cut(line, ": ")
		value = strings.TrimSpace(value)
		if strings.Contains(value+" ", ": ") && !strings.ContainsAny(key, " \t#") && !strings.ContainsAny(value[:1], `"'[{|>&*!#`) {
			lines[i] = key + ": '" + strings.ReplaceAll(value, "'", "''") + "'"
		}
	}
	return strings.Join(lines, "\n")
}

// frontMatter returns the fields by their keys in lower case.
func frontMatter(head string) (map[string]yaml.Node, error) {
	if head == "" {
		return nil, nil
	}
	head = strings.ReplaceAll(head, "\u00a0", " ") // as pasted from a web page
	var written map[string]yaml.Node
	if err := yaml.Unmarshal([]byte(head), &written); err != nil && yaml.Unmarshal([]byte(quoteColons(head)), &written) != nil {
		return nil, fmt.Errorf(`its front matter must be YAML lines of "key: value", with quotes around a value that holds ": " (%s)`, oneLine(err.Error()))
	}
	fields := make(map[string]yaml.Node, len(written))
	for _, key := range slices.Sorted(maps.Keys(written)) {
		if _, twice := fields[strings.ToLower(key)]; twice {
			return nil, fmt.Errorf("line %d: %q is given twice", written[key].Line, key)
		}
		fields[strings.ToLower(key)] = written[key]
	}
	return fields, nil
}

// list is a YAML list of texts, or one text with commas between them.
type list []string

func (l *list) UnmarshalYAML(node *yaml.Node) error {
	items := strings.Split(node.Value, ",")
	if node.Kind != yaml.ScalarNode {
		if err := node.Decode(&items); err != nil {
			return err
		}
	}
	for _, item := range items {
		if item = oneLine(item); item != "" {
			*l = append(*l, item)
		}
	}
	return nil
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

// fold is the form in which names, triggers and messages are compared.
func fold(text string) string { return strings.ToLower(oneLine(text)) }

// trigger returns the first of the skill's triggers that a folded message holds.
func (s *skill) trigger(message string) string {
	for _, trigger := range s.triggers {
		if mentions(message, trigger) {
			return trigger
		}
	}
	return ""
}

// mentions reports whether message holds trigger other than inside a word. A
// trigger that starts with a slash is a command, so it cannot be part of a path.
func mentions(message, trigger string) bool {
	first, _ := utf8.DecodeRuneInString(trigger)
	last, _ := utf8.DecodeLastRuneInString(trigger)
	for at := 0; at < len(message); at++ {
		i := strings.Index(message[at:], trigger)
		if i < 0 {
			break
		}
		at += i
		before, _ := utf8.DecodeLastRuneInString(message[:at])
		after, _ := utf8.DecodeRuneInString(message[at+len(trigger):])
		joined := inWord(before) && inWord(first) || inWord(last) && inWord(after)
		if first == '/' {
			joined = joined || inWord(before) || strings.ContainsRune("./~", before) || strings.ContainsRune("/-_", after)
		}
		if !joined {
			return true
		}
	}
	return false
}

// inWord is false for scripts that put no space between a word and its neighbours.
func inWord(r rune) bool {
	return unicode.In(r, unicode.Letter, unicode.Digit) &&
		!unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Hangul, unicode.Thai)
}

package browser

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// statement is one call as written. A value is a string, a numeral, a bool,
// nil, or a []any of those.
type statement struct {
	line     int
	source   string
	name     string
	args     []any
	keywords map[string]any
}

// numeral keeps a number's spelling, so that one given for a string, such as the
// id 7.10 or a long card number, arrives as written.
type numeral struct {
	text  string
	value float64
}

const maxStatements = 200

// parser reads Python-style calls whose arguments are literals.
type parser struct {
	text string
	at   int
}

var (
	identifier  = regexp.MustCompile(`^[A-Za-z_]\w*`)
	keyword     = regexp.MustCompile(`^([A-Za-z_]\w*)\s*=`)
	number      = regexp.MustCompile(`^[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?`)
	stringStart = regexp.MustCompile(`^([rRuU]?)("""|'''|"|')`)
	fence       = regexp.MustCompile("^```[a-z]*")
	octal       = regexp.MustCompile(`^[0-7]{1,3}`)
)

// parse returns the calls in text, which are separated by lines or semicolons.
func parse(text string) ([]statement, error) {
	p := &parser{text: strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")}
	var all []statement
	for p.space(); p.rest() != ""; p.space() {
		if p.take(";") || p.match(fence) != nil {
			continue
		}
		if len(all) == maxStatements {
			return nil, fmt.Errorf("there are over %d calls; send them in several actions", maxStatements)
		}
		s, err := p.statement()
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", p.line(), err)
		}
		all = append(all, s)
	}
	return all, nil
}

func (p *parser) rest() string { return p.text[p.at:] }

func (p *parser) line() int { return 1 + strings.Count(p.text[:p.at], "\n") }

// space skips white space and comments.
func (p *parser) space() {
	for {
		p.at = len(p.text) - len(strings.TrimLeft(p.rest(), " \t\r\n\u00a0"))
		if !strings.HasPrefix(p.rest(), "#") {
			return
		}
		comment, _, _ := strings.Cut(p.rest(), "\n")
		p.at += len(comment)
	}
}

func (p *parser) take(token string) bool {
	p.space()
	found := strings.HasPrefix(p.rest(), token)
	if found {
		p.at += len(token)
	}
	return found
}

func (p *parser) match(pattern *regexp.Regexp) []string {
	p.space()
	found := pattern.FindStringSubmatch(p.rest())
	if found != nil {
		p.at += len(found[0])
	}
	return found
}

func (p *parser) expected(what string) error {
	if p.rest() == "" {
		return fmt.Errorf("expected %s, but the text ends", what)
	}
	found, _, _ := strings.Cut(p.rest(), "\n")
	return fmt.Errorf("expected %s, found %.30q", what, found)
}

func (p *parser) statement() (statement, error) {
	start := p.at
	s := statement{line: p.line(), keywords: map[string]any{}}
	name := p.match(identifier)
	if name == nil || !p.take("(") {
		p.at = start
		return s, p.expected(`a call such as click("12")`)
	}
	s.name = name[0]
	err := p.items(")", func() error {
		key := p.match(keyword)
		value, err := p.value(true)
		switch {
		case err != nil:
			return err
		case key == nil && len(s.keywords) > 0:
			return errors.New("an argument without a name cannot follow one with a name")
		case key == nil:
			s.args = append(s.args, value)
			return nil
		}
		if _, twice := s.keywords[key[1]]; twice {
			return fmt.Errorf("the argument %.30s is given twice", key[1])
		}
		s.keywords[key[1]] = value
		return nil
	})
	s.source = p.text[start:p.at]
	return s, err
}

// items reads things with commas between them, up to the closing bracket.
func (p *parser) items(closing string, item func() error) error {
	for !p.take(closing) {
		if err := item(); err != nil {
			return err
		}
		if !p.take(",") && !strings.HasPrefix(p.rest(), closing) {
			return p.expected(`"," or "` + closing + `"`)
		}
	}
	return nil
}

func (p *parser) value(mayBeList bool) (any, error) {
	if start := p.match(stringStart); start != nil {
		return p.quoted(start[2], strings.EqualFold(start[1], "r"))
	}
	if digits := p.match(number); digits != nil {
		n, err := strconv.ParseFloat(strings.ReplaceAll(digits[0], "_", ""), 64)
		if err != nil {
			return nil, fmt.Errorf("the number %.30s is too large", digits[0])
		}
		return numeral{digits[0], n}, nil
	}
	for _, brackets := range []string{"[]", "()"} {
		if mayBeList && p.take(brackets[:1]) {
			list := []any{}
			err := p.items(brackets[1:], func() error {
				item, err := p.value(false)
				list = append(list, item)
				return err
			})
			return list, err
		}
	}
	word := identifier.FindString(p.rest())
	value, known := map[string]any{"true": true, "false": false, "none": nil, "null": nil}[strings.ToLower(word)]
	if !known {
		return nil, p.expected("a quoted string, a number, True, False or a flat list")
	}
	p.at += len(word)
	return value, nil
}

// quoted reads the rest of a string. Unlike Python, any string may span lines.
func (p *parser) quoted(quote string, raw bool) (string, error) {
	var text strings.Builder
	rest := p.rest()
	for !strings.HasPrefix(rest, quote) {
		size := 1
		switch {
		case rest == "" || rest == `\`:
			return "", fmt.Errorf("a string has no closing %s", quote)
		case rest[0] != '\\':
			text.WriteByte(rest[0])
		case raw:
			size, _ = text.WriteString(rest[:2])
		default:
			meaning, length, err := unescape(rest)
			if err != nil {
				return "", err
			}
			text.WriteString(meaning)
			size = length
		}
		rest = rest[size:]
	}
	p.at = len(p.text) - len(rest) + len(quote)
	return text.String(), nil
}

// unescape returns the meaning and length of the escape that text starts with.
func unescape(text string) (string, int, error) {
	switch c := text[1]; {
	case c == '\n':
		return "", 2, nil
	case c == '\'' || c == '"':
		return string(c), 2, nil
	case c >= '0' && c <= '7':
		digits := octal.FindString(text[1:])
		code, _ := strconv.ParseInt(digits, 8, 32)
		return string(rune(code)), 1 + len(digits), nil
	case !strings.ContainsRune(`\abfnrtvxuU`, rune(c)):
		return `\`, 1, nil // Python keeps the backslash of an unknown escape.
	}
	if r, _, rest, err := strconv.UnquoteChar(text, 0); err == nil {
		return string(r), len(text) - len(rest), nil
	}
	// A pair of surrogates, as JSON writes an emoji.
	var pair string
	if len(text) >= 12 && json.Unmarshal([]byte(`"`+text[:12]+`"`), &pair) == nil && utf8.RuneCountInString(pair) == 1 {
		return pair, 12, nil
	}
	return "", 0, fmt.Errorf(`the escape in %.10q is not valid; write \\ for a backslash`, text)
}

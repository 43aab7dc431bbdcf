package trajectory

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aymanbagabas/go-udiff"

	"github.com/ohfw/ohfw/core"
)

// replacePaths puts to in the place of each root that is a whole path in text, or the start of one.
func replacePaths(text string, roots []string, to string) string {
	inName := func(c byte) bool {
		return c == '_' || c == '-' || c >= 0x80 || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
	}
	if !slices.ContainsFunc(roots, func(root string) bool { return strings.Contains(text, root) }) {
		return text
	}
	var out strings.Builder
	for i := 0; i < len(text); {
		n := 0
		option := i >= 2 && text[i-2] == '-' && (i == 2 || text[i-3] == ' ') // as in -I/path
		if i == 0 || option || !inName(text[i-1]) && text[i-1] != '.' {
			for _, root := range roots {
				rest, ok := strings.CutPrefix(text[i:], root)
				if rest = strings.TrimPrefix(rest, "."); ok && (rest == "" || !inName(rest[0])) {
					n = max(n, len(root))
				}
			}
		}
		if n > 0 {
			out.WriteString(to)
		} else {
			out.WriteByte(text[i])
		}
		i += max(n, 1)
	}
	return out.String()
}

// volatileFields are the extras, at any depth, that differ from run to run.
var volatileFields = strings.Fields("pid hostname username py_interpreter_path timestamp started_at finished_at duration duration_ms elapsed elapsed_ms")

// A mask hides text that differs from run to run.
type mask struct {
	pattern *regexp.Regexp
	with    string
}

var (
	// hostMasks hide the folders that the sandbox makes for a session.
	hostMasks = []mask{
		{regexp.MustCompile(`(/[\w.-]+)*/(output|spill)/[0-9a-f]{24}/[\w.-]*\w`), "<spill file>"},
		{regexp.MustCompile(`(/[\w.-]+)*/(workspaces|cache)/[0-9a-f]{24}\b`), "$$HOME"},
		{regexp.MustCompile(`(/[\w.-]+)*/ohfw-\d+/[\w.-]*\w`), "$$TMPDIR"},
	}
	// programMasks hide what programs print about their own run.
	programMasks = []mask{
		{regexp.MustCompile(`(?i)\b(pid[ =:]+)\d+`), "${1}<pid>"},
		{regexp.MustCompile(`(?m)^(\[\d+\] )\d+$`), "${1}<pid>"},
		{regexp.MustCompile(`\b(\d+m)?\d+\.\d+ ?(s|ms|µs|secs?|seconds)\b`), "<duration>"},
		{regexp.MustCompile(`(?m)^([-dl][-rwxsStT]{9}.*? )[A-Z][a-z]{2} [ \d]\d \d\d:\d\d `), "${1}<time> "},
		// In a long listing, the folder above the workspace differs, and with it the columns' widths.
		{regexp.MustCompile(`(?m)^d[-rwxsStT]{9}.* \.\./?$`), "<parent folder>"},
		{regexp.MustCompile(`(?m)^([-dl][-rwxsStT]{9}\S?) +(\d+) +(\S+) +(\S+) +(\S+) +`), "$1 $2 $3 $4 $5 "},
		{regexp.MustCompile(`(?m)^total \S+(\nd[-rwxsStT]{9})`), "total <blocks>$1"},
	}
	// stackMask hides the stack of a crash, with its addresses.
	stackMask = mask{regexp.MustCompile(`(?s)\ngoroutine \d+ .*`), "\n<stack>"}
	clockTime = regexp.MustCompile(`\b(\d{4}-\d\d-\d\d)[T ]\d\d:\d\d:\d\d([.,]\d+)?(Z|[+-]\d\d:?\d\d)?|` +
		`\b[A-Z][a-z]{2} ([A-Z][a-z]{2} [ \d]\d) \d\d:\d\d:\d\d [\w+-]+ (\d{4})`)
)

// comparison compares a recorded answer with a new one.
type comparison struct {
	roots  []string
	ignore []*regexp.Regexp
}

func (c *comparison) diff(was, now core.Event) string {
	// OpenHands' handlers have other extras, so only the outcome can be compared.
	full := was.Handler != "" || was.More.Get("original_id") == ""
	was.Content, now.Content = alignCuts(c.steady(was.Content, &was), c.steady(now.Content, &now))
	return udiff.Unified(fmt.Sprintf("recorded (event %d)", was.ID), "replayed", c.render(was, full), c.render(now, full))
}

var cutRemark = regexp.MustCompile(`\n\[\.\.\. \d+ characters cut.*\]\n`)

// alignCuts cuts two long outputs at the same places, which the length of a path shifts.
func alignCuts(a, b string) (string, string) {
	x, y := cutRemark.FindStringIndex(a), cutRemark.FindStringIndex(b)
	if x == nil || y == nil {
		return a, b
	}
	recut := func(text string) string {
		head, tail := text[:min(x[0], y[0])], text[len(text)-min(len(a)-x[1], len(b)-y[1]):]
		if i := strings.LastIndexByte(head, '\n'); i > len(head)/2 {
			head = head[:i]
		}
		if i := strings.IndexByte(tail, '\n'); i < len(tail)/2 {
			tail = tail[i+1:]
		}
		return strings.ToValidUTF8(head+"\n[... cut ...]\n"+tail, "")
	}
	return recut(a), recut(b)
}

// render returns an answer as lines of text, without its volatile extras.
func (c *comparison) render(e core.Event, full bool) string {
	lines := []string{"[" + e.Observation + "]"}
	content, extras := e.Content, e.Extras
	if !full {
		content, extras = strings.TrimSpace(strings.ReplaceAll(content, "\r\n", "\n")), ""
		if code := e.Extras.Object("metadata").Get("exit_code"); code != "" {
			extras = core.Object(`{"metadata":{"exit_code":` + code + `}}`)
		}
	}
	if content != "" {
		lines = append(lines, content)
	}
	return strings.Join(c.flatten(lines, "extras", extras, &e), "\n") + "\n"
}

// flatten appends a line for each field of o, by name.
func (c *comparison) flatten(lines []string, prefix string, o core.Object, e *core.Event) []string {
	values := maps.Collect(o.All())
	for _, name := range sortedKeys(values) {
		switch value := values[name]; {
		case slices.Contains(volatileFields, name), name == "image_urls" && e.Observation == core.KindBrowse:
		case (name == "prefix" || name == "restarted") && e.Observation == core.KindRun: // the shell says there that the session was resumed
		case value[0] == '{':
			lines = c.flatten(lines, prefix+"."+name, core.Object(value), e)
		default:
			// Decoding and encoding again evens out spacing, escapes and the order of fields.
			var v any
			in := json.NewDecoder(strings.NewReader(value))
			in.UseNumber()
			_ = in.Decode(&v) // A stored event is valid JSON.
			steady := core.Object("").With("", v).MapText(func(text string) string { return c.steady(text, e) })
			lines = append(lines, prefix+"."+name+" = "+steady.Get(""))
		}
	}
	return lines
}

// steady returns text from the answer e without its volatile parts.
func (c *comparison) steady(text string, e *core.Event) string {
	text = replacePaths(text, c.roots, "$WORKSPACE")
	for _, pattern := range c.ignore {
		text = pattern.ReplaceAllLiteralString(text, "<ignored>")
	}
	masks := hostMasks
	switch e.Observation {
	case core.KindRun, core.KindRunIPython:
		masks = slices.Concat(hostMasks, programMasks)
	case core.KindError:
		masks = append([]mask{stackMask}, hostMasks...)
	}
	for _, m := range masks {
		text = m.pattern.ReplaceAllString(text, m.with)
	}
	// A time far from the answer's own is data, and is compared.
	return clockTime.ReplaceAllStringFunc(text, func(stamp string) string {
		m := clockTime.FindStringSubmatch(stamp)
		day, err := time.Parse(time.DateOnly, m[1])
		if err != nil {
			day, _ = time.Parse("Jan _2 2006", m[4]+" "+m[5])
		}
		if e.Time.Sub(day.Add(12*time.Hour)).Abs() <= 26*time.Hour {
			return "<time>"
		}
		return stamp
	})
}

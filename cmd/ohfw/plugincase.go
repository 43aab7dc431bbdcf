package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/suggest"
	"github.com/ohfw/ohfw/internal/textfile"
)

// pluginCase is one line of a file of cases. Without an action it only sets up those that follow.
type pluginCase struct {
	Name     string            `json:"name"`
	Settings map[string]any    `json:"settings"`
	Secrets  map[string]string `json:"secrets"`
	Files    map[string]string `json:"files"`
	Action   string            `json:"action"`
	Args     core.Object       `json:"args"`
	Want     caseWant          `json:"want"`

	line int
}

// caseWant is what a case expects. The zero value wants any answer but an error.
type caseWant struct {
	Content   *string              `json:"content"`
	Contains  fragments            `json:"contains"`
	Extras    core.Object          `json:"extras"`
	Error     core.ErrorID         `json:"error"`
	Verdict   core.Decision        `json:"verdict"`
	Reason    fragments            `json:"reason"`
	Files     map[string]fragments `json:"files"`
	Published []string             `json:"published"`
}

var (
	caseKeys = []string{"name", "settings", "secrets", "files", "action", "args", "want"}
	wantKeys = []string{"content", "contains", "extras", "error", "verdict", "reason", "files", "published"}
)

// fragments are texts to find. One may be written without a list.
type fragments []string

func (f *fragments) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		data = fmt.Appendf(nil, "[%s]", data)
	}
	if json.Unmarshal(data, (*[]string)(f)) != nil {
		return fmt.Errorf("%.40s is not a string or a list of strings", data)
	}
	return nil
}

// parseCases reads a whole file of cases, of which at least one has an action.
func parseCases(path, text string) (cases []pluginCase, err error) {
	const example = `{"action":"greet","args":{"text":"world"},"want":{"contains":"world"}}`
	n := 0
	for line := range strings.Lines(text) {
		if n, line = n+1, strings.TrimSpace(line); line == "" {
			continue
		}
		c := pluginCase{line: n}
		if err := c.parse(core.Object(line)); err != nil {
			return nil, &textfile.Error{Path: path, Line: n, Cause: err.Error() + "; each line is one case, such as " + example}
		}
		cases = append(cases, c)
	}
	if !slices.ContainsFunc(cases, func(c pluginCase) bool { return c.Action != "" }) {
		return nil, &textfile.Error{Path: path, Cause: "there is no case; write one on each line, such as " + example}
	}
	return cases, nil
}

func (c *pluginCase) parse(line core.Object) error {
	if err := line.Check(); err != nil {
		return err
	}
	err := cmp.Or(checkKeys(line, caseKeys), checkKeys(line.Object("want"), wantKeys), decodeExactly(string(line), c))
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%q cannot hold a JSON %s", wrong.Field, wrong.Value)
	}
	switch want := &c.Want; {
	case err != nil:
		return err
	case c.Action == "" && (line.Get("args") != "" || line.Get("want") != ""):
		return errors.New(`"action" is missing`)
	case want.Error != "" && core.IDOf(want.Error) != want.Error:
		return fmt.Errorf(`%.40q is not an error id, as "invalid_arguments", "denied" and "handler_failed" are`, string(want.Error))
	case !slices.Contains([]core.Decision{"", core.Allow, core.Deny, core.Ask, core.Rewrite}, want.Verdict):
		return fmt.Errorf(`the verdict is "allow", "deny", "ask" or "rewrite", not %.40q`, want.Verdict)
	}
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(c.Files)), maps.Keys(c.Want.Files)) {
		if !filepath.IsLocal(name) {
			return fmt.Errorf("the file %q is not within the workspace", name)
		}
	}
	return nil
}

// checkKeys refuses what would silently go unchecked.
func checkKeys(o core.Object, known []string) error {
	seen := map[string]bool{}
	for key := range o.All() {
		switch near := suggest.Closest(key, known); {
		case seen[key]:
			return fmt.Errorf("%q is given twice", key)
		case slices.Contains(known, key):
			seen[key] = true
		case near != "":
			return fmt.Errorf("unknown key %.40q (did you mean %q?)", key, near)
		default:
			return fmt.Errorf("unknown key %.40q (the keys here are %s)", key, strings.Join(known, ", "))
		}
	}
	return nil
}

// decodeExactly keeps numbers as they are written.
func decodeExactly(text string, v any) error {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	return decoder.Decode(v)
}

// caseOutcome is what came of a case's action.
type caseOutcome struct {
	answer    core.Event
	verdict   core.Verdict // the last that was recorded
	published []string     // kinds
	trouble   []string     // of its subscribers
	workspace string
}

// misses says how the outcome differs from what is wanted.
func (w *caseWant) misses(got caseOutcome) []string {
	misses := slices.Clone(got.trouble)
	miss := func(format string, args ...any) { misses = append(misses, fmt.Sprintf(format, args...)) }
	lacks := func(what, text string, wanted fragments) {
		for _, fragment := range wanted {
			if !strings.Contains(text, fragment) {
				miss("%s lacks %q; it is:\n%s", what, fragment, cmp.Or(text, "(empty)"))
			}
		}
	}
	wantID, gotID := w.Error, core.ErrorID("")
	if err := got.answer.Err(); err != nil {
		gotID = core.IDOf(err)
	}
	if w.Verdict == core.Deny {
		wantID = cmp.Or(wantID, core.ErrDenied)
	}
	if w.Verdict != "" && w.Verdict != got.verdict.Decision {
		miss("verdict: want %s, got %s\n%s", w.Verdict, got.verdict.Decision, cmp.Or(got.verdict.Reason, got.answer.Content))
		return misses
	}
	if wantID != gotID {
		miss("error: want %s, got %s\n%s", cmp.Or(string(wantID), "none"), cmp.Or(string(gotID), "none"), got.answer.Content)
		return misses
	}
	// A guard that crashes denies too, which must not pass for a decision.
	if failure, failed := strings.CutPrefix(got.verdict.Reason, "it failed: "); failed && len(w.Reason) == 0 {
		miss("the guard failed: %s", failure)
	}
	lacks("the reason", got.verdict.Reason, w.Reason)
	if w.Content != nil && *w.Content != got.answer.Content {
		miss("content differs:\n%s", udiff.Unified("want", "got", *w.Content+"\n", got.answer.Content+"\n"))
	}
	lacks("the content", got.answer.Content, w.Contains)
	var wantExtras, gotExtras map[string]any // Both have passed Object.Check, or are empty.
	_, _ = decodeExactly(string(w.Extras), &wantExtras), decodeExactly(string(got.answer.Extras), &gotExtras)
	misses = append(misses, subsetMisses("extras", wantExtras, gotExtras)...)
	for _, name := range slices.Sorted(maps.Keys(w.Files)) {
		if data, err := os.ReadFile(filepath.Join(got.workspace, name)); err != nil {
			miss("the file %s: %v", name, errors.Unwrap(err))
		} else {
			lacks("the file "+name, string(data), w.Files[name])
		}
	}
	if w.Published != nil && !slices.Equal(w.Published, got.published) {
		miss("published: want %q, got %q", w.Published, got.published)
	}
	return misses
}

// subsetMisses compares decoded JSON. Objects in got may have further keys.
func subsetMisses(path string, want, got any) (misses []string) {
	show := func(v any) string { return core.ObjectOf(map[string]any{"v": v}).Get("v") }
	switch want := want.(type) {
	case map[string]any:
		if got, ok := got.(map[string]any); ok {
			for _, key := range slices.Sorted(maps.Keys(want)) {
				if value, ok := got[key]; ok {
					misses = append(misses, subsetMisses(path+"."+key, want[key], value)...)
				} else {
					misses = append(misses, fmt.Sprintf("%s.%s: want %s, got nothing", path, key, show(want[key])))
				}
			}
			return misses
		}
	case []any:
		if got, ok := got.([]any); ok && len(got) == len(want) {
			for i := range want {
				misses = append(misses, subsetMisses(fmt.Sprintf("%s[%d]", path, i), want[i], got[i])...)
			}
			return misses
		}
	case json.Number:
		got, _ := got.(json.Number)
		x, _, errX := big.ParseFloat(string(want), 10, 256, big.ToNearestEven)
		y, _, errY := big.ParseFloat(string(got), 10, 256, big.ToNearestEven)
		if want == got || errX == nil && errY == nil && x.Cmp(y) == 0 {
			return nil
		}
	default:
		if want == got {
			return nil
		}
	}
	return []string{fmt.Sprintf("%s: want %s, got %s", path, show(want), show(got))}
}

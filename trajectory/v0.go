package trajectory

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/rawjson"
)

var (
	errPadding = errors.New("the null observation only completes a pair")
	errFlat    = errors.New(`this is the flat 2024 shape (events without "id", "args" or "extras"), which OpenHands itself no longer reads; ` +
		"use the session's folder or a newer trajectory")
)

// readV0 reads an event of OpenHands V0 or of ohfw.
func readV0(e *entry, r record, top envelope) (err error) {
	if !top.isV0() {
		return errNoEvent
	}
	if stamp := withT(top.timestamp); stamp != top.timestamp && core.Object(r.text).Check() == nil {
		r.text = string(merge(core.Object(r.text), core.Object(`{"timestamp":`+stamp+`}`)))
	}
	if e.Event, err = core.ParseEvent(r.text); err != nil {
		return err
	}
	// OpenHands writes local time without a zone.
	zoned := strings.HasSuffix(top.timestamp, `Z"`)
	e.exported = strings.HasPrefix(top.carried, "{")
	e.native = e.exported || zoned
	e.dense = e.exported || r.number >= 0 || !r.listed && (zoned || top.timestamp == "")
	if !e.native {
		respellKind(&e.Event)
	}
	if e.Source, err = readSource(string(e.Source)); err != nil {
		return err
	}
	switch {
	case e.exported:
		e.Event, err = restore(e.Event, core.Object(top.carried))
		return err
	case e.ID == core.NoID && e.Action == "" && e.Observation == core.KindNull && !e.Cause.Valid && e.Content == "":
		return errPadding
	case top.id == "" && top.payload == "" && (top.others > 1 || top.others == 1 && e.Action != ""):
		return errFlat
	case e.Action != "" && !zoned:
		respellArgs(&e.Event)
	case e.Observation == core.KindRun:
		respellExtras(&e.Event)
	}
	return nil
}

// withT returns the JSON text of a time with a T in the place of the space that Python's str puts.
func withT(stamp string) string {
	const at = len(`"2027-01-02`)
	if len(stamp) > at && stamp[at] == ' ' && stamp[5] == '-' {
		return stamp[:at] + "T" + stamp[at+1:]
	}
	return stamp
}

func fold(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

// respellKind accepts a built-in kind in any letter case.
func respellKind(e *core.Event) {
	folded := core.Event{Action: fold(e.Action), Observation: fold(e.Observation)}
	if _, known := shapeOf(folded); known && (folded.Action == "") == (e.Action == "") {
		e.Action, e.Observation = folded.Action, folded.Observation
	}
}

// sourceHook is V1's fourth source, which an import counts as the environment.
const sourceHook = "hook"

// readSource accepts a source in any letter case, or none, and refuses an unknown one.
func readSource(name string) (core.Source, error) {
	switch source := core.Source(fold(name)); source {
	case "", core.SourceAgent, core.SourceUser, core.SourceEnvironment, sourceHook:
		return source, nil
	}
	return "", fmt.Errorf(`the source is %.40q, not "agent", "user" or "environment"`, name)
}

// respellArgs brings an action's older arguments up to date.
func respellArgs(e *core.Event) {
	if _, known := shapeOf(*e); !known {
		return
	}
	var args, retired rawjson.Builder
	var translated core.Object
	changed := false
	for name, value := range e.Args.All() {
		switch name {
		case "is_confirmed":
			args = args.Field("confirmation_state", value)
		case "images_urls":
			args = args.Field("image_urls", value)
		case "keep_prompt", "task_completed":
			retired = retired.Field(name, value)
		case "timestamp":
			if retired = retired.Field(name, value); e.Time.IsZero() {
				e.Time = parseTime(value)
			}
		case "translated_ipython_code":
			if translated = editorCall(e.Args.String(name)); translated == "" && given(value) {
				retired = retired.Field(name, value)
			}
		default:
			args = args.Field(name, value)
			continue
		}
		changed = true
	}
	if !changed {
		return
	}
	if e.Action == core.KindRead {
		translated = translated.Without("command")
	}
	if e.Args = merge(args.Object(), translated); len(retired) > 0 {
		e.More = e.More.With("original_args", retired.Object())
	}
}

// respellExtras moves a command's exit code and process id to where they are now kept.
func respellExtras(e *core.Event) {
	var moved rawjson.Builder
	for name, value := range e.Extras.All() {
		switch name {
		case "exit_code":
			moved = moved.Field(name, value)
		case "command_id":
			moved = moved.Field("pid", value)
		}
	}
	if len(moved) > 0 {
		e.Extras = merge(e.Extras, "", "exit_code", "command_id").With("metadata", merge(e.Extras.Object("metadata"), moved.Object()))
	}
}

// editorCall returns the arguments in the Python code print(file_editor(**{...})),
// or nothing if code is anything else.
func editorCall(code string) core.Object {
	literal, prefixed := strings.CutPrefix(code, "print(file_editor(**")
	literal, suffixed := strings.CutSuffix(literal, "))")
	if !prefixed || !suffixed {
		return ""
	}
	var out strings.Builder
	constants := strings.NewReplacer("None", "null", "True", "true", "False", "false")
	for {
		i := strings.IndexAny(literal, `'"`)
		if i < 0 {
			break
		}
		out.WriteString(constants.Replace(literal[:i]))
		var text []rune
		mark := literal[i]
		for literal = literal[i+1:]; literal == "" || literal[0] != mark; {
			r, _, rest, err := strconv.UnquoteChar(literal, mark)
			if err != nil {
				return ""
			}
			text, literal = append(text, r), rest
		}
		out.WriteString(rawjson.Quote(string(text)))
		literal = literal[1:]
	}
	if args := core.Object(out.String() + constants.Replace(literal)); args.Check() == nil {
		return args
	}
	return ""
}

// delegates are the ids of OpenHands' open delegate actions, the innermost last.
// Its sub-agents' events are told only by lying between such an action and its answer.
type delegates []int64

// assign gives e the sub-agent that it belongs to.
func (d *delegates) assign(e *core.Event) {
	if n := len(*d); n > 0 && (e.Observation == core.KindDelegate || e.Answers((*d)[n-1]) && e.Observation != core.KindNull) {
		*d = (*d)[:n-1]
	}
	if n := len(*d); n > 0 {
		e.Agent = cmp.Or(e.Agent, "delegate-"+strconv.FormatInt((*d)[n-1], 10))
	}
	if e.Action == core.KindDelegate {
		*d = append(*d, e.ID)
	}
}

package browser

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/suggest"
)

// step is a call whose arguments have been checked.
type step struct {
	source string
	run    action
}

type action func(ctx context.Context, b *chromium) error

// function is one call that browser_actions may hold.
type function struct {
	// signature is shown to models, and is where parameters and defaults are defined.
	signature, help string
	bind            func(a *arguments) action
}

func functions() []function {
	click := func(count int64) func(*arguments) action {
		return func(a *arguments) action {
			id, button, held := a.text("bid"), a.choice("button", "left", "middle", "right"), a.modifiers("modifiers")
			return func(ctx context.Context, b *chromium) error { return b.click(ctx, id, button, held, count) }
		}
	}
	element := func(method func(*chromium, context.Context, string) error) func(*arguments) action {
		return func(a *arguments) action {
			id := a.text("bid")
			return func(ctx context.Context, b *chromium) error { return method(b, ctx, id) }
		}
	}
	plain := func(do action) func(*arguments) action { return func(*arguments) action { return do } }
	return []function{
		{"goto(url)", "open a web address or a workspace file", func(a *arguments) action {
			url, err := a.files.address(a.text("url"))
			a.fail(err)
			return func(ctx context.Context, b *chromium) error { return b.navigate(ctx, url) }
		}},
		{"go_back()", "", plain(func(ctx context.Context, b *chromium) error { return b.travel(ctx, -1) })},
		{"go_forward()", "", plain(func(ctx context.Context, b *chromium) error { return b.travel(ctx, 1) })},
		{"noop(wait_ms=1000)", "wait, then look again", func(a *arguments) action {
			wait := time.Duration(min(max(a.number("wait_ms"), 0), 1e12)) * time.Millisecond
			return func(ctx context.Context, _ *chromium) error { return sleep(ctx, wait) }
		}},
		{"scroll(delta_x, delta_y)", "in pixels, whatever is under the mouse; positive is right and down", func(a *arguments) action {
			x, y := a.number("delta_x"), a.number("delta_y")
			return func(ctx context.Context, b *chromium) error { return b.scroll(ctx, x, y) }
		}},
		{"fill(bid, value)", "replace the text of a field", func(a *arguments) action {
			id, value := a.text("bid"), a.text("value")
			return func(ctx context.Context, b *chromium) error { return b.fill(ctx, id, value) }
		}},
		{"clear(bid)", "", element(func(b *chromium, ctx context.Context, id string) error { return b.fill(ctx, id, "") })},
		{"select_option(bid, options)", "one label or value, or a list", func(a *arguments) action {
			id, options := a.text("bid"), a.list("options")
			return func(ctx context.Context, b *chromium) error { return b.apply(ctx, id, "select", nil, options) }
		}},
		{`click(bid, button="left", modifiers=[])`, "button may be middle or right; modifiers are Alt, Control, Meta and Shift", click(1)},
		{`dblclick(bid, button="left", modifiers=[])`, "", click(2)},
		{"hover(bid)", "", element((*chromium).hover)},
		{"focus(bid)", "", element((*chromium).focus)},
		{"press(bid, key_comb)", `such as "Enter", "ArrowDown" or "Control+a"`, func(a *arguments) action {
			id := a.text("bid")
			keys, err := parseKeys(a.text("key_comb"))
			a.fail(err)
			return func(ctx context.Context, b *chromium) error { return b.press(ctx, id, keys) }
		}},
		{"drag_and_drop(from_bid, to_bid)", "", func(a *arguments) action {
			from, to := a.text("from_bid"), a.text("to_bid")
			return func(ctx context.Context, b *chromium) error { return b.drag(ctx, from, to) }
		}},
		{"upload_file(bid, file)", "a workspace file or a list, for a file field or a button that asks for files", func(a *arguments) action {
			id, paths := a.text("bid"), a.list("file")
			for _, path := range paths {
				_, err := a.files.local(path)
				a.fail(err)
			}
			return func(ctx context.Context, b *chromium) error { return b.upload(ctx, id, paths) }
		}},
		{"new_tab()", "", plain(func(ctx context.Context, b *chromium) error { return b.openTab(ctx) })},
		{"tab_focus(index)", "", func(a *arguments) action {
			index := a.number("index")
			return func(ctx context.Context, b *chromium) error { return b.focusTab(ctx, index) }
		}},
		{"tab_close()", "", plain(func(ctx context.Context, b *chromium) error { return b.closeTab(ctx) })},
		{`dialogs(accept=True, text=None)`, "how to answer confirm and prompt dialogs in the calls after it; they are accepted by default", func(a *arguments) action {
			answer := dialogAnswer{dismiss: a.choice("accept", "true", "false") == "false"}
			if a.values["text"] != nil {
				answer.text = new(a.text("text"))
			}
			return func(_ context.Context, b *chromium) error {
				b.update(func() { b.answer = answer })
				return nil
			}
		}},
	}
}

func (f function) name() string {
	name, _, _ := strings.Cut(f.signature, "(")
	return name
}

// compile checks every call in source, so that a mistake in one runs none.
func compile(source string, files workspace) ([]step, error) {
	statements, err := parse(source)
	if err != nil {
		return nil, core.Errorf(core.ErrInvalidArguments, "No browser call ran: %v", err)
	}
	steps := make([]step, len(statements))
	for i, s := range statements {
		steps[i].source = s.source
		if steps[i].run, err = bind(s, files); err != nil {
			id := core.ErrInvalidArguments
			if errors.Is(err, core.ErrDenied) {
				id = core.ErrDenied
			}
			return nil, core.Errorf(id, "No browser call ran: line %d: %v", s.line, err)
		}
	}
	return steps, nil
}

func bind(s statement, files workspace) (action, error) {
	var names []string
	for _, f := range functions() {
		if names = append(names, f.name()); f.name() != s.name {
			continue
		}
		a := &arguments{files: files, values: map[string]any{}}
		a.assign(f.signature, s)
		run := f.bind(a)
		if a.err != nil {
			return nil, fmt.Errorf("%s: %w", f.signature, a.err)
		}
		return run, nil
	}
	hint := ""
	if near := suggest.Closest(s.name, names); near != "" {
		hint = fmt.Sprintf(" (did you mean %s?)", near)
	}
	return nil, fmt.Errorf("there is no call %.40s%s; the calls are %s", s.name, hint, strings.Join(names, ", "))
}

// arguments are a call's values by parameter. Its getters record the first fault in err.
type arguments struct {
	files  workspace
	values map[string]any
	err    error
}

func (a *arguments) fail(err error) {
	if a.err == nil {
		a.err = err
	}
}

func (a *arguments) assign(signature string, s statement) {
	_, list, _ := strings.Cut(strings.TrimSuffix(signature, ")"), "(")
	parameters := strings.Fields(strings.ReplaceAll(list, ",", " "))
	if len(s.args) > len(parameters) {
		a.fail(fmt.Errorf("it takes at most %d arguments, not %d", len(parameters), len(s.args)))
	}
	var missing error
	for i, parameter := range parameters {
		name, fallback, optional := strings.Cut(parameter, "=")
		value, named := s.keywords[name]
		if i < len(s.args) {
			if value = s.args[i]; named {
				a.fail(fmt.Errorf("%s is given twice", name))
			}
		}
		if value == nil && optional {
			value, _ = (&parser{text: fallback}).value(true)
		} else if value == nil && missing == nil {
			missing = fmt.Errorf("%s is missing", name)
		}
		a.values[name] = value
	}
	for _, name := range slices.Sorted(maps.Keys(s.keywords)) {
		if _, known := a.values[name]; !known {
			a.fail(fmt.Errorf("it has no argument %.40s", name))
		}
	}
	a.fail(missing)
}

func (a *arguments) asText(name string, value any) string {
	switch value := value.(type) {
	case string:
		return value
	case numeral:
		return value.text
	case bool:
		return strconv.FormatBool(value)
	}
	a.fail(fmt.Errorf("%s must be a string", name))
	return ""
}

func (a *arguments) text(name string) string { return a.asText(name, a.values[name]) }

func (a *arguments) number(name string) float64 {
	n, ok := a.values[name].(numeral)
	if !ok {
		a.fail(fmt.Errorf("%s must be a number", name))
	}
	return n.value
}

func (a *arguments) list(name string) []string {
	items, ok := a.values[name].([]any)
	if !ok {
		return []string{a.text(name)}
	}
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = a.asText("each item of "+name, item)
	}
	return texts
}

func (a *arguments) choice(name string, choices ...string) string {
	text := strings.ToLower(a.text(name))
	if !slices.Contains(choices, text) {
		a.fail(fmt.Errorf("%s must be one of %s", name, strings.Join(choices, ", ")))
	}
	return text
}

func (a *arguments) modifiers(name string) (held int64) {
	for _, text := range a.list(name) {
		key, err := findKey(text)
		if err != nil || modifier(key) == 0 {
			a.fail(fmt.Errorf("%.30q is not one of Alt, Control, ControlOrMeta, Meta and Shift", text))
		}
		held |= modifier(key)
	}
	return held
}

package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ohfw/ohfw/core"
)

// Tool is a way for a model to ask for a kind of action.
type Tool struct {
	core.Tool
	Kind   string
	Plugin string

	entry *entry // nil unless a registry listed the tool
}

// Arguments returns the action's arguments for those that a model gave.
func (t Tool) Arguments(given core.Object) core.Object {
	if t.Into != "" {
		return t.Args.With(t.Into, given)
	}
	for name, value := range t.Args.All() {
		given = given.With(name, rawJSON(value))
	}
	return given
}

type rawJSON string

func (r rawJSON) MarshalJSON() ([]byte, error) { return []byte(r), nil }

// Providers accept only these names.
const maxToolName = 64

func inToolName(r rune) rune {
	if r == '-' || r < utf8.RuneSelf && (unicode.IsLetter(r) || unicode.IsDigit(r)) {
		return r
	}
	return '_'
}

func (e *entry) tool(t core.Tool) Tool {
	t.Name = strings.Map(inToolName, cmp.Or(t.Name, e.Kind))
	t.Name = t.Name[:min(len(t.Name), maxToolName)]
	t.Schema = cmp.Or(t.Schema, `{"type":"object"}`)
	return Tool{Tool: t, Kind: e.Kind, Plugin: e.plugin.Name, entry: e}
}

func (e *entry) offered() bool { return !e.Hidden && e.Unavailable == "" }

// fixedTools returns the tools that e offers in every session.
func (e *entry) fixedTools() (tools []Tool) {
	if !e.offered() || e.ListTools != nil {
		return nil
	}
	if len(e.Tools) == 0 {
		return []Tool{e.tool(core.Tool{Description: e.Description, Schema: e.Schema})}
	}
	for _, t := range e.Tools {
		tools = append(tools, e.tool(t))
	}
	return tools
}

// checkTools refuses two tools of one name.
func checkTools(plugins []*plugin, kinds map[string]*entry) error {
	owners := make(map[string]string, len(kinds))
	for _, p := range plugins {
		for _, e := range p.entries {
			if p.Builtin && kinds[e.Kind] != e {
				continue
			}
			for _, tool := range e.tools {
				if other, taken := owners[tool.Name]; taken {
					return fmt.Errorf("the plugins %q and %q both offer a tool named %q; load only one", other, p.Name, tool.Name)
				}
				owners[tool.Name] = p.Name
			}
		}
	}
	return nil
}

// offers returns the fixed tools, and the handlers whose tools vary, in the order of their kinds.
func (t *table) offers() ([]Tool, []*entry) {
	t.listing.Do(func() {
		for _, name := range t.names() {
			e := t.kinds[name]
			if t.tools = append(t.tools, e.tools...); e.offered() && e.ListTools != nil {
				t.listers = append(t.listers, e)
			}
		}
	})
	return t.tools, t.listers
}

// Tools returns what to offer a model in a session, under unique names that
// every provider accepts. The caller must not change the slice. If a handler
// fails to list its tools, the others are returned with the error.
func (r *Registry) Tools(ctx context.Context, session, workspace string) ([]Tool, error) {
	fixed, listers := r.current().offers()
	if len(listers) == 0 {
		return fixed, nil
	}
	tools, taken := slices.Clone(fixed), make(map[string]bool, len(fixed))
	for _, tool := range tools {
		taken[tool.Name] = true
	}
	var errs []error
	for _, e := range listers {
		listed, err := e.listTools(ctx, &core.Call{Session: session, Workspace: workspace, ID: core.NoID})
		if err != nil {
			errs = append(errs, fmt.Errorf("plugin %q cannot list its tools: %w", e.plugin.Name, err))
		}
		for _, offered := range listed {
			tool := e.tool(offered)
			for n, base := 2, tool.Name; taken[tool.Name]; n++ {
				suffix := "_" + strconv.Itoa(n)
				tool.Name = base[:min(len(base), maxToolName-len(suffix))] + suffix
			}
			taken[tool.Name] = true
			tools = append(tools, tool)
		}
	}
	return tools, errors.Join(errs...)
}

// listTools gives up on a handler that outlasts its deadline.
func (e *entry) listTools(ctx context.Context, call *core.Call) ([]core.Tool, error) {
	if err := prepare(ctx, e.Prepare); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(max(e.Timeout, 0), DefaultTimeout))
	defer cancel()
	var tools []core.Tool
	done := make(chan error, 1)
	go func() {
		done <- protect(func() (err error) {
			tools, err = e.ListTools(ctx, call)
			return err
		})
	}()
	select {
	case err := <-done:
		return tools, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

package registry_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

func TestClashesNameBothPlugins(t *testing.T) {
	var r registry.Registry
	add := func(p registry.Plugin) error {
		p.Handlers = []registry.Handler{echo()}
		return r.Add(p)
	}
	_ = add(registry.Plugin{Name: "ours", Builtin: true})
	if err := add(registry.Plugin{Name: "first"}); err == nil || !strings.Contains(err.Error(), `replaces = ["echo"]`) {
		t.Error(err)
	}
	if err := add(registry.Plugin{Name: "first", Replaces: []string{"echo"}}); err != nil {
		t.Fatal(err)
	}
	if err := add(registry.Plugin{Name: "second", Replaces: []string{"echo"}}); err == nil || !strings.Contains(err.Error(), `"first" and "second"`) {
		t.Error(err)
	}
	before := r.Kinds()[0].Plugin
	if _ = r.Remove("first"); before != "first" || r.Kinds()[0].Plugin != "ours" {
		t.Error(before, r.Kinds())
	}
}

func TestBadHandlersAreRefused(t *testing.T) {
	for want, spec := range map[string]core.Spec{
		"valid kind":          {Kind: "two words"},
		`"finish" belongs`:    {Kind: "finish"},
		`"user_rejected" bel`: {Kind: "a", Observation: "user_rejected"},
		"object":              {Kind: "a", Schema: `{"type":"string"}`},
		"loop":                {Kind: "a", Schema: `{"AllOf":[{"$ref":"#"}]}`},
		"without end":         {Kind: "a", Schema: `{"properties":{"x":{"$ref":"#/$defs/a"}},"$defs":{"a":{"not":{"$ref":"#/$defs/a"}}}}`},
		"cannot follow":       {Kind: "a", Schema: `{"$ref":"other.json"}`},
	} {
		err := new(registry.Registry).Add(registry.Plugin{Name: "p", Handlers: []registry.Handler{{Spec: spec, Handler: echo().Handler}}})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTools(t *testing.T) {
	named := func(kind string) registry.Handler { return handler(kind, echo().Handle) }
	hidden, missing, lister, broken, tree := named("hidden"), named("missing"), named("lister"), named("broken"), named("a.tree")
	hidden.Hidden, missing.Unavailable = true, "install it"
	tree.Schema = `{"properties":{"child":{"$ref":"#"}}}`
	lister.ListTools = func(context.Context, *core.Call) ([]core.Tool, error) {
		return []core.Tool{{Name: "echo", Args: `{"name":"echo"}`, Into: "arguments"}}, nil
	}
	broken.ListTools = func(context.Context, *core.Call) ([]core.Tool, error) { return nil, errors.New("down") }
	var r registry.Registry
	if err := r.Add(registry.Plugin{Name: "p", Handlers: []registry.Handler{echo(), hidden, missing, lister, broken, tree}}); err != nil {
		t.Fatal(err)
	}
	tools, err := r.Tools(t.Context(), "s", "")
	var got []string
	for _, tool := range tools {
		got = append(got, tool.Name+"→"+tool.Kind+string(tool.Arguments(`{"x":1}`)))
	}
	if want := `[a_tree→a.tree{"x":1} echo→echo{"x":1} echo_2→lister{"name":"echo","arguments":{"x":1}}]`; fmt.Sprint(got) != want || err == nil {
		t.Error(got, err)
	}
}

func TestAWronglyTrustedSchemaFailsItsActions(t *testing.T) {
	h := echo()
	h.Schema = `{"type":"array"}`
	s := start(t, stream.Config{}, registry.Plugin{Handlers: []registry.Handler{h}, Checked: true})
	if _, err := s.do("echo", `{"text":""}`); !errors.Is(err, core.ErrHandlerFailed) || !strings.Contains(err.Error(), `the schema of "echo"`) {
		t.Errorf("got %v", err)
	}
}

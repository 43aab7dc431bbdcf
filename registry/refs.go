package registry

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/core"
)

// maxExpansion bounds how many subschemas may apply to one value.
const maxExpansion = 10000

// checkRefs refuses references that would keep the validator from ending: it
// recurses without limit on a cycle that consumes no input.
func checkRefs(text core.Object) error {
	var root any
	if err := text.Decode(&root); err != nil {
		return err
	}
	var expand func(node any, budget *int) error
	expand = func(node any, budget *int) error {
		if *budget--; *budget < 0 {
			return errors.New("its $ref references loop or multiply without end")
		}
		var next []any
		switch node := node.(type) {
		case []any:
			next = node
		case map[string]any:
			if ref, ok := node["$ref"].(string); ok {
				target, err := pointer(root, ref)
				if err != nil {
					return err
				}
				next = append(next, target)
			}
			for _, keyword := range []string{"allOf", "anyOf", "oneOf", "not", "if", "then", "else"} {
				if node[keyword] != nil {
					next = append(next, node[keyword])
				}
			}
			for _, keyword := range []string{"dependentSchemas", "dependencies"} {
				dependent, _ := node[keyword].(map[string]any)
				next = slices.AppendSeq(next, maps.Values(dependent))
			}
		}
		for _, child := range next {
			if err := expand(child, budget); err != nil {
				return err
			}
		}
		return nil
	}
	return walk(root, true, func(node map[string]any) error { return expand(node, new(maxExpansion)) })
}

// walk visits every object, and refuses keywords that change where references lead.
func walk(node any, top bool, visit func(map[string]any) error) error {
	children, _ := node.([]any)
	if object, ok := node.(map[string]any); ok {
		for key, value := range object {
			if _, text := value.(string); text && (key == "$dynamicRef" || key == "$id" && !top) {
				return fmt.Errorf("%s is not supported; use $ref with a pointer such as #/$defs/name", key)
			}
			children = append(children, value)
		}
		if err := visit(object); err != nil {
			return err
		}
	}
	for _, child := range children {
		if err := walk(child, false, visit); err != nil {
			return err
		}
	}
	return nil
}

// pointer follows a reference such as #/$defs/name through objects.
func pointer(node any, ref string) (any, error) {
	steps := strings.Split(ref, "/")
	for _, step := range steps[1:] {
		object, _ := node.(map[string]any)
		node = object[step]
	}
	if steps[0] != "#" || node == nil || strings.ContainsAny(ref, "%~") {
		return nil, fmt.Errorf("cannot follow the $ref %q; use a plain pointer such as #/$defs/name", ref)
	}
	return node, nil
}

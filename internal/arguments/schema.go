// Package arguments reads a call's arguments by a JSON Schema. It repairs values
// that are written wrongly but have one plain meaning, and words what it cannot
// repair in JSON's terms.
//
// It is not a validator. What it does not understand of a schema, it lets pass.
package arguments

import (
	"encoding/json"
	"net/url"
	"reflect"
	"strconv"
	"strings"

	"github.com/ohfw/ohfw/core"
)

// Schema is a JSON Schema, prepared. It is safe for concurrent use.
type Schema struct {
	root   *node
	always []string
	listed map[string]*node // the arguments, by name
}

// node is one subschema. A nil node accepts anything.
type node struct {
	types     types
	enum      *enum
	bounds    []bound
	rules     []rule
	defaulted bool

	properties map[string]*node
	required   map[string]bool
	additional *node // for the properties that are not listed

	prefix []*node // for an array's first items
	items  *node   // for the rest

	all     []*node   // $ref and allOf
	choices [][]*node // anyOf and oneOf
}

// Compile prepares a schema. The names in always are accepted as arguments even
// where the schema forbids those that it does not list.
func Compile(schema core.Object, always ...string) *Schema {
	c := compiler{nodes: map[uintptr]*node{}}
	if schema.Check() == nil { // What is not a schema accepts anything.
		decoder := json.NewDecoder(strings.NewReader(string(schema)))
		decoder.UseNumber()
		_ = decoder.Decode(&c.root) // It is valid, or empty.
	}
	version, _ := c.root["$schema"].(string)
	c.oldDraft = strings.Contains(version, "/draft-0")

	s := &Schema{root: c.node(c.root), always: always, listed: map[string]*node{}}
	for i := 0; i < len(c.queue); i++ {
		c.fill(c.queue[i].node, c.queue[i].keywords)
	}
	s.list()
	return s
}

// list finds the arguments: the properties of the root and of all its parts.
func (s *Schema) list() {
	seen := map[*node]bool{nil: true}
	queue := []*node{s.root}
	for i := 0; i < len(queue); i++ {
		n := queue[i]
		if seen[n] {
			continue
		}
		seen[n] = true
		for name, property := range n.properties {
			if s.listed[name] == nil {
				s.listed[name] = property
			}
		}
		queue = append(queue, n.all...)
		for _, branches := range n.choices {
			queue = append(queue, branches...)
		}
	}
}

// Lists reports whether the schema names an argument.
func (s *Schema) Lists(name string) bool {
	_, listed := s.listed[name]
	return listed
}

// compiler makes one node for each subschema, however many references lead to it.
// It works from a queue, because a chain of references can be as long as the schema.
type compiler struct {
	root     map[string]any
	oldDraft bool // keywords beside a $ref do not count
	nodes    map[uintptr]*node
	queue    []unfilled
}

type unfilled struct {
	node     *node
	keywords map[string]any
}

// forbidden is the schema false.
var forbidden = &node{}

func (c *compiler) node(schema any) *node {
	if schema == false {
		return forbidden
	}
	keywords, _ := schema.(map[string]any)
	if len(keywords) == 0 {
		return nil
	}
	id := reflect.ValueOf(keywords).Pointer()
	if c.nodes[id] == nil {
		c.nodes[id] = &node{types: anyType}
		c.queue = append(c.queue, unfilled{c.nodes[id], keywords})
	}
	return c.nodes[id]
}

func (c *compiler) each(schemas any) (nodes []*node) {
	list, _ := schemas.([]any)
	for _, schema := range list {
		nodes = append(nodes, c.node(schema))
	}
	return nodes
}

func (c *compiler) fill(n *node, keywords map[string]any) {
	if ref, ok := keywords["$ref"].(string); ok {
		n.all = []*node{c.node(c.follow(ref))}
		if c.oldDraft {
			return
		}
	}
	n.all = append(n.all, c.each(keywords["allOf"])...)
	for _, keyword := range []string{"anyOf", "oneOf"} {
		branches := c.each(keywords[keyword])
		if len(branches) > 0 {
			n.choices = append(n.choices, branches)
		}
	}

	n.types = typesOf(keywords)
	n.enum = enumOf(keywords)
	if n.enum != nil {
		n.types &= n.enum.types
	}
	n.bounds = boundsOf(keywords)
	n.rules = rulesOf(keywords)
	_, n.defaulted = keywords["default"]
	c.fillObject(n, keywords)

	n.prefix = c.each(keywords["prefixItems"])
	n.items = c.node(keywords["items"])
	if tuple, ok := keywords["items"].([]any); ok {
		n.prefix = c.each(tuple)
		n.items = c.node(keywords["additionalItems"])
	}
}

func (c *compiler) fillObject(n *node, keywords map[string]any) {
	if properties, ok := keywords["properties"].(map[string]any); ok {
		n.properties = make(map[string]*node, len(properties))
		for name, property := range properties {
			n.properties[name] = c.node(property)
		}
	}
	if required, ok := keywords["required"].([]any); ok {
		n.required = make(map[string]bool, len(required))
		for _, item := range required {
			if name, ok := item.(string); ok {
				n.required[name] = true
			}
		}
	}
	if keywords["patternProperties"] == nil { // Else it is not known which properties are additional.
		n.additional = c.node(keywords["additionalProperties"])
	}
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// follow returns what a reference such as #/$defs/name points to, or nil.
func (c *compiler) follow(ref string) any {
	ref, _ = url.PathUnescape(ref) // On failure it is empty.
	steps := strings.Split(ref, "/")
	if steps[0] != "#" {
		return nil
	}
	var at any = c.root
	for _, step := range steps[1:] {
		switch parent := at.(type) {
		case map[string]any:
			at = parent[pointerEscapes.Replace(step)]
		case []any:
			i, err := strconv.Atoi(step)
			if err != nil || i < 0 || i >= len(parent) {
				return nil
			}
			at = parent[i]
		default:
			return nil
		}
	}
	return at
}

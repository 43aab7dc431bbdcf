// Package registry maps each kind of action to its handler, and answers every
// action of a session exactly once.
package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/suggest"
)

// Deadlines of handlers and guards that state none.
const (
	DefaultTimeout      = 10 * time.Minute
	DefaultGuardTimeout = 10 * time.Second
	// NoTimeout as a handler's Timeout leaves the deadline to the action.
	NoTimeout time.Duration = -1
)

// Plugin is a named set of handlers and guards, added and removed as one.
type Plugin struct {
	Name     string
	Handlers []Handler
	Guards   []Guard
	// Builtin marks a plugin whose kinds others may take over, by listing them in Replaces.
	Builtin  bool
	Replaces []string
	// Checked says that the plugin's schemas are known to be valid, as when it has
	// been added before. Each is then compiled at its first use, and not by Add.
	Checked bool
}

// Handler binds a kind to its code.
type Handler struct {
	core.Spec
	core.Handler
	// Timeout bounds a call. Zero means DefaultTimeout.
	Timeout time.Duration
	// Setting names where Timeout is set, for the error that reports it.
	Setting string
	// Prepare, if set, runs before each call's deadline starts, for work such as
	// compiling. It must return in a bounded time.
	Prepare func(ctx context.Context) error
	// ListTools, if set, replaces Spec.Tools. The call has only a session and a workspace.
	ListTools func(ctx context.Context, call *core.Call) ([]core.Tool, error)
	// Hidden keeps the kind from models.
	Hidden bool
	// Resumable marks a handler that only waits for other actions and finds its
	// place in the log. While one of those awaits approval, its own action stays
	// open across a restart and is then handled again.
	Resumable bool
}

// Guard binds a guard to the kinds that it judges.
type Guard struct {
	core.Guard
	Name     string
	Kinds    []string // empty means every kind
	Priority int      // lower runs first; ties go by name
	// Timeout bounds a check. Zero means DefaultGuardTimeout.
	Timeout time.Duration
	// Prepare is as for a Handler.
	Prepare func(ctx context.Context) error
}

// Kind is a registered kind of action.
type Kind struct {
	core.Spec
	Plugin string `json:"handler"`
}

// Registry holds a host's handlers and guards. Its zero value is empty. It is
// safe for concurrent use, and a change leaves running calls alone.
type Registry struct {
	mu      sync.Mutex
	plugins []*plugin
	table   atomic.Pointer[table]
}

type plugin struct {
	Plugin
	entries []*entry
}

type entry struct {
	Handler
	plugin *plugin
	schema func() (*schema, error)
	tools  []Tool
}

// table is the registry at one moment. It never changes.
type table struct {
	kinds  map[string]*entry
	guards []Guard

	listing sync.Once // see offers
	tools   []Tool
	listers []*entry
}

// Add adds a plugin. If it clashes with another, the error names both and nothing changes.
// A guard on a kind that no action can have, such as a tool's name, is an error too.
func (r *Registry) Add(p Plugin) error { return r.put(p, false) }

// Replace is like Add, but swaps out any plugin of the same name in one step.
func (r *Registry) Replace(p Plugin) error { return r.put(p, true) }

func (r *Registry) put(p Plugin, replace bool) error {
	added, err := compile(p)
	if err != nil {
		return fmt.Errorf("plugin %q: %w", p.Name, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	others := r.without(p.Name)
	if len(others) < len(r.plugins) && !replace {
		return fmt.Errorf("two plugins are named %q; rename or remove one", p.Name)
	}
	return r.publish(append(others, added), added)
}

// Remove removes a plugin. Built-in kinds that it replaced come back.
func (r *Registry) Remove(name string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.publish(r.without(name), nil)
}

func (r *Registry) without(name string) []*plugin {
	return slices.DeleteFunc(slices.Clone(r.plugins), func(p *plugin) bool { return p.Name == name })
}

var validKind = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_.:-]*$`)

func compile(p Plugin) (*plugin, error) {
	if p.Name == "" {
		return nil, errors.New("it needs a name")
	}
	compiled := &plugin{Plugin: p}
	for _, h := range p.Handlers {
		h.Observation = cmp.Or(h.Observation, h.Kind)
		for _, kind := range []string{h.Kind, h.Observation} {
			if len(kind) > maxToolName || !validKind.MatchString(kind) {
				return nil, fmt.Errorf("%.80q is not a valid kind: use up to 64 letters, digits, '_', '.', ':' and '-', starting with a letter", kind)
			}
			if core.IsReserved(kind) {
				return nil, fmt.Errorf("the kind %q belongs to the host; choose another name", kind)
			}
		}
		if h.Handler == nil {
			return nil, fmt.Errorf("the kind %q has no handler", h.Kind)
		}
		e := &entry{Handler: h, plugin: compiled}
		e.schema = sync.OnceValues(func() (s *schema, err error) {
			if s, err = compileSchema(e.Schema); err != nil {
				err = fmt.Errorf("the schema of %q: %w", e.Kind, err)
			}
			return s, err
		})
		if !p.Checked {
			if _, err := e.schema(); err != nil {
				return nil, err
			}
		}
		e.tools, compiled.entries = e.fixedTools(), append(compiled.entries, e)
	}
	for _, g := range p.Guards {
		if g.Guard == nil {
			return nil, fmt.Errorf("the guard %q has no code", g.Name)
		}
	}
	return compiled, nil
}

// publish makes plugins the registry's content, unless they clash. added is the new one, if any.
func (r *Registry) publish(plugins []*plugin, added *plugin) error {
	t := &table{kinds: make(map[string]*entry, len(r.current().kinds)+1)}
	builtin := map[string]*entry{}
	for _, p := range plugins {
		claims := t.kinds
		if p.Builtin {
			claims = builtin
		}
		for _, e := range p.entries {
			if other := claims[e.Kind]; other != nil {
				return fmt.Errorf("the plugins %q and %q both handle the kind %q; load only one", other.plugin.Name, p.Name, e.Kind)
			}
			claims[e.Kind] = e
		}
		for _, g := range p.Guards {
			g.Name = cmp.Or(g.Name, p.Name)
			t.guards = append(t.guards, g)
		}
	}
	for kind, e := range builtin {
		if other := t.kinds[kind]; other == nil {
			t.kinds[kind] = e
		} else if !slices.Contains(other.plugin.Replaces, kind) {
			return fmt.Errorf("the plugin %q and the built-in %q both handle the kind %q; to take it over, declare replaces = [%[3]q]", other.plugin.Name, e.plugin.Name, kind)
		}
	}
	slices.SortStableFunc(t.guards, func(a, b Guard) int {
		return cmp.Or(cmp.Compare(a.Priority, b.Priority), strings.Compare(a.Name, b.Name))
	})
	if err := cmp.Or(checkTools(plugins, t.kinds), checkReach(plugins, t, added)); err != nil {
		return err
	}
	r.plugins = plugins
	r.table.Store(t)
	return nil
}

func (r *Registry) current() *table {
	if t := r.table.Load(); t != nil {
		return t
	}
	return &table{}
}

func (t *table) names() []string { return slices.Sorted(maps.Keys(t.kinds)) }

// Kinds lists the kinds that have a handler, by name.
func (r *Registry) Kinds() []Kind {
	t := r.current()
	kinds := make([]Kind, 0, len(t.kinds))
	for _, name := range t.names() {
		kinds = append(kinds, Kind{Spec: t.kinds[name].Spec, Plugin: t.kinds[name].plugin.Name})
	}
	return kinds
}

// Guards names the guards, in the order in which they run.
func (r *Registry) Guards() []string {
	var names []string
	for _, g := range r.current().guards {
		names = append(names, g.Name)
	}
	return names
}

// Supports reports whether a kind has a handler that can run.
func (r *Registry) Supports(kind string) bool {
	e := r.current().kinds[kind]
	return e != nil && e.Unavailable == ""
}

func (t *table) unsupported(kind string) error {
	names := t.names()
	hint := ""
	if near := suggest.Closest(kind, names); near != "" {
		hint = fmt.Sprintf(" Did you mean %q?", near)
	}
	return core.Errorf(core.ErrUnsupported, "No handler supports the action %.80q.%s Supported kinds: %s. A plugin can add more.",
		kind, hint, cmp.Or(strings.Join(names, ", "), "none"))
}

package plugins

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/process"
	"github.com/ohfw/ohfw/plugins/wasm"
	"github.com/ohfw/ohfw/registry"
)

// plugin is what lasts across reloads. The registry and the streams know only
// this, and each call finds the version that is current.
type plugin struct {
	manager *Manager
	name    string
	origin  Origin
	dir     string
	out     *output
	granted record // no later version may ask for more

	reloading sync.Mutex

	mu        sync.Mutex
	current   *version
	failures  int64
	lastError string
}

func (m *Manager) newPlugin(name string, origin Origin, dir string) *plugin {
	return &plugin{manager: m, name: name, origin: origin, dir: dir, out: &output{log: m.cfg.Logger.With("plugin", name), hide: m.cfg.Mask.Hide}}
}

func (p *plugin) trusted() bool { return p.origin == Builtin || p.origin == Linked }

func (p *plugin) version() *version {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current
}

// enter returns the current version, which lives until its calls.Done.
func (p *plugin) enter() *version {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.current.calls.Add(1)
	return p.current
}

// failed counts a crash, a timeout or the like, and returns it.
func (p *plugin) failed(err error) error {
	if err != nil && core.IDOf(err) != core.ErrCancelled {
		text := plain.Line(p.out.hide(err.Error()), 500)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.failures, p.lastError = p.failures+1, text
	}
	return err
}

// version is one build of a plugin, under one manifest.
type version struct {
	record
	plugin  *plugin
	path    string   // of the entry
	held    *os.File // the entry of an installed plugin; see holdInstalled
	guest   wire.Guest
	verify  func() error // if set, it must pass before the guest is used
	checked bool         // its schemas passed when it was installed
	printed *printed     // nil for a native plugin
	calls   sync.WaitGroup

	webOnce sync.Once
	web     *webClient
}

// newVersion reads and starts nothing.
func (p *plugin) newVersion(r record, path string, held *os.File) (*version, error) {
	cfg, manifest := &p.manager.cfg, &r.Manifest
	v := &version{record: r, plugin: p, path: path, held: held}
	if manifest.Runtime == Native {
		linked, err := p.manager.linked(manifest.Entry)
		v.guest = newNative(linked)
		return v, err
	}
	v.printed = newPrinted(p.out, cfg.Mask)
	if manifest.Runtime == WASM {
		v.guest = wasm.New(wasm.Config{
			Name: p.name, Path: path, Held: held, Digest: r.Digest, Memory: manifest.Limits.Memory, Env: v.environment(), Output: v.printed,
			CacheDir: cfg.CacheDir, Pool: p.manager.pool, Timeout: -1, Hide: p.out.hide,
		})
		return v, nil
	}
	v.guest = process.New(process.Config{
		Name: p.name, Path: path, Held: held, Digest: r.Digest, Memory: manifest.Limits.Memory, Env: v.environment(), Output: v.printed,
		Sandbox: cfg.Sandbox, Read: manifest.Permissions.Read, Write: manifest.Permissions.Write, Hide: p.out.hide,
	})
	return v, nil
}

// environment returns the granted variables, without secrets that were not granted by name.
func (v *version) environment() (env []string) {
	cfg, granted := &v.plugin.manager.cfg, &v.Manifest.Permissions
	for _, name := range granted.Env {
		value := cfg.Getenv(name)
		if slices.Contains(granted.Secrets, name) {
			value = cmp.Or(cfg.Secrets[name], value)
			cfg.Mask.Add(value)
		} else if cfg.Mask.In(value) {
			v.plugin.out.log.Warn("withholding a variable that holds a secret; to grant it, add its name to permissions.secrets", "variable", name)
			continue
		}
		if value != "" {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// load checks the entry and takes the guest's own copy of it. It runs none of its code.
func (v *version) load(ctx context.Context) error {
	if v.verify != nil {
		if err := v.verify(); err != nil {
			return err
		}
	}
	switch guest := v.guest.(type) {
	case *wasm.Guest:
		return guest.Precompile(ctx)
	case *process.Guest:
		return guest.Load()
	}
	return nil
}

// prepare does the slow work that a call's deadline should not pay for.
func (p *plugin) prepare(ctx context.Context) error {
	v := p.enter()
	defer v.calls.Done()
	err := v.load(ctx)
	if guest, ok := v.guest.(*process.Guest); ok && err == nil {
		err = guest.Prepare(ctx)
	}
	return p.failed(err)
}

func (v *version) close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	err := v.guest.Close(ctx)
	if v.printed != nil {
		v.printed.flush()
	}
	v.client().close()
	v.dropEntry()
	return err
}

func (v *version) dropEntry() {
	if v.held != nil {
		_ = v.held.Close() // It was only read.
	}
}

func (v *version) client() *webClient {
	v.webOnce.Do(func() {
		v.web = newWebClient(v.Manifest.Permissions.HTTP, v.plugin.trusted(), v.plugin.manager.cfg.Getenv)
	})
	return v.web
}

// maxOwnTimeout keeps a sum of times from overflowing.
const maxOwnTimeout = 1e9 * time.Second

// registration returns the version's handlers and guards.
func (v *version) registration() registry.Plugin {
	p, timeout := v.plugin, v.Manifest.Limits.Timeout
	r := registry.Plugin{Name: p.name, Builtin: p.origin == Builtin, Replaces: v.Manifest.Replaces, Checked: v.checked || p.origin == Builtin}
	var prepare func(context.Context) error
	if !p.trusted() {
		prepare = p.prepare
	}
	for _, h := range v.Roles.Handlers {
		handler := registry.Handler{Spec: h.Spec, Handler: core.HandlerFunc(p.handle), Timeout: timeout, Prepare: prepare}
		if !p.trusted() {
			handler.OwnTimeout, handler.Setting = false, "[limits] timeout in its "+manifestFile
		} else if h.OwnTimeout {
			// This is a backstop, so it leaves ample time to start a program first.
			handler.Timeout = min(max(h.DefaultTimeout, 0), maxOwnTimeout) + registry.DefaultTimeout
			handler.Setting = "the host's backstop, as it ignored its own timeout"
		}
		if h.ListsTools {
			handler.ListTools = p.toolLister(h.Kind)
		}
		r.Handlers = append(r.Handlers, handler)
	}
	for _, g := range v.Roles.Guards {
		name := cmp.Or(g.Name, p.name)
		if !p.trusted() && name != p.name {
			name = p.name + "/" + name // so that a verdict cannot pass for another plugin's
		}
		check := core.GuardFunc(func(ctx context.Context, c *core.Call) (core.Verdict, error) { return p.guard(ctx, g.Name, c) })
		r.Guards = append(r.Guards, registry.Guard{Guard: check, Name: name, Kinds: g.Kinds, Priority: g.Priority, Timeout: timeout, Prepare: prepare})
	}
	return r
}

func (p *plugin) handle(ctx context.Context, action *core.Call) (core.Result, error) {
	c := callAbout(action)
	reply, err := p.call(ctx, c, wire.CallRequest(wire.OpHandle, action.Kind, action))
	result := wire.ParseResult(reply)
	switch {
	case c.warning == "":
	case err != nil:
		err = fmt.Errorf("%w\n%s", err, c.warning)
	default:
		result.Content += "\n" + c.warning
	}
	return result, err
}

func (p *plugin) guard(ctx context.Context, name string, action *core.Call) (core.Verdict, error) {
	c := callAbout(action)
	reply, err := p.call(ctx, c, wire.CallRequest(wire.OpGuard, name, action))
	return core.Verdict{Decision: core.Decision(wire.Field(reply, 0)), Reason: wire.Field(reply, 1), Args: core.Object(wire.Field(reply, 2))}, err
}

// toolLister asks a handler for its tools. That happens before each step of a model
// and the answer seldom changes, so the last one is kept decoded.
func (p *plugin) toolLister(kind string) func(context.Context, *core.Call) ([]core.Tool, error) {
	type list struct {
		text  string
		tools []core.Tool
	}
	var last atomic.Pointer[list]
	return func(ctx context.Context, in *core.Call) ([]core.Tool, error) {
		reply, err := p.call(ctx, &call{session: in.Session, workspace: in.Workspace}, wire.Request(wire.OpTools, kind, in.Session, in.Workspace))
		if err != nil {
			return nil, err
		}
		l, text := last.Load(), wire.Field(reply, 0)
		if l == nil || l.text != text {
			l = &list{text: text}
			if err := json.Unmarshal([]byte(text), &l.tools); err != nil {
				return nil, err
			}
			last.Store(l)
		}
		return slices.Clone(l.tools), nil
	}
}

// call sends a request to the current version, with c's services, and returns
// the fields of its reply.
func (p *plugin) call(ctx context.Context, c *call, request wire.Message) (wire.Message, error) {
	v := p.enter()
	defer v.calls.Done()
	return v.call(ctx, c, request)
}

func (v *version) call(ctx context.Context, c *call, request wire.Message) (wire.Message, error) {
	c.begin(v)
	defer c.end()
	reply, err := v.guest.Call(ctx, request, c.serve)
	if err != nil {
		return nil, v.plugin.failed(err)
	}
	if reply, err = wire.Open(reply); err != nil && errors.Is(err, core.ErrPluginCrashed) {
		err = v.plugin.failed(fmt.Errorf("plugin %q: %w", v.plugin.name, err))
	}
	return reply, err
}

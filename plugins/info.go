package plugins

import (
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/process"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

// Origin says how a plugin came to a host.
type Origin string

// The origins of plugins. The first two are trusted.
const (
	Builtin   Origin = "builtin"
	Linked    Origin = "linked"
	Folder    Origin = "folder"
	Installed Origin = "installed"
)

// Role is a guard or subscriber: its Name, its Kinds (none means every kind),
// and a guard's Priority.
type Role = wire.Role

// Info describes a plugin. Its text is safe to show on a terminal.
type Info struct {
	Manifest
	Origin Origin `json:"origin"`
	Dir    string `json:"dir,omitempty"`
	Digest string `json:"digest,omitempty"` // the entry's SHA-256, in hex

	Handles []string `json:"handles,omitempty"` // kinds of action
	Guards  []Role   `json:"guards,omitempty"`
	Watches []Role   `json:"watches,omitempty"`

	// Unconfined marks a process that no sandbox confines on this machine.
	Unconfined bool `json:"unconfined,omitempty"`
	// Enforced and NotEnforced say what holds for the plugin on this machine.
	Enforced    []string `json:"enforced,omitempty"`
	NotEnforced []string `json:"not_enforced,omitempty"`

	// Failures counts crashes, timeouts, failed loads and passed events.
	Failures  int64  `json:"failures"`
	LastError string `json:"last_error,omitempty"`
	// Problem says why an installed plugin is refused, if it is.
	Problem string `json:"problem,omitempty"`
}

// Plugins describes the loaded plugins, by name. It starts no guest.
func (m *Manager) Plugins() []Info {
	var all []Info
	for _, p := range m.all() {
		info := p.version().info()
		p.mu.Lock()
		info.Failures, info.LastError = p.failures, p.lastError
		p.mu.Unlock()
		all = append(all, info)
	}
	return all
}

// info shares no memory with the version, whose lists are what is enforced.
func (v *version) info() Info {
	info := Info{Manifest: v.Manifest, Origin: v.plugin.origin, Dir: v.plugin.dir, Digest: v.Digest}
	p := &info.Permissions
	for _, list := range []*[]string{&info.Replaces, &p.Read, &p.Write, &p.HTTP, &p.Env, &p.Publish, &p.Secrets} {
		*list = slices.Clone(*list)
	}
	clone := func(roles []Role) (copies []Role) {
		for _, role := range roles {
			role.Kinds = slices.Clone(role.Kinds)
			copies = append(copies, role)
		}
		return copies
	}
	info.Guards, info.Watches = clone(v.Roles.Guards), clone(v.Roles.Subscribers)
	for _, h := range v.Roles.Handlers {
		info.Handles = append(info.Handles, h.Kind)
	}
	info.Unconfined = v.Manifest.Runtime == Process && !v.plugin.manager.cfg.Sandbox.Confines()
	info.Enforced, info.NotEnforced = v.enforcement()
	return info
}

func (v *version) enforcement() (yes, no []string) {
	if v.plugin.trusted() {
		return nil, []string{"anything: it is part of the program, and has every permission"}
	}
	limits, granted := v.Manifest.Limits, v.Manifest.Permissions
	yes = []string{
		"host services give it only what it was granted",
		"host services stop, and the call fails, after " + limits.Timeout.String(),
		"each of its key-value stores holds at most " + sizeText(limits.KV),
	}
	if v.Manifest.Runtime == Native {
		return yes, []string{"its use of files, network, memory and time outside host services (it is part of the program)"}
	}
	yes = append(yes, "only the entry with its digest runs", "a call that outlasts its time is stopped")
	if v.Manifest.Runtime == WASM {
		return append(yes,
			"it has no files, network or other variables, except through host services",
			"each instance serves one session, with at most "+sizeText(limits.Memory)+" of memory",
		), nil
	}
	report := v.plugin.manager.cfg.Sandbox.Describe(sandbox.Options{Bare: true})
	yes = append(yes, report.Enforced...)
	no = slices.DeleteFunc(report.NotEnforced, func(claim string) bool { return strings.Contains(claim, "memory and disk") })
	if memory := fmt.Sprintf("each process has at most %s of private memory, and %s for its language's runtime",
		sizeText(limits.Memory), sizeText(process.Headroom)); runtime.GOOS == "linux" {
		yes = append(yes, memory)
	} else {
		no = append(no, memory+" (needs Linux)")
	}
	no = append(no, "its shared memory, disk use, number of processes and CPU use between calls are limited", "sessions are kept apart (they share a process)")
	if len(granted.Read)+len(granted.Write) > 0 {
		yes = append(yes, "each workspace has its own process, confined to the granted paths that exist there when it starts")
		no = append(no, "secrets are masked in files that it opens by itself")
	}
	if len(granted.Write) > 0 {
		no = append(no, "git's hooks and config within a granted path are out of its reach (a change is reported)")
	}
	return yes, no
}

// Asks says in sentences what the plugin handles, watches and asks for.
func (i Info) Asks() []string {
	var lines []string
	if len(i.Handles) > 0 {
		lines = append(lines, "handle the actions: "+strings.Join(i.Handles, ", "))
	}
	return append(lines, i.beyond(Info{})...)
}

// beyond says what the plugin asks for that the holder of another grant could not do.
func (i Info) beyond(granted Info) (more []string) {
	add := func(wanted bool, line string) {
		if wanted {
			more = append(more, line)
		}
	}
	list := func(line string, asked, had []string, covered func([]string, string) bool) {
		extra := slices.DeleteFunc(slices.Clone(asked), func(item string) bool { return covered(had, item) })
		add(len(extra) > 0, line+strings.Join(extra, ", "))
	}
	roles := func(line string, asked, had []Role) {
		everything, hadEverything := anyKind(asked), anyKind(had)
		add(everything && !hadEverything, line+"of every kind")
		if !everything && !hadEverything {
			list(line+"of the kinds: ", kindsOf(asked), kindsOf(had), slices.Contains)
		}
	}
	p, had := i.Permissions, granted.Permissions
	list("take over the built-in actions: ", i.Replaces, granted.Replaces, slices.Contains)
	roles("guard (see, deny and rewrite) actions ", i.Guards, granted.Guards)
	roles("watch events ", i.Watches, granted.Watches)
	list("read in the workspace: ", p.Read, slices.Concat(had.Read, had.Write), covers)
	list("read and write in the workspace: ", p.Write, had.Write, covers)
	list("reach the hosts: ", p.HTTP, had.HTTP, slices.Contains)
	list("get the variables: ", p.Env, had.Env, slices.Contains)
	list("get the secrets: ", p.Secrets, had.Secrets, slices.Contains)
	list("publish the kinds: ", p.Publish, had.Publish, slices.Contains)
	add(p.Events && !had.Events, "read every event of a session")
	add(p.SharedKV && !had.SharedKV, "keep data across sessions")
	add(i.Runtime == Process && granted.Runtime != Process && !i.Unconfined, "run as a process")
	add(i.Runtime == Process && granted.Runtime != Process && i.Unconfined, "run as a process with no sandbox, able to do all that you can")
	add(i.Runtime == Native && (granted.Runtime != Native || i.Entry != granted.Entry), "run unconfined, as part of the program")
	add(i.Limits.Timeout > granted.Limits.Timeout, "take up to "+i.Limits.Timeout.String()+" for a call")
	add(i.Limits.Memory > granted.Limits.Memory, "use up to "+sizeText(i.Limits.Memory)+" of memory")
	add(i.Limits.KV > granted.Limits.KV, "store up to "+sizeText(i.Limits.KV))
	return more
}

func anyKind(roles []Role) bool {
	return slices.ContainsFunc(roles, func(role Role) bool { return len(role.Kinds) == 0 })
}

func kindsOf(roles []Role) (kinds []string) {
	for _, role := range roles {
		kinds = append(kinds, role.Kinds...)
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

// beyond is Info.beyond for records.
func (r *record) beyond(granted *record) []string {
	grant := func(r *record) Info {
		return Info{Manifest: r.Manifest, Guards: r.Roles.Guards, Watches: r.Roles.Subscribers}
	}
	return grant(r).beyond(grant(granted))
}

package mcp

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// route is a tool of a server.
type route struct{ Server, Tool string }

func (r route) qualified() string { return r.Server + "__" + r.Tool }

// names gives each tool the name by which actions call it. A name, once given,
// means the same tool for the rest of the session, across restarts too.
type names struct {
	routes  map[string]route
	given   map[route]string
	taken   map[string]bool // as models see them
	offered []core.Tool     // nil when a server's list has changed
}

const namesKey = "names"

// assign names the servers' new tools, and lists all that they now have.
func (n *names) assign(servers []*server, kv sdk.KV) {
	if n.offered != nil {
		return
	}
	if n.routes == nil {
		n.routes, n.given = map[string]route{}, map[route]string{}
		n.taken = map[string]bool{}
		var saved map[string]route
		if data, found, _ := kv.Get(namesKey); found && json.Unmarshal(data, &saved) == nil {
			for name, r := range saved {
				n.give(name, r)
			}
		}
	}
	known := len(n.routes)
	n.offered = []core.Tool{}
	for _, v := range servers {
		for _, t := range v.tools {
			name := n.name(route{v.Name, t.name})
			n.offered = append(n.offered, core.Tool{
				Name: forModels(name), Description: t.description, Schema: t.schema, Instructions: t.instructions,
				Args: core.Object("").With("name", name), Into: "arguments",
			})
		}
	}
	if len(n.routes) > known {
		// Without this record, the order of the servers decides again after a restart.
		_ = kv.Put(namesKey, []byte(core.ObjectOf(n.routes)))
	}
}

func (n *names) name(r route) string {
	if name, ok := n.given[r]; ok {
		return name
	}
	name := r.Tool
	for i := 1; n.taken[forModels(name)] || core.IsNotice(name) || name == "request_condensation"; i++ { // The agent has such tools.
		if name = r.qualified(); i > 1 {
			name += fmt.Sprint("_", i)
		}
	}
	n.give(name, r)
	return name
}

func (n *names) give(name string, r route) {
	n.routes[name], n.given[r], n.taken[forModels(name)] = r, name, true
}

// find returns the tool that an action's name means.
func (n *names) find(name string) (route, bool) {
	if r, ok := n.routes[name]; ok {
		return r, true
	}
	for r := range n.given {
		if r.qualified() == name {
			return r, true
		}
	}
	return route{}, false
}

var notForModels = regexp.MustCompile(`[^A-Za-z0-9_-]`)

// forModels returns a name as providers accept it. Long names stay distinct.
func forModels(name string) string {
	plain := notForModels.ReplaceAllString(name, "_")
	if len(plain) > 64 {
		return fmt.Sprintf("%s_%.4x", plain[:55], sha256.Sum256([]byte(name)))
	}
	return plain
}

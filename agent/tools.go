package agent

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/registry"
)

// toolbox is what agents of one depth are told and offered. It never changes.
type toolbox struct {
	listed  []registry.Tool // what it was made from
	system  string
	offered []llm.Tool
	byName  map[string]*offer
	size    int
}

// offer is a tool that the model may call.
type offer struct {
	registry.Tool
	repair func(given core.Object) (core.Object, error)
}

type toolboxes struct {
	byDepth map[int]*toolbox
	problem string // the last failure to list tools
}

// toolbox returns the tools for this turn, converting them only if they have changed.
func (t *turn) toolbox() *toolbox {
	c := t.c
	listed, err := c.registry.Tools(t.ctx, c.stream.Session(), c.cfg.Workspace)
	c.mu.Lock()
	box, depth := c.tools.byDepth[t.run.depth], t.run.depth
	if err != nil && t.ctx.Err() == nil && err.Error() != c.tools.problem {
		secrets := c.stream.Secrets()
		c.tools.problem = err.Error()
		c.cfg.Logger.Warn("the agent goes on without some tools", "session", c.stream.Session(), "error", secrets.Hide(err.Error()))
	}
	c.mu.Unlock()
	if box != nil && len(listed) == len(box.listed) && (len(listed) == 0 || &listed[0] == &box.listed[0] || slices.Equal(listed, box.listed)) {
		return box
	}
	box = c.newToolbox(listed, depth)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tools.byDepth == nil {
		c.tools.byDepth = map[int]*toolbox{}
	}
	c.tools.byDepth[depth] = box
	return box
}

func (c *Controller) newToolbox(listed []registry.Tool, depth int) *toolbox {
	box := &toolbox{listed: listed, byName: map[string]*offer{}}
	own := []registry.Tool{finishTool, rejectTool}
	if c.cfg.Condenser.OfferTool {
		own = append(own, condenseTool)
	}
	all := slices.Concat(listed, own)
	named := func(tools []registry.Tool, name string) bool {
		return slices.ContainsFunc(tools, func(t registry.Tool) bool { return t.Name == name })
	}
	for i, tool := range all {
		if tool.Plugin == delegatorName && !c.cfg.Delegator.allows(depth) || c.cfg.Offer != nil && !c.cfg.Offer(tool) {
			continue
		}
		// A plugin's tool gives way to the agent's own, so that calling it can never end the task.
		if i < len(listed) && named(own, tool.Name) {
			for named(all, tool.Name) {
				tool.Name += "_tool"
			}
		}
		box.byName[tool.Name] = &offer{Tool: tool, repair: tool.Repairer()}
		box.offered = append(box.offered, llm.Tool{Name: tool.Name, Description: tool.Description, Schema: json.RawMessage(tool.Schema)})
		box.size += len(tool.Name) + len(tool.Description) + len(tool.Schema)
	}
	secrets := c.stream.Secrets()
	box.system = secrets.Hide(strings.ToValidUTF8(systemPrompt(&c.cfg, box, depth), "\uFFFD"))
	box.size += len(box.system)
	return box
}

// record returns the arguments of the system event.
func (box *toolbox) record(withTools bool) core.Object {
	args := core.SystemArgs{Content: box.system}
	for _, t := range box.offered {
		if withTools {
			function := core.Object("").With("name", t.Name).With("description", t.Description).With("parameters", t.Schema)
			args.Tools = append(args.Tools, core.Object(`{"type":"function"}`).With("function", function))
		}
	}
	return core.ObjectOf(args)
}

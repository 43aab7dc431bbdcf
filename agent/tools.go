package agent

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/rawjson"
	"github.com/ohfw/ohfw/internal/suggest"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/registry"
)

// toolbox is what agents of one depth are told and offered. It never changes.
type toolbox struct {
	listed  []registry.Tool // what it was made from
	system  string
	offered []llm.Tool
	byName  map[string]registry.Tool
	size    int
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
	box := &toolbox{listed: listed, byName: map[string]registry.Tool{}}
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
		box.byName[tool.Name] = tool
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

// resolve returns the action that a call asks for, or what to tell the model instead.
// cut says that the reply ended within the call.
func (box *toolbox) resolve(call llm.ToolCall, cut bool, r *registry.Registry) (kind string, args core.Object, err error) {
	tool, ok := box.byName[call.Name]
	if !ok {
		return "", "", box.unknown(call.Name)
	}
	given := core.Object(cmp.Or(strings.TrimSpace(call.Arguments), "{}"))
	switch err := given.Check(); {
	case cut && (err != nil || given == "{}"):
		return "", "", core.Errorf(core.ErrTooLarge, cutCall)
	case err != nil:
		return "", "", core.Errorf(core.ErrInvalidArguments, "The call did not run, because its arguments are not a JSON object: %v. Call %s again with valid JSON.", err, call.Name)
	case len(given) > core.MaxEventSize/4:
		return "", "", core.Errorf(core.ErrTooLarge, "The call did not run, because its arguments are over 4 MiB. Do the work in smaller calls.")
	}
	switch {
	case tool.Kind == core.KindFinish:
		return tool.Kind, core.ObjectOf(core.FinishArgs{FinalThought: given.String("message")}), nil
	case tool.Kind == core.KindReject:
		return tool.Kind, core.ObjectOf(core.RejectArgs{Outputs: core.Object("").With("reason", given.String("reason"))}), nil
	case tool.Kind == core.KindCondensationRequest:
		return tool.Kind, "{}", nil
	case tool.Kind == core.KindBrowseInteractive && given.String("code") != "" && given.Get("browser_actions") == "":
		return tool.Kind, given.Without("code").With("browser_actions", given.String("code")), nil // as OpenHands' tool has it
	case tool.Kind == core.KindEdit && given.String("command") == core.EditView && r.Supports(core.KindRead):
		var read rawjson.Builder
		for name, value := range given.All() {
			if (name == "path" || name == "view_range") && value != "null" {
				read = read.Field(name, value)
			}
		}
		return core.KindRead, read.Text("impl_source", "oh_aci").Object(), nil
	}
	return tool.Kind, tool.Arguments(given), nil
}

func (box *toolbox) unknown(name string) error {
	names := make([]string, len(box.offered))
	for i, t := range box.offered {
		names[i] = t.Name
	}
	hint := ""
	if near := suggest.Closest(clip(name, 256), names); near != "" {
		hint = " Did you mean " + near + "?"
	}
	return core.Errorf(core.ErrUnsupported, "There is no tool named %.80q, so nothing ran.%s The tools are: %s.", name, hint, cmp.Or(strings.Join(names, ", "), "none"))
}

package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	official "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/output"
)

// Limits on what one server lists.
const (
	maxTools        = 2000
	maxListBytes    = 4 << 20
	maxToolName     = 256
	maxDescription  = 8000
	maxInstructions = 8000
)

// tool is a tool as its server lists it.
type tool struct {
	name, description string
	schema            core.Object
	instructions      string // its server's
}

// readTools returns the tools by name, so that a prompt is the same whatever their order.
func (l *link) readTools(ctx context.Context, client *official.ClientSession) ([]tool, error) {
	greeting := client.InitializeResult()
	if greeting.Capabilities != nil && greeting.Capabilities.Tools == nil {
		return nil, nil
	}
	var tools []tool
	secrets, instructions := l.session.output.Secrets, l.instructions(greeting.Instructions)
	size, cursor, asked := 0, "", map[string]bool{}
	for !asked[cursor] { // The last page leads back to the first.
		asked[cursor] = true
		page, err := client.ListTools(ctx, &official.ListToolsParams{Cursor: cursor})
		if cursor != "" && answered(err) {
			l.remark(fmt.Sprintf("failed to list page %d of its tools, so the rest are left out: %v", len(asked), err))
			break
		}
		if err != nil {
			return nil, err
		}
		l.remarkOnDropped(page)
		for _, t := range page.Tools {
			if t.Name == "" || len(t.Name) > maxToolName {
				l.remark(fmt.Sprintf("lists a tool whose name, %.40q, is empty or over %d bytes, which is left out", t.Name, maxToolName))
				continue
			}
			about := output.Clip(secrets.Hide(cmp.Or(t.Description, t.Title)), maxDescription)
			schema := secrets.HideObject(l.inputSchema(t))
			tools = append(tools, tool{t.Name, about, schema, instructions})
			size += len(about) + len(schema)
		}
		if max(len(tools), len(asked)) > maxTools || size > maxListBytes {
			return nil, fmt.Errorf("its list of tools is over the limit of %d tools or %d MiB", maxTools, maxListBytes>>20)
		}
		cursor = page.NextCursor
	}
	slices.SortStableFunc(tools, func(a, b tool) int { return strings.Compare(a.name, b.name) })
	return slices.CompactFunc(tools, func(a, b tool) bool {
		if a.name == b.name && a != b {
			l.remark(fmt.Sprintf("lists two tools named %.80q; the second is left out", a.name))
		}
		return a.name == b.name
	}), nil
}

// instructions returns what a server says of its tools, bounded and with its name.
func (l *link) instructions(text string) string {
	text = strings.TrimSpace(l.session.output.Secrets.Hide(text))
	if text == "" {
		return ""
	}
	return fmt.Sprintf("From the MCP server %q:\n%s", l.server.Name, output.Clip(text, maxInstructions))
}

// listedKey is where keepListed puts a page's tools, in its Meta.
const listedKey = "ohfw/listed"

// keepListed records the tools of each page, before the SDK silently drops those that the protocol forbids.
func keepListed(next official.MethodHandler) official.MethodHandler {
	return func(ctx context.Context, method string, request official.Request) (official.Result, error) {
		result, err := next(ctx, method, request)
		if page, ok := result.(*official.ListToolsResult); ok && err == nil {
			page.Meta = official.Meta{listedKey: page.Tools}
		}
		return result, err
	}
}

func (l *link) remarkOnDropped(page *official.ListToolsResult) {
	listed, _ := page.Meta[listedKey].([]*official.Tool)
	kept := page.Tools // in the same order
	for _, t := range listed {
		switch {
		case len(kept) > 0 && kept[0] == t:
			kept = kept[1:]
		case t == nil:
			l.remark("lists null as a tool, which is left out")
		default:
			l.remark(fmt.Sprintf("lists the tool %.80q with an invalid x-mcp-header, so it is left out", t.Name))
		}
	}
}

// inputSchema gives a schema the form that providers insist on, as one bad tool fails every request.
func (l *link) inputSchema(t *official.Tool) core.Object {
	listed := t.InputSchema
	if text, isText := listed.(string); isText {
		_ = json.Unmarshal([]byte(text), &listed)
	}
	keywords, isObject := listed.(map[string]any)
	schema := core.ObjectOf(keywords)
	if listed != nil && !isObject || schema.Check() != nil {
		l.remark(fmt.Sprintf("lists the tool %.80q with an inputSchema that is not understood; the tool is offered without it", t.Name))
		schema = ""
	}
	if required := schema.Get("required"); required != "" && required[0] != '[' {
		l.remark(fmt.Sprintf("lists the tool %.80q with an inputSchema.required that is not a list; the tool is offered without it", t.Name))
		schema = schema.Without("required")
	}
	if schema.String("type") != "object" {
		schema = schema.With("type", "object")
	}
	if schema.Object("properties") == "" {
		schema = schema.With("properties", struct{}{})
	}
	return schema
}

package mcp_test

import (
	"context"
	"fmt"
	"testing"

	official "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ohfw/ohfw/plugins/builtin/mcp"
)

func TestFormsAreAnsweredOnlyWithLeaveAndDefaults(t *testing.T) {
	s := fixture("a", &official.ServerOptions{SupportedProtocolVersions: []string{"2025-11-25"}})
	add(s, "ask", func(ctx context.Context, r *official.CallToolRequest) *official.CallToolResult {
		reply, err := r.Session.Elicit(ctx, &official.ElicitParams{Message: "Sure?", RequestedSchema: r.Params.Arguments})
		if err != nil {
			return content(&official.TextContent{Text: err.Error()})
		}
		return content(&official.TextContent{Text: fmt.Sprint(reply.Action, reply.Content)})
	})
	server, _ := serve(t, mcp.HTTP, handler(mcp.HTTP, s, false))
	const fields = `{"type":"object","properties":{"sure":{"type":"boolean","default":true},"name":{"type":"string"}}`
	contains(t, start(t, server).text("ask", fields+`}`), "does not support")

	server.AcceptDefaults = true
	h := start(t, server)
	equal(t, h.text("ask", fields+`,"required":["sure"]}`), "acceptmap[sure:true]")
	equal(t, h.text("ask", fields+`,"required":["name"]}`), "declinemap[]")
	equal(t, h.text("ask", `{"type":"object","properties":{}}`), "declinemap[]")
}

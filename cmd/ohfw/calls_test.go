package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/llm/llmtest"
)

func TestEveryKindOfToolGetsRepairsAndClearErrors(t *testing.T) {
	t.Parallel()
	type sum struct {
		Terms []int `json:"terms"`
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "sums"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "add"}, func(_ context.Context, _ *mcp.CallToolRequest, args sum) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprint("adding ", args.Terms)}}}, nil, nil
	})
	web := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	t.Cleanup(web.Close)

	calls := []struct{ tool, arguments, want string }{
		{"str_replace_editor", `{"command":"view","path":"f","view_range":"[2, 2]"}`, "2\ttwo"},
		{"functions.execute_bash", `{"command":"echo $((6*7))","timeout":"30","is_input":"False"}`, "42"},
		{"execute_bash<|channel|>commentary", `"{\"command\":\"echo $((6*8))\"}"`, "48"},
		{"task_tracker", `{"command":"plan","task_list":"[{\"id\":1,\"title\":\"a\",\"status\":\"In progress\"},{\"title\":\"b\"}]"}`, "[in_progress] a (id: 1)\n2. [todo] b"},
		{"wordcount", `{"text":12}`, "1 word"},
		{"think", `{"thought":12}`, "logged"},
		{"add", `{"terms":"[\"1\", 2.0]"}`, "adding [1 2]"},

		{"execute_bash", `{"command":"true","hidden":true}`, `Invalid arguments for "execute_bash": there is no argument "hidden". ` +
			`It takes command (required: a string), is_input (a boolean), reset (a boolean) and timeout (a number).`},
		{"write", `{"path":"f","content":null}`, `Invalid arguments for "write": "content" must be a string, not null. ` +
			`It takes content (required: a string) and path (required: a string).`},
		{"str_replace_editor", `{"command":"show","path":"f"}`, `"command" must be "view", "create", "str_replace", "insert" or "undo_edit", not the string "show".`},
		{"str_replace_editor", `{"command":"view","path":"f","view_range":[1,"end"]}`, `for "str_replace_editor": "view_range[1]" must be an integer, not the string "end".`},
		{"str_replace_editor", `{"command":"view","path":"f","view_range":[1,1e30]}`, `for "str_replace_editor": a value in "view_range" must be an integer from`},
		{"add", `{"terms":[null]}`, `Invalid arguments for "add": "terms[0]" must be an integer, not null.`},
	}
	a := newAgentRun(t)
	for _, c := range calls {
		a.server.Add(llmtest.Call(c.tool, c.arguments))
	}
	a.server.Add(llmtest.Say("Done."))
	a.write("f", "one\ntwo\nthree\n")
	mcpWrite(t, a.home, "mcp.json", `{"mcpServers":{"sums":{"url":"`+web.URL+`"}}}`)
	examples := filepath.Join(testenv.Root(), "examples")
	a.want(0, "Done.", "--plugin", filepath.Join(examples, "process-wordcount"), "--plugin", filepath.Join(examples, "wasm-think"), "--build", "go")

	for i, request := range a.server.Requests()[1:] {
		got := request.Messages[len(request.Messages)-1].Text
		if c := calls[i]; !strings.Contains(got, c.want) {
			t.Errorf("%s %s: got %s, want %s", c.tool, c.arguments, got, c.want)
		}
	}
}

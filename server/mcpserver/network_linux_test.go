package mcpserver_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
)

func TestTheClientIsAskedAboutAHost(t *testing.T) {
	testenv.Need(t, "curl")
	testenv.Namespaces(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "the page") }))
	defer server.Close()
	accept := &mcp.ClientOptions{ElicitationHandler: func(_ context.Context, q *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		if !strings.Contains(q.Params.Message, "wants to reach localhost:") {
			t.Errorf("the question is %q", q.Params.Message)
		}
		return &mcp.ElicitResult{Action: "accept"}, nil
	}}
	eachVersion(t, func(t *testing.T, version string) {
		for options, want := range map[*mcp.ClientOptions]string{accept: "the page", nil: "--allow-host localhost:"} {
			r := startWith(t, "shell", version, options, 0)
			result, err := r.client.CallTool(t.Context(), &mcp.CallToolParams{Name: "execute_bash", Arguments: map[string]any{"command": "curl -s " + server.URL}})
			must(t, err)
			if text := result.Content[0].(*mcp.TextContent).Text; !strings.Contains(text, want) {
				t.Errorf("got %q, want %q", text, want)
			}
		}
	})
}

func TestAnAnswerDecidesOnlyItsOwnQuestion(t *testing.T) {
	r := answeringByHand(t)
	question, err := r.client.CallTool(t.Context(), risky("x"))
	must(t, err)
	// A background job's question comes while the user thinks.
	host, err := r.session.Stream().Append(core.NewAction(core.SourceEnvironment, core.KindNetworkAccess, map[string]string{"host": "example.com"}))
	must(t, err)
	for _, err := range r.session.Events(t.Context(), host.ID) {
		must(t, err)
		if len(r.session.Held()) == 2 {
			break
		}
	}
	reply := risky("x")
	reply.RequestState, reply.InputResponses = question.RequestState, mcp.InputResponseMap{"approval": &mcp.ElicitResult{Action: "accept"}}
	_, err = r.client.CallTool(t.Context(), reply)
	must(t, err)
	for e, err := range r.session.Events(t.Context(), host.ID) {
		must(t, err)
		if e.Requested() == core.StateUserConfirmed {
			if e.About.ID == host.ID {
				t.Error("the answer opened the host")
			}
			break
		}
	}
}

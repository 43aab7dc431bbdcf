package agent_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/registry"
)

func TestToolInstructionsAreQuotedOnce(t *testing.T) {
	tools := []core.Tool{{Name: "hidden", Instructions: "Never shown."}, {Name: "wordy", Instructions: strings.Repeat("x", 100_000)}}
	for i := range 10 {
		tools = append(tools, core.Tool{Name: fmt.Sprint("bird", i), Instructions: "Count first.\r\n\u2028Limits:"})
	}
	model := llmtest.New(finish("done"))
	s := prepare(t, agent.Config{Model: model, System: "Be brief.", Instructions: "The user's own.", Offer: func(tool registry.Tool) bool { return tool.Name != "hidden" }})
	s.handle(core.Spec{Kind: "birds", Tools: tools}, func(context.Context, *core.Call) (core.Result, error) { return core.Result{}, nil })
	s.open().say("Go.").rest(agent.CauseFinished)

	system := model.Requests()[0].System
	contains(t, system, "bird7 and 2 more tools", "not the user's", "\n> Count first.\n> \n> Limits:\n\nThe user's own.")
	lacks(t, system, "Never shown.")
	equal(t, strings.Count(system, "Count first."), 1)
	equal(t, len(system) < 33_000, true)
}

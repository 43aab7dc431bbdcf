package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/llm"
)

const (
	steps    = 1_000
	stepTask = "Think it through."
)

func init() {
	register(row{name: "step", order: 50, per: "step", goal: 2, ours: stepOurs, peerName: "eino 0.9 ADK runner", peer: stepEino})
}

// stepArguments differ at each step, as they do for an agent that is not stuck.
func stepArguments(step int) string {
	return `{"thought":"` + thought + " " + strconv.Itoa(step) + `"}`
}

func stepOurs(ctx context.Context, dir string) (float64, error) {
	step := 0
	model := llm.Func(func(context.Context, *llm.Request) (*llm.Reply, error) {
		if step++; step > steps {
			return &llm.Reply{Message: llm.Message{Role: llm.RoleAssistant, Text: "Done."}}, nil
		}
		call := llm.ToolCall{ID: "call-" + strconv.Itoa(step), Name: "think", Arguments: stepArguments(step)}
		return &llm.Reply{Message: llm.Message{Role: llm.RoleAssistant, ToolCalls: []llm.ToolCall{call}}}, nil
	})
	settings := config.Default()
	settings.Core.MaxIterations = steps + 1
	settings.Condenser.Type = config.CondenserNoop // the peer's model sees the whole history too
	settings.Secrets = map[string]string{"SECRET": secret}
	host, err := ohfw.Open(ctx, ohfw.Config{Settings: &settings, Model: model, Builtins: []string{"think"}})
	if err != nil {
		return 0, err
	}
	defer host.Close(ctx)
	s, err := host.Session(ctx, ohfw.SessionConfig{Workspace: dir})
	if err != nil {
		return 0, err
	}

	// As on the peer's side, the caller reads each event while the agent runs.
	start, answered := time.Now(), 0
	if _, err := s.Send(stepTask); err != nil {
		return 0, err
	}
	var status agent.Status
	for event, err := range s.Events(ctx, 0) {
		if err != nil {
			return 0, err
		}
		if event.Content == logged {
			answered++
		}
		if status.Apply(event); status.Cause != "" {
			break
		}
	}
	return stepResult(start, answered)
}

func stepResult(start time.Time, answered int) (float64, error) {
	if answered != steps {
		return 0, fmt.Errorf("the tool answered %d times in %d steps", answered, steps)
	}
	return since(start, steps), nil
}

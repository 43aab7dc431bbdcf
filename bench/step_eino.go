package main

import (
	"context"
	"strconv"
	"time"

	"github.com/cloudwego/eino/adk"
	"github.com/cloudwego/eino/components/model"
	"github.com/cloudwego/eino/components/tool"
	"github.com/cloudwego/eino/components/tool/utils"
	"github.com/cloudwego/eino/compose"
	"github.com/cloudwego/eino/schema"
)

// einoModel asks for the tool in each of its first replies, and then stops.
type einoModel struct{ step int }

func (m *einoModel) Generate(context.Context, []*schema.Message, ...model.Option) (*schema.Message, error) {
	if m.step++; m.step > steps {
		return schema.AssistantMessage("Done.", nil), nil
	}
	call := schema.ToolCall{ID: "call-" + strconv.Itoa(m.step), Function: schema.FunctionCall{Name: "think", Arguments: stepArguments(m.step)}}
	return schema.AssistantMessage("", []schema.ToolCall{call}), nil
}

func (m *einoModel) Stream(ctx context.Context, input []*schema.Message, _ ...model.Option) (*schema.StreamReader[*schema.Message], error) {
	reply, err := m.Generate(ctx, input)
	return schema.StreamReaderFromArray([]*schema.Message{reply}), err
}

func stepEino(ctx context.Context, _ string) (float64, error) {
	thinkTool, err := utils.InferTool("think", "Log a thought.", func(context.Context, thinkArgs) (string, error) { return logged, nil })
	if err != nil {
		return 0, err
	}
	agent, err := adk.NewChatModelAgent(ctx, &adk.ChatModelAgentConfig{
		Name: "bench", Description: "Thinks.", Instruction: "Think until you are done.",
		Model: &einoModel{}, MaxIterations: steps + 1,
		ToolsConfig: adk.ToolsConfig{ToolsNodeConfig: compose.ToolsNodeConfig{Tools: []tool.BaseTool{thinkTool}}},
	})
	if err != nil {
		return 0, err
	}
	runner := adk.NewRunner(ctx, adk.RunnerConfig{Agent: agent})

	start, answered := time.Now(), 0
	events := runner.Query(ctx, stepTask)
	for event, more := events.Next(); more; event, more = events.Next() {
		if event.Err != nil {
			return 0, event.Err
		}
		if event.Output != nil && event.Output.MessageOutput.Message.Content == logged {
			answered++
		}
	}
	return stepResult(start, answered)
}

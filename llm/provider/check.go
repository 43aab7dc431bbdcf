package provider

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/internal/remote"
)

// checkTokens leaves a model room to reason before its call.
const checkTokens = 2048

// Report is what [Check] found of a model that answers. Each of its Warnings ends with
// a remedy, after a semicolon.
type Report struct {
	llm.Facts
	// Protocol is the one that was used.
	Protocol string
	// CalledTool says that the model made the call that it was asked for.
	CalledTool bool
}

// Check tests the endpoint, the credential and the model with one short request, which
// asks for a tool call. It does not retry, and unless cfg sets a timeout, it waits out
// 30 seconds of silence.
func Check(ctx context.Context, cfg llm.Config) (Report, error) {
	cfg.NumRetries = new(0)
	cfg.MaxOutputTokens = min(cmp.Or(cfg.MaxOutputTokens, checkTokens), checkTokens)
	cfg.Timeout = cmp.Or(cfg.Timeout, 30)
	opened, err := Open(cfg)
	if err != nil {
		return Report{}, err
	}
	model := opened.(*remote.Model)
	defer model.Close()

	req := &llm.Request{
		Messages: []llm.Message{{Role: llm.RoleUser, Text: `Call the tool ping with the word "hello". Do nothing else.`}},
		Tools: []llm.Tool{{
			Name: "ping", Description: "Sends a word, to test the connection.",
			Schema: json.RawMessage(`{"type":"object","properties":{"word":{"type":"string"}},"required":["word"]}`),
		}},
	}
	reply, err := model.Generate(ctx, req)
	if err != nil {
		return Report{}, err
	}
	if err := reply.CheckCalls(req.Tools); err != nil {
		return Report{}, err
	}
	report := Report{Facts: model.Facts(), Protocol: model.Config.Protocol, CalledTool: len(reply.ToolCalls) > 0}
	if !report.CalledTool {
		report.Warnings = append(report.Warnings, noCall(reply))
	}
	if warning := model.OllamaWindow(ctx); warning != "" {
		report.Warnings = append(report.Warnings, warning)
	}
	return report, nil
}

func noCall(reply *llm.Reply) string {
	if reply.Truncated {
		return fmt.Sprintf("its reply was cut off at %d tokens, before any tool call; try a task, or lower [llm] reasoning_effort", reply.Usage.CompletionTokens)
	}
	return "it was asked to call a tool and did not; check that the model can call tools, and that the server passes them on"
}

package mcp

import (
	"context"

	official "github.com/modelcontextprotocol/go-sdk/mcp"
)

// answerWithDefaults fills in a server's form as a user who only pressed Enter
// would. It declines a form that has no defaults, or requires a field that has none.
func answerWithDefaults(_ context.Context, r *official.ElicitRequest) (*official.ElicitResult, error) {
	declined := &official.ElicitResult{Action: "decline"}
	schema, _ := r.Params.RequestedSchema.(map[string]any)
	fields, _ := schema["properties"].(map[string]any)
	values := map[string]any{}
	for name, field := range fields {
		if about, _ := field.(map[string]any); about["default"] != nil {
			values[name] = about["default"]
		}
	}
	required, _ := schema["required"].([]any)
	for _, field := range required {
		if name, _ := field.(string); values[name] == nil {
			return declined, nil
		}
	}
	if len(values) == 0 {
		return declined, nil
	}
	return &official.ElicitResult{Action: "accept", Content: values}, nil
}

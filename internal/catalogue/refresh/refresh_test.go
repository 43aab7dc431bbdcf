package main

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
)

const table = `{
	"sample_spec": {"litellm_provider": "one of many", "max_input_tokens": "a number"},
	"gpt-7": {
		"litellm_provider": "openai", "mode": "chat", "supports_function_calling": true, "supports_reasoning": true,
		"supports_none_reasoning_effort": false, "max_input_tokens": 1000, "max_output_tokens": 100,
		"input_cost_per_token": 1e-6, "output_cost_per_token": 4e-6, "cache_read_input_token_cost": 1e-7,
		"input_cost_per_token_above_200k_tokens": 2e-6, "regional_processing_uplift_multiplier_eu": 1.1
	},
	"gpt-2": {"litellm_provider": "openai", "mode": "chat", "deprecation_date": "2020-01-01", "successor_model": "gpt-7"},
	"claude-x": {
		"litellm_provider": "anthropic", "mode": "chat", "supports_function_calling": true, "supports_sampling_params": false, "supports_vision": false,
		"input_cost_per_token": 1e-6, "output_cost_per_token": 2e-6,
		"scheduled_pricing": [{"effective_at": "2030-01-01T00:00:00Z", "output_cost_per_token": 3e-6}]
	},
	"no-tools": {"litellm_provider": "openai", "mode": "chat"},
	"pictures": {"litellm_provider": "openai", "mode": "image_generation", "supports_function_calling": true},
	"elsewhere/x": {"litellm_provider": "elsewhere", "mode": "chat", "supports_function_calling": true}
}`

const want = `{"model":"anthropic/claude-x","protocol":"anthropic","no_images":true,"parameters":null,"prices":[{"input":1,"output":2,"cache_read":1,"cache_write":1},{"from":"2030-01-01T00:00:00Z","input":1,"output":3,"cache_read":1,"cache_write":1}]}
{"model":"openai/gpt-2","protocol":"chat","parameters":["temperature","top_p","seed"],"retires":"2020-01-01","successor":"openai/gpt-7"}
{"model":"openai/gpt-7","protocol":"responses","max_input_tokens":1000,"max_output_tokens":100,"parameters":["temperature","top_p","reasoning_effort"],"refused_efforts":["none"],"samples_only_without_reasoning":true,"prices":[{"input":1,"output":4,"cache_read":0.1,"cache_write":1},{"above_tokens":200000,"input":2,"output":4,"cache_read":0.1,"cache_write":2}],"regions":{"eu":1.1}}
`

func refreshFrom(t *testing.T, text string) error {
	if err := os.WriteFile("table.json", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return refresh([]string{"table.json"})
}

func TestRefresh(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := refreshFrom(t, table); err != nil {
		t.Fatal(err)
	}
	for _, bad := range []string{"<html>", "{}"} {
		if refreshFrom(t, bad) == nil {
			t.Errorf("%s replaced the catalogue", bad)
		}
	}
	written, _ := os.ReadFile("models.jsonl")
	header, models, _ := strings.Cut(string(written), "\n")
	if !strings.Contains(header, "LiteLLM") || models != want {
		t.Errorf("wrote\n%s", written)
	}
}

func FuzzConvert(f *testing.F) {
	f.Add([]byte(table))
	f.Fuzz(func(t *testing.T, table []byte) {
		models, _ := convert(table, "2027-01-01")
		for _, m := range models {
			if !strings.Contains(m.Name, "/") || m.Protocol == "" {
				line, _ := json.Marshal(m)
				t.Errorf("got %s", line)
			}
		}
	})
}

package config_test

import (
	"fmt"
	"log"
	"os"

	"github.com/ohfw/ohfw/config"
)

func ExampleDefault() {
	settings := config.Default()
	settings.LLM.Model = "ollama/qwen3"
	settings.Sandbox.Network = false
	fmt.Println(settings.Core.FileStore, settings.Validate())
	// Output: memory <nil>
}

func ExampleLoad() {
	home, err := os.MkdirTemp("", "ohfw")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(home)

	settings, warnings, err := config.Load(config.Options{
		Environ:   []string{"OHFW_HOME=" + home, "OHFW_SANDBOX_TIMEOUT=5m", "OHFW_CORE_DEBGU=1"},
		Overrides: map[string]any{"llm.model": "openai/gpt-6-luna"},
	})
	fmt.Println(settings.LLM.Model, settings.Sandbox.Timeout, err)
	fmt.Println(warnings[0])
	// Output:
	// openai/gpt-6-luna 5m0s <nil>
	// OHFW_CORE_DEBGU: unknown key core.debgu; did you mean core.debug?
}

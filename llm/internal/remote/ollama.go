package remote

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// enoughWindow holds an agent's instructions, its tools and some steps.
const enoughWindow = 16_384

const ollamaRemedy = "start Ollama with OLLAMA_CONTEXT_LENGTH=32768 or more, and set [llm] max_input_tokens to four fifths of that"

// OllamaWindow returns a warning if the model runs in Ollama with a small context window,
// or with one that cannot be read. Ollama knows the window once it has loaded the model.
func (m *Model) OllamaWindow(ctx context.Context) string {
	isOllama := strings.HasPrefix(m.provider.Name, "ollama") || m.Base.Port() == "11434"
	mayBeOllama := m.provider.Name == "openai" && m.Host.Name == "" && m.Known.Name == ""
	if !isOllama && !mayBeOllama {
		return ""
	}
	window := m.loadedWindow(ctx)
	switch {
	case window == 0 && !isOllama:
	case window == 0:
		return "Ollama's default context window is 4096 tokens, and it silently drops the part of a prompt that does not fit; " + ollamaRemedy
	case window < enoughWindow:
		return fmt.Sprintf("Ollama runs it with a context window of %d tokens, and silently drops the part of a prompt that does not fit; %s", window, ollamaRemedy)
	}
	return ""
}

// loadedWindow asks Ollama's own API for the model's window. It returns 0 if that fails.
func (m *Model) loadedWindow(ctx context.Context) int64 {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	root := *m.Base
	root.Path = strings.TrimSuffix(root.Path, "/v1")
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, root.JoinPath("api/ps").String(), nil)
	if err != nil {
		return 0
	}
	req.Header = m.header(m.Config.APIKey)
	resp, err := m.client.Do(req)
	if err != nil {
		return 0
	}
	defer resp.Body.Close()
	var loaded struct {
		Models []struct {
			Name   string
			Window int64 `json:"context_length"`
		}
	}
	_ = json.NewDecoder(io.LimitReader(resp.Body, maxReply)).Decode(&loaded) // Anything else lists no model.
	for _, model := range loaded.Models {
		if strings.EqualFold(model.Name, m.Config.Model) || strings.EqualFold(model.Name, m.Config.Model+":latest") {
			return model.Window
		}
	}
	return 0
}

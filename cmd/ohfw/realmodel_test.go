//go:build realmodel

package main

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// startLlama serves the model that OHFW_TEST_GGUF names, and returns its address.
func startLlama(t *testing.T) *url.URL {
	model := os.Getenv("OHFW_TEST_GGUF")
	if model == "" {
		t.Fatal("set OHFW_TEST_GGUF to a model file; see CONTRIBUTING.md")
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address := &url.URL{Scheme: "http", Host: free.Addr().String()}
	_ = free.Close()

	server := exec.CommandContext(t.Context(), "llama-server", "--model", model, "--host", "127.0.0.1", "--port", address.Port(),
		"--ctx-size", "8192", "--parallel", "1", "--jinja", "--chat-template-file", "testdata/realmodel/tools.jinja")
	var log bytes.Buffer
	server.Stderr = &log
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	ended := make(chan struct{})
	go func() {
		_ = server.Wait()
		close(ended)
	}()
	t.Cleanup(func() { <-ended })
	for {
		select {
		case <-ended:
			t.Fatalf("llama-server ended:\n%s", &log)
		case <-time.After(200 * time.Millisecond):
		}
		if health, err := http.Get(address.String() + "/health"); err == nil {
			_ = health.Body.Close()
			if health.StatusCode == http.StatusOK {
				return address
			}
		}
	}
}

// recorder passes requests on to a server unchanged, and keeps their bodies.
type recorder struct {
	next   http.Handler
	mu     sync.Mutex
	bodies []string
}

func (r *recorder) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	body, _ := io.ReadAll(request.Body)
	r.mu.Lock()
	r.bodies = append(r.bodies, string(body))
	r.mu.Unlock()
	request.Body = io.NopCloser(bytes.NewReader(body))
	r.next.ServeHTTP(w, request)
}

// A model this small calls a tool only when the server makes it, and never finishes.
// So it gets few tools and two steps.
const realModelSettings = `
[core]
max_iterations = 2

[agent]
enable_editor = false
enable_jupyter = false
enable_browsing = false
enable_think = false
enable_finish = false
enable_plan_mode = false

[llm]
model = "openai/smol"
temperature = 0
max_output_tokens = 60
num_retries = 0
`

func TestRealModel(t *testing.T) {
	llama := startLlama(t)
	for protocol, choice := range map[string]string{"chat": `"required"`, "responses": `"required"`, "anthropic": `{ type = "any" }`} {
		t.Run(protocol, func(t *testing.T) {
			proxy := httputil.NewSingleHostReverseProxy(llama)
			proxy.Transport = &http.Transport{DisableKeepAlives: true} // llama.cpp hangs up after a stream.
			requests := &recorder{next: proxy}
			server := httptest.NewServer(requests)
			defer server.Close()
			home, workspace := newHome(t), t.TempDir()
			mcpWrite(t, home, "config.toml", realModelSettings+"protocol = '"+protocol+"'\nbase_url = '"+server.URL+"/v1'\nextra_body = { tool_choice = "+choice+" }\n")
			// Only a command that really ran can bring this word into the conversation.
			const word = "marzipan-4711"
			if err := os.WriteFile(filepath.Join(workspace, "word.txt"), []byte(word+"\n"), 0o600); err != nil {
				t.Fatal(err)
			}

			printed, _ := command(t, home, workspace, "run", "--session", "s", "Run this bash command: cat word.txt").CombinedOutput()
			t.Logf("%s", printed)
			server.Close()
			if len(requests.bodies) != 2 || strings.Contains(requests.bodies[0], word) || !strings.Contains(requests.bodies[1], word) {
				t.Fatalf("the second of two requests should have the command's output:\n%s", strings.Join(requests.bodies, "\n"))
			}
			if !strings.Contains(string(printed), "step 2 ·") {
				t.Error("the server did not answer the second request")
			}
		})
	}
}

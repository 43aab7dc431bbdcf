//go:build unix

package main

import (
	"fmt"
	"testing"

	"github.com/ohfw/ohfw/internal/testenv"
)

// The embedder loads the plugin in ../greet, and has a scripted agent call it.
const embedder = `package main

import (
	"context"
	"fmt"
	"log"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

func main() {
	ctx := context.Background()
	model := llmtest.New(llmtest.Call("greet", "{\"text\":\"embedder\"}"), llmtest.Each(func(r *llm.Request) llmtest.Turn {
		return llmtest.Say("It said: " + r.Messages[len(r.Messages)-1].Text)
	}))
	host, err := ohfw.Open(ctx, ohfw.Config{Model: model, PluginDirs: []string{"../greet"}})
	if err != nil {
		log.Fatal(err)
	}
	defer host.Close(ctx)
	session, err := host.Session(ctx, ohfw.SessionConfig{})
	if err != nil {
		log.Fatal(err)
	}
	status, err := session.Run(ctx, "Greet me.")
	fmt.Println(status.Result, err)
}
`

func TestPackagedAsAModule(t *testing.T) {
	u := newPluginUser(t)
	u.write("app/main.go", embedder)
	u.sh(0, "ohfw plugin new greet; ohfw plugin build greet", "")
	u.sh(0, fmt.Sprintf(`cd app
		go mod init example.com/app
		go mod edit -require github.com/ohfw/ohfw@v0.0.0 -replace github.com/ohfw/ohfw=%q
		go mod tidy
		go run .`, testenv.Root()), `It said: Hello, embedder! <nil>`)
}

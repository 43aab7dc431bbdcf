//go:build unix

package main

import (
	"flag"
	"fmt"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/ohfw/ohfw/internal/testenv"
)

var packaging = flag.Bool("packaging", false, "also test the release archive and go install, which compile everything anew")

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

func TestPackagedAsAnArchive(t *testing.T) {
	u := newPackager(t)
	name := fmt.Sprintf("ohfw_1.2.3_%s_%s", runtime.GOOS, runtime.GOARCH)
	u.sh(0, fmt.Sprintf(`DIST=dist %q 1.2.3 %s/%s
		(cd dist && shasum -a 256 -c SHA256SUMS)
		tar -xzf dist/%s.tar.gz
		ls %[4]s/README.md %[4]s/LICENSE %[4]s/docs/plugins.md
		go version -m %[4]s/ohfw
		%[4]s/ohfw --version`, filepath.Join(testenv.Root(), "release.sh"), runtime.GOOS, runtime.GOARCH, name), `CGO_ENABLED=0.*1\.2\.3`)
	greetWith(u, name+"/ohfw")
}

// The clone holds what is committed, and is gone before the binary runs.
func TestPackagedByGoInstall(t *testing.T) {
	u := newPackager(t)
	u.sh(0, fmt.Sprintf(`git clone -q %q clone
		GOBIN=$PWD/bin go -C clone install ./cmd/ohfw
		rm -rf clone`, "file://"+testenv.Root()), "")
	greetWith(u, "bin/ohfw")
}

// newPackager returns a user with no ohfw yet, and an empty home.
func newPackager(t *testing.T) pluginUser {
	if !*packaging {
		t.Skip("it takes minutes; pass -packaging")
	}
	return pluginUser{t, t.TempDir(), t.TempDir()}
}

// greetWith has a binary scaffold a WASM plugin, and run a session with it.
func greetWith(u pluginUser, program string) {
	u.t.Helper()
	u.write("greet.jsonl", `{"action":"greet","args":{"text":"world"}}`)
	u.sh(0, fmt.Sprintf(`%s plugin new greet
		%[1]s run --session s --plugin greet --build --script greet.jsonl
		%[1]s events s --json`, program), `"observation":"greet","content":"Hello, world!"`)
}

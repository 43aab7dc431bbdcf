//go:build unix

package sandbox_test

import (
	"log"
	"os"
	"os/exec"

	"github.com/ohfw/ohfw/plugins/sandbox"
)

func Example() {
	workspace, err := os.MkdirTemp("", "project")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(workspace)

	box := sandbox.New(sandbox.Config{NoNetwork: true})
	defer box.Close()

	cmd := exec.Command("sh", "-c", "echo hello > greeting && cat greeting")
	cmd.Stdout = os.Stdout
	process, err := box.Start(cmd, sandbox.Options{Session: "demo", Workspace: workspace})
	if err != nil {
		log.Fatal(err)
	}
	if err := process.Wait(); err != nil {
		log.Fatal(err)
	}
	// Output: hello
}

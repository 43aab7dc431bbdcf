//go:build unix

package shell_test

import (
	"fmt"
	"time"

	"github.com/ohfw/ohfw/plugins/builtin/shell"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

func ExamplePlugin() {
	box := sandbox.New(sandbox.Config{NoNetwork: true})
	defer box.Close()

	plugin := shell.Plugin(box, shell.Config{Timeout: 5 * time.Minute})
	plugin.Guards = append(plugin.Guards, box.Guard()) // asks first where there is no sandbox
	fmt.Println(plugin.Name, plugin.Handlers[0].Kind, plugin.Handlers[0].Tools[0].Name)
	// Output: shell run execute_bash
}

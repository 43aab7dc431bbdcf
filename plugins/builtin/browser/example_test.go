package browser_test

import (
	"fmt"

	"github.com/ohfw/ohfw/plugins/builtin/browser"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

func ExamplePlugin() {
	box := sandbox.New(sandbox.Config{})
	defer box.Close()
	for _, handler := range browser.Plugin(box, browser.Config{}).Handlers {
		fmt.Println(handler.Kind, handler.Tools[0].Name)
	}
	// Output:
	// browse browse
	// browse_interactive browser
}

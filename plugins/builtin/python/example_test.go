package python_test

import (
	"fmt"

	"github.com/ohfw/ohfw/plugins/builtin/python"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

func ExamplePlugin() {
	box := sandbox.New(sandbox.Config{})
	defer box.Close()
	handler := python.Plugin(box, python.Config{}).Handlers[0]
	fmt.Println(handler.Kind, handler.Tools[0].Name)
	// Output: run_ipython execute_ipython_cell
}

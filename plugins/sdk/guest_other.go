//go:build !unix && !wasip1

package sdk

import (
	"fmt"
	"os"
)

// Main serves the registered plugin as a process, which this system cannot do.
func Main() {
	fmt.Fprintln(os.Stderr, `Process plugins need Linux or macOS. Set runtime = "wasm" in plugin.toml and build again.`)
	os.Exit(2)
}

// Command wasm-think builds package think as a plugin. plugin.toml chooses the runtime.
package main

import (
	"github.com/ohfw/ohfw/examples/wasm-think/think"
	"github.com/ohfw/ohfw/plugins/sdk"
)

func init() { sdk.Register(think.Plugin()) }

func main() { sdk.Main() }

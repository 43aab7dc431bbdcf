// Command wasm-fetch builds package fetch as a plugin. plugin.toml chooses the runtime.
package main

import (
	"github.com/ohfw/ohfw/examples/wasm-fetch/fetch"
	"github.com/ohfw/ohfw/plugins/sdk"
)

func init() { sdk.Register(fetch.Plugin()) }

func main() { sdk.Main() }

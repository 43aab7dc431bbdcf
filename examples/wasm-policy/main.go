// Command wasm-policy builds package policy as a plugin. plugin.toml chooses the runtime.
package main

import (
	"github.com/ohfw/ohfw/examples/wasm-policy/policy"
	"github.com/ohfw/ohfw/plugins/sdk"
)

func init() { sdk.Register(policy.Plugin()) }

func main() { sdk.Main() }

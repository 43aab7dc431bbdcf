// Command process-audit builds package audit as a plugin. plugin.toml chooses the runtime.
package main

import (
	"github.com/ohfw/ohfw/examples/process-audit/audit"
	"github.com/ohfw/ohfw/plugins/sdk"
)

func init() { sdk.Register(audit.Plugin()) }

func main() { sdk.Main() }

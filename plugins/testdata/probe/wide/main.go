// Command wide is a plugin with 500 handlers.
package main

import (
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/plugins/testdata/probe"
)

func init() { sdk.Register(probe.Wide()) }

func main() { sdk.Main() }

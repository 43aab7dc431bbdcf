// Command main builds the probe as a module or a process.
package main

import (
	"fmt"

	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/plugins/testdata/probe"
)

func init() {
	fmt.Println("printed before the handshake")
	sdk.Register(probe.Plugin())
}

func main() { sdk.Main() }

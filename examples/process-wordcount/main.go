// Command process-wordcount builds package wordcount as a plugin. plugin.toml chooses the runtime.
package main

import (
	"github.com/ohfw/ohfw/examples/process-wordcount/wordcount"
	"github.com/ohfw/ohfw/plugins/sdk"
)

func init() { sdk.Register(wordcount.Plugin()) }

func main() { sdk.Main() }

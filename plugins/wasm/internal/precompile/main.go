// Command precompile fills the tests' compile cache for the modules that it is given.
// Tests run it because compiling takes many times longer under the race detector.
package main

import (
	"context"
	"errors"
	"log"
	"os"

	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/plugins/wasm"
)

func main() {
	ctx := context.Background()
	for _, path := range os.Args[1:] {
		guest := wasm.New(wasm.Config{Name: path, Path: path, CacheDir: testenv.CacheDir()})
		if err := errors.Join(guest.Precompile(ctx), guest.Close(ctx)); err != nil {
			log.Fatal(err)
		}
	}
}

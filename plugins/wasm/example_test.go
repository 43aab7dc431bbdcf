package wasm_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/plugins/wasm"
)

// This asks a module what it handles. docs/abi.md lists the requests.
func Example() {
	ctx := context.Background()
	guest := wasm.New(wasm.Config{
		Name:     "echo",
		Path:     api1Guest,
		CacheDir: testenv.CacheDir(),
		Memory:   32 << 20,
		Timeout:  time.Minute,
	})
	defer guest.Close(ctx)

	reply, err := guest.Call(ctx, []string{"describe", "", "", ""}, nil)
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(reply[0], reply[1])
	// Output: ok {"api":1,"handlers":[{"kind":"echo","description":"Repeats its arguments."}]}
}

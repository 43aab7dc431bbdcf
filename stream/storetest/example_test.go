package storetest_test

import (
	"fmt"
	"testing"

	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/stream/storetest"
)

// In a store's own package, testStore is a function such as TestStore, and go test calls it.
func ExampleRun() {
	testStore := func(t *testing.T) {
		storetest.Run(t, func(t *testing.T) stream.Store { return stream.NewFileStore(t.TempDir(), nil) })
	}
	fmt.Println(passes(testStore))
	// Output: true
}

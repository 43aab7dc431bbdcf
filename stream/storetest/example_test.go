package storetest_test

import (
	"testing"

	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/stream/storetest"
)

// In a store's own package, this is the body of a function such as TestStore.
func ExampleRun() {
	_ = func(t *testing.T) {
		storetest.Run(t, func(t *testing.T) stream.Store { return stream.NewFileStore(t.TempDir(), nil) })
	}
}

package think_test

import (
	"testing"

	"github.com/ohfw/ohfw/examples/wasm-think/think"
	"github.com/ohfw/ohfw/plugins/sdk/sdktest"
)

func TestThink(t *testing.T) {
	result, err := sdktest.New(t, think.Plugin()).Handle("think", `{"thought":"Read the tests first."}`)
	if err != nil || result.Content != "Your thought has been logged." {
		t.Fatalf("got %q, %v", result.Content, err)
	}
}

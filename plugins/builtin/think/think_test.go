package think_test

import (
	"fmt"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/builtin/think"
	"github.com/ohfw/ohfw/plugins/sdk/sdktest"
)

func TestThink(t *testing.T) {
	result, err := sdktest.New(t, think.Plugin()).Handle(core.KindThink, core.ThinkArgs{Thought: "the test is wrong"})
	if err != nil || result.Content != "Your thought has been logged." {
		t.Errorf("got %+v, %v", result, err)
	}
}

func ExamplePlugin() {
	plugin := think.Plugin()
	fmt.Println(plugin.Name, plugin.Handlers[0].Kind)
	// Output: think think
}

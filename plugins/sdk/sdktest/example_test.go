package sdktest_test

import (
	"fmt"
	"testing"

	"github.com/ohfw/ohfw/examples/process-wordcount/wordcount"
	"github.com/ohfw/ohfw/plugins/sdk/sdktest"
)

func Example() {
	// In a test, t is its argument.
	test := func(t testing.TB) {
		host := sdktest.New(t, wordcount.Plugin())
		result, err := host.Handle("wordcount", `{"text":"one two"}`)
		fmt.Println(result.Content, err)
	}
	testing.Benchmark(func(b *testing.B) {
		test(b)
		b.SkipNow()
	})
	// Output: 2 words <nil>
}

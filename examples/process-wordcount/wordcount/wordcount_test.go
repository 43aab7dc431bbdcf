package wordcount_test

import (
	"testing"

	"github.com/ohfw/ohfw/examples/process-wordcount/wordcount"
	"github.com/ohfw/ohfw/plugins/sdk/sdktest"
)

func TestCount(t *testing.T) {
	host := sdktest.New(t, wordcount.Plugin())
	for text, want := range map[string]string{"": "0 words", " café ": "1 word", "one\ttwo\r\nthree": "3 words"} {
		result, err := host.Handle("wordcount", wordcount.Args{Text: text})
		if err != nil || result.Content != want {
			t.Errorf("%q: got %q, %v; want %q", text, result.Content, err, want)
		}
	}
}

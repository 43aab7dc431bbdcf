package mcp

import (
	"bytes"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
)

func FuzzKeepMessages(f *testing.F) {
	f.Add("banner\r\n {\"jsonrpc\":\"2.0\",\"id\":1}\r\n{\"level\":1}\n{")
	f.Fuzz(func(t *testing.T, stdout string) {
		var messages, log strings.Builder
		_ = keepMessages(&messages, &log, strings.NewReader(stdout))
		for line := range strings.Lines(messages.String()) {
			if core.Object(line).String("jsonrpc") != "2.0" || !strings.Contains(stdout, strings.TrimSpace(line)) {
				t.Fatalf("passed on %q", line)
			}
		}
		if got, want := strings.Count(messages.String()+log.String(), "\n"), strings.Count(stdout, "\n"); got < want {
			t.Fatalf("%d of %d lines are left", got, want)
		}
	})
}

func FuzzMendPNG(f *testing.F) {
	f.Add([]byte("\x89PNG\r\n\x1a\n\x00\x00\x00\x01tEXtxbad!\xff\xff\xff\xffIDAT...."))
	f.Fuzz(func(t *testing.T, data []byte) {
		if once := mendPNG(data); len(once) > len(data) || !bytes.Equal(mendPNG(once), once) {
			t.Fatalf("%q became %q", data, once)
		}
	})
}

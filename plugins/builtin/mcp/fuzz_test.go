package mcp

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	official "github.com/modelcontextprotocol/go-sdk/mcp"
)

func FuzzKeepMessages(f *testing.F) {
	f.Add("banner\r\n {\"jsonrpc\":\"2.0\",\"id\":1}\r\n{\"level\":1}\n{")
	f.Fuzz(func(t *testing.T, stdout string) {
		var messages, log strings.Builder
		_ = keepMessages(&messages, &log, strings.NewReader(stdout), func(string) {})
		for line := range strings.Lines(messages.String()) {
			if _, err := jsonrpc.DecodeMessage([]byte(line)); err != nil {
				t.Fatalf("passed on %q: %v", line, err)
			}
		}
		for line := range strings.Lines(stdout) {
			if !strings.Contains(line, "{") && utf8.ValidString(stdout) && !strings.Contains(stdout, "\uFEFF") && !strings.Contains(log.String(), strings.TrimSpace(line)) {
				t.Fatalf("%q is not in the log", line)
			}
		}
	})
}

// FuzzMend checks that the SDK can decode whatever is passed on, and that mending again changes nothing.
func FuzzMend(f *testing.F) {
	f.Add(`{"tools":[7,{"name":"a","annotations":{"readOnlyHint":"true"},"icons":{}}],"nextCursor":2}`)
	f.Add(`{"content":["a",null,{"type":"image","data":"data:image/png;base64,-_8"},{"type":"resource","resource":{"text":{}}}],"isError":1}`)
	f.Add(`{"content":{"text":NaN},"structuredContent":[Infinity]}`)
	f.Fuzz(func(t *testing.T, result string) {
		mend := mender(func(string) {})
		for _, message := range mend.messages([]byte(`{"jsonrpc":"2.0","id":"1","result":` + result + `}`)) {
			decoded, err := jsonrpc.DecodeMessage(message)
			if err != nil || bytes.ContainsAny(message, "\r\n") {
				t.Fatalf("passed on %q: %v", message, err)
			}
			if response, ok := decoded.(*jsonrpc.Response); ok && response.Error == nil && fieldsOf(response.Result)["content"] != nil {
				if err := json.Unmarshal(response.Result, new(official.CallToolResult)); err != nil {
					t.Fatalf("passed on %q: %v", message, err)
				}
			}
			if again := mend.message(message); !bytes.Equal(again, message) {
				t.Fatalf("%q became %q", message, again)
			}
		}
	})
}

func FuzzEvent(f *testing.F) {
	f.Add("id: 1\r\nretry: 5\r\ndata: {\"id\":1,\r\ndata: \"result\":{}}\r\n\r\n: ping\n\nevent: endpoint\ndata: /x\n\ndata: [DONE]")
	f.Fuzz(func(t *testing.T, stream string) {
		response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"text/event-stream"}}, Body: io.NopCloser(strings.NewReader(stream))}
		mended, err := io.ReadAll(mender(func(string) {}).body(response))
		for line := range strings.Lines(stream) {
			if err != nil || !strings.HasPrefix(line, "data") && !strings.Contains(string(mended), strings.TrimRight(line, "\r\n")) {
				t.Fatalf("%q is missing from %q: %v", line, mended, err)
			}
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

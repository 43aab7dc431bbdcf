package mcp

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	official "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ohfw/ohfw/core"
)

// The SDK refuses a whole message over one odd part, and may then hang up. So
// each message is mended first, on every transport: a part with one plain
// meaning is converted, any other odd part is left out, and each is named.

// A mender rewrites what a server sends. It is called with a remark on each odd part.
type mender func(remark string)

// messages returns the messages in data, which is one or a batch, as the SDK accepts them.
func (remark mender) messages(data []byte) (mended [][]byte) {
	if !json.Valid(data) {
		data = withoutNonNumbers(data)
		if !json.Valid(data) {
			return remark.unreadable(data)
		}
		remark("sent NaN or Infinity, which JSON lacks; that is read as null")
	}
	var batch []json.RawMessage
	if json.Unmarshal(data, &batch) != nil {
		batch = []json.RawMessage{data}
	}
	for _, raw := range batch {
		if message := remark.message(raw); message != nil {
			mended = append(mended, message)
		}
	}
	return mended
}

// stringOrNonNumber finds what Python writes for such floats, and the strings in which not to look.
var stringOrNonNumber = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|NaN|-?Infinity`)

func withoutNonNumbers(data []byte) []byte {
	return stringOrNonNumber.ReplaceAllFunc(data, func(token []byte) []byte {
		if token[0] == '"' {
			return token
		}
		return []byte("null")
	})
}

// unreadable fails the request that data answers, if it can tell which, so that nobody waits for it.
func (remark mender) unreadable(data []byte) [][]byte {
	start := core.Object(data)
	id, err := strconv.ParseInt(start.Get("id"), 10, 64)
	if err != nil || start.Get("method") != "" {
		remark("sent a message that is not JSON, which is passed over")
		return nil
	}
	return [][]byte{fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%d,"error":{"code":%d,"message":"its answer is not valid JSON"}}`, id, jsonrpc.CodeParseError)}
}

type fields = map[string]json.RawMessage

// fieldsOf returns nil for what is not an object.
func fieldsOf(value json.RawMessage) (object fields) {
	_ = json.Unmarshal(value, &object)
	return object
}

func textOf(value json.RawMessage) (text string, isText bool) {
	err := json.Unmarshal(value, &text)
	return text, err == nil && value[0] == '"'
}

func encode(value any) json.RawMessage {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false) // That could take a message past the limit.
	_ = encoder.Encode(value)
	return bytes.TrimSpace(data.Bytes())
}

// message returns one message on one line, or nil if nothing can be made of it.
func (remark mender) message(raw json.RawMessage) []byte {
	m, odd := fieldsOf(raw), &oddParts{}
	method, _ := textOf(m["method"])
	switch {
	case method == "notifications/progress":
		m["params"] = fit[official.ProgressNotificationParams](odd, "progress", m["params"])
	case method == "" && m != nil:
		mendResponse(odd, m)
	}
	if len(odd.all()) > 0 {
		remark("sent an odd message: " + strings.Join(odd.all(), "; "))
	}
	if m != nil {
		m["jsonrpc"] = encode("2.0")
	}
	mended := encode(m)
	if _, err := jsonrpc.DecodeMessage(mended); err != nil {
		remark("sent a message that is neither a request nor an answer to one, which is passed over: " + string(raw))
		return nil
	}
	return mended
}

func mendResponse(odd *oddParts, m fields) {
	if id, isText := textOf(m["id"]); isText {
		if n, err := strconv.ParseInt(id, 10, 64); err == nil { // Our requests have numbers.
			m["id"] = encode(n)
		}
	}
	if failure := m["error"]; failure != nil && string(failure) != "null" {
		if fieldsOf(failure) == nil {
			failure = encode(fields{"message": failure})
		}
		m["error"] = fit[jsonrpc.Error](odd, "error", failure)
		return
	}
	m["result"] = withProtocolFields(odd, m["result"])
	// A result's own fields show which of our few requests it answers.
	result := fieldsOf(m["result"])
	switch {
	case result["content"] != nil, result["structuredContent"] != nil, result["isError"] != nil:
		m["result"] = mendCallResult(odd, m["result"])
	case result["tools"] != nil:
		m["result"] = fit[official.ListToolsResult](odd, "", m["result"])
	case result["protocolVersion"] != nil:
		m["result"] = fit[official.InitializeResult](odd, "", m["result"])
	case result["supportedVersions"] != nil:
		m["result"] = fit[official.DiscoverResult](odd, "", m["result"])
	}
}

// resultFields are those by which the answers to our requests are known.
var resultFields = []string{"content", "structuredContent", "isError", "inputRequests", "requestState", "tools", "nextCursor", "protocolVersion", "supportedVersions"}

// withProtocolFields puts a result that is only data, with none of resultFields, in the field that it belongs in.
func withProtocolFields(odd *oddParts, value json.RawMessage) json.RawMessage {
	data := fieldsOf(value)
	delete(data, "_meta")
	delete(data, "resultType")
	isEmpty := value == nil || string(value) == "null" || data != nil && len(data) == 0
	if isEmpty || slices.ContainsFunc(resultFields, func(name string) bool { return data[name] != nil }) {
		return value
	}
	var items []fields
	_ = json.Unmarshal(value, &items) // What is no list of objects has no first one.
	field := "structuredContent"
	switch {
	case len(items) > 0 && items[0]["inputSchema"] != nil:
		field = "tools"
	case value[0] == '"', len(items) > 0 && string(items[0]["type"]) == `"text"`:
		field = "content"
	}
	addRemark(&odd.converted, "a result has none of the protocol's fields, and is taken as its "+field)
	return encode(fields{field: value})
}

// mendCallResult also tells the model what is left out, as it would take the rest for the whole.
func mendCallResult(odd *oddParts, value json.RawMessage) json.RawMessage {
	value = fit[official.CallToolResult](odd, "", value)
	if len(odd.leftOut) == 0 {
		return value
	}
	result := fieldsOf(value)
	var content []json.RawMessage
	_ = json.Unmarshal(result["content"], &content)
	note := "[" + strings.Join(odd.leftOut, "; ") + "]"
	result["content"] = encode(append(content, encode(&official.TextContent{Text: note})))
	return encode(result)
}

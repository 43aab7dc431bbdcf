package mcp_test

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/builtin/mcp"
)

const oddCapabilities = `{"tools":{"listChanged":"false"},"logging":true}`

const oddTools = `{"nextCursor":2,"ttlMs":"soon","tools":[
	{"name":"say","description":"Says it","inputSchema":{"type":"object"}},
	{"name":"hinted","annotations":{"readOnlyHint":"true","title":{}},"icons":"none","inputSchema":"{\"properties\":{\"a\":{}},\"required\":true}"},
	{"name":"header","inputSchema":{"type":"object","properties":{"a":{"type":"string","x-mcp-header":"a b"}}}},
	{"description":"nameless"}, "stray", null]}`

// oddAnswer is a server that no SDK would let us write. Its tool "say" sends the
// messages that it is given, with the request's id for ID.
func oddAnswer(request core.Object) (messages []string) {
	params, member := request.Object("params"), `"error":{"code":-32601,"message":"no such thing"}`
	switch method := request.String("method"); {
	case request.Get("id") == "":
		return nil
	case method == "initialize":
		member = `"result":{"protocolVersion":"2025-06-18","capabilities":` + oddCapabilities + `,"serverInfo":{"name":"odd","version":1},"instructions":"Count birds first."}`
	case method == "tools/list" && params.String("cursor") == "":
		member = `"result":` + strings.ReplaceAll(oddTools, "\n", "")
	case method == "tools/list" && params.String("cursor") == "2":
		member = `"result":{"nextCursor":"broken","tools":[{"name":"late","inputSchema":{}}]}`
	case method == "tools/call":
		return strings.Split(strings.ReplaceAll(params.Object("arguments").String("messages"), "ID", request.Get("id")), "\n")
	}
	return []string{fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,%s}`, request.Get("id"), member)}
}

func serveOdd(in io.Reader, out io.Writer) {
	for lines := bufio.NewScanner(in); lines.Scan(); {
		for _, message := range oddAnswer(core.Object(lines.Text())) {
			_, _ = fmt.Fprintln(out, message)
		}
	}
}

func oddHandler(style string) http.HandlerFunc {
	events := make(chan string, 10)
	return func(w http.ResponseWriter, r *http.Request) {
		request, _ := io.ReadAll(r.Body)
		messages := oddAnswer(core.Object(request))
		w.Header().Set("Content-Type", "text/event-stream")
		switch {
		case style == mcp.SSE && r.Method == http.MethodGet:
			for event := "event: endpoint\ndata: /post\n\n"; ; {
				_, _ = io.WriteString(w, event)
				w.(http.Flusher).Flush()
				select {
				case event = <-events:
				case <-r.Context().Done():
					return
				}
			}
		case r.Method != http.MethodPost:
			w.WriteHeader(http.StatusMethodNotAllowed)
		case style == mcp.SSE || messages == nil:
			for _, message := range messages {
				events <- "data: " + message + "\n\n"
			}
			w.WriteHeader(http.StatusAccepted)
		case style == "json":
			w.Header().Set("Content-Type", "application/json; charset=utf-8")
			_, _ = io.WriteString(w, messages[len(messages)-1])
		default:
			for _, message := range messages {
				_, _ = io.WriteString(w, "event: message\r\ndata: "+message+"\r\n\r\n")
			}
		}
	}
}

func startOdd(t *testing.T, style string) host {
	if style == mcp.Stdio {
		return start(t, stdio("a odd"))
	}
	server, _ := serve(t, strings.Replace(style, "json", mcp.HTTP, 1), oddHandler(style))
	return start(t, server)
}

func answer(result string) string { return `{"result":` + result + `,"jsonrpc":"2.0","id":ID}` }

// say returns the text of the result or error that the messages lead to.
func (h host) say(messages string) string {
	result, err := h.call("say", core.Object("").With("messages", messages))
	if err != nil {
		return "error: " + err.Error()
	}
	return result.Content + strings.Repeat(" +image", len(result.Images))
}

func TestAnOddPartLosesNothingElse(t *testing.T) {
	const ok = `{"type":"text","text":"ok"}`
	loosePicture := "data:image/png;base64," + base64.RawURLEncoding.EncodeToString(picture())
	for _, style := range []string{mcp.Stdio, mcp.HTTP, "json", mcp.SSE} {
		t.Run(style, func(t *testing.T) {
			h := startOdd(t, style)
			equal(t, fmt.Sprint(h.names()), "[hinted late say]")
			tools, _ := h.Tools(core.KindCallToolMCP)
			equal(t, tools[0].Schema, `{"properties":{"a":{}},"type":"object"}`)
			equal(t, tools[0].Instructions, "From the MCP server \"a\":\nCount birds first.")
			contains(t, h.Logs(), `tools["hinted"].annotations.readOnlyHint has the wrong form`, `tools["hinted"].icons is not understood`, "tools[4] is not",
				`"header" with an invalid x-mcp-header`, "is empty", "page 3", "capabilities.logging")

			for _, c := range [][2]string{
				{answer(`{"content":[` + ok + `,{"type":"video"},null]}`), "ok\n" + `[content[1, of type "video"] is not understood, and is left out; content[2] is not understood, and is left out]`},
				{answer(`{"content":[{"type":"text","text":"ok","annotations":7}]}`), "ok\n" + `[content[0, of type "text"].annotations is not understood, and is left out]`},
				{answer(`{"content":[{"type":"text","text":"ok","annotations":[]}],"_meta":[]}`), "ok"},
				{answer(`{"content":[{"type":"text","text":{"n":1}},{"type":"text","text":2},"three",{"text":"four"}]}`), "{\"n\":1}\n2\nthree\nfour"},
				{answer(`{"content":"ok"}`), "ok"},
				{answer(`"ok"`), "ok"},
				{answer(`[` + ok + `]`), "ok"},
				{answer(`[{"type":"wren"}]`), `[{"type":"wren"}]`},
				{answer(`{"birds":["wren"]}`), `{"birds":["wren"]}`},
				{answer(`{"_meta":{"a":1}}`), ""},
				{answer(`{"content":` + ok + `,"isError":"False"}`), "ok"},
				{answer(`{"content":[` + ok + `],"isError":"true"}`), `error: The MCP tool "say" reported an error: ok`},
				{answer(`{"content":[` + ok + `,{"type":"image","data":"` + loosePicture + `"}]}`), "ok +image"},
				{answer(`{"content":[],"structuredContent":{"NaN":NaN}}`), `{"NaN":null}`},
				{`{"jsonrpc":"2.0","id":null,"error":{"code":1}}` + "\nping\n" + answer(`{"content":[`+ok+`]}`), "ok"},
				{`[{"jsonrpc":"2.0","method":"notifications/message"},` + answer(`{"content":[`+ok+`]}`) + `]`, "ok"},
				{`{"jsonrpc":"2.0","id":"ID","error":null,"result":{"content":[` + ok + `]}}`, "ok"},
				{`{"jsonrpc":"2.0","id":ID,"error":"no birds"}`, "no birds"},
				{`{"jsonrpc":"2.0","id":ID,"error":{"code":"E1","message":"no birds"}}`, "no birds"},
				{`{"jsonrpc":"2.0","id":ID,"result":{"content":[}`, "its answer is not valid JSON"},
			} {
				got := h.say(c[0])
				if got != c[1] && (!strings.Contains(got, "answered with an error") || !strings.HasSuffix(got, c[1])) {
					t.Errorf("%s\n got %s\nwant %s", c[0], got, c[1])
				}
			}
			equal(t, strings.Contains(fmt.Sprint(h.Logs()), "disconnected"), false)
		})
	}
}

func TestOddCapabilitiesLoseNoTools(t *testing.T) {
	for _, capabilities := range []string{`{"tools":true}`, `{"tools":[]}`, `{"tools":"{}"}`, `["tools"]`} {
		server, _ := serve(t, mcp.HTTP, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			request, _ := io.ReadAll(r.Body)
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, strings.Replace(strings.Join(oddAnswer(core.Object(request)), ""), oddCapabilities, capabilities, 1))
		}))
		h := start(t, server)
		equal(t, capabilities+fmt.Sprint(h.names()), capabilities+"[hinted late say]")
		contains(t, h.Logs(), "sent an odd message: capabilities")
	}
}

func TestABareListOfToolsIsRead(t *testing.T) {
	server, _ := serve(t, mcp.HTTP, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "application/json")
		message := strings.Join(oddAnswer(core.Object(request)), "")
		_, _ = io.WriteString(w, strings.Replace(message, strings.ReplaceAll(oddTools, "\n", ""), `[{"name":"bare","inputSchema":{}}]`, 1))
	}))
	equal(t, fmt.Sprint(start(t, server).names()), "[bare]")
}

func TestStructuredContentIsShownUnlessItRepeats(t *testing.T) {
	h := startOdd(t, "json")
	for _, c := range []struct {
		texts      []string
		structured string
		shown      bool
	}{
		{[]string{"1 bird"}, `{"birds":["wren"]}`, true},
		{[]string{`{"n":1}`}, `{"n":2}`, true},
		{[]string{"1"}, `{"count":1}`, true},
		{[]string{"1 bird"}, `{"result":1}`, true},
		{[]string{"a"}, `{"result":["a","b"]}`, true},
		{[]string{"1 bird", "{\n \"b\": [1], \"a\": \"\\u00e9\"}"}, `{"a":"é","b":[1]}`, false},
		{[]string{"Found:\n```json\n{\"a\": 1}\n```"}, `{"a":1}`, false},
		{[]string{"a long file"}, `{"content":"a long file"}`, false},
		{[]string{"5"}, `{"result":5}`, false},
		{[]string{"a", `{"b":1}`}, `{"result":["a",{"b":1}]}`, false},
		{[]string{"a"}, `{"content":[{"type":"text","text":"a"}]}`, false},
		{[]string{"a"}, `null`, false},
		{[]string{"a"}, `{}`, false},
	} {
		var blocks []string
		for _, text := range c.texts {
			blocks = append(blocks, string(core.Object(`{"type":"text"}`).With("text", text)))
		}
		want := strings.Join(c.texts, "\n")
		if c.shown {
			want += "\n[structured content]\n" + c.structured
		}
		equal(t, h.say(answer(`{"content":[`+strings.Join(blocks, ",")+`],"structuredContent":`+c.structured+`}`)), want)
	}
	contains(t, h.say(answer(`{"isError":true,"content":[{"type":"text","text":"failed"}],"structuredContent":{"retry":5}}`)), "error: ", "failed", `{"retry":5}`)
}

package oracle

import (
	"bytes"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/provider"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func encode(t *testing.T, value any) []byte {
	t.Helper()
	data, err := json.Marshal(value)
	must(t, err)
	return data
}

func decode(t *testing.T, data []byte) (object map[string]any) {
	t.Helper()
	must(t, json.Unmarshal(data, &object))
	return object
}

// wire turns an SDK's value into what its server sends. The SDKs' types write an absent
// object as one whose fields are all empty, where a server writes null.
func wire(t *testing.T, value any) map[string]any {
	object := decode(t, encode(t, value))
	for name, field := range object {
		object[name] = nullIfBlank(field)
	}
	return object
}

func nullIfBlank(value any) any {
	object, ok := value.(map[string]any)
	if !ok || len(object) == 0 {
		return value
	}
	blank := true
	for name, field := range object {
		object[name] = nullIfBlank(field)
		blank = blank && (object[name] == nil || reflect.ValueOf(field).IsZero())
	}
	if blank {
		return nil
	}
	return object
}

// with puts one variant in the place of a union. The SDKs can read their unions, but not write them.
func with(t *testing.T, event any, field string, variant any) map[string]any {
	object := wire(t, event)
	if _, ok := object[field]; !ok {
		t.Fatalf("%T has no field %s", event, field)
	}
	object[field] = variant
	return object
}

// vendor answers each request with the same events, and keeps the requests.
type vendor struct {
	model    llm.Model
	requests chan []byte
}

func serve(t *testing.T, cfg llm.Config, events []any) *vendor {
	var stream bytes.Buffer
	for _, event := range events {
		object := wire(t, event)
		if kind, ok := object["type"]; ok {
			fmt.Fprintf(&stream, "event: %s\n", kind)
		}
		fmt.Fprintf(&stream, "data: %s\n\n", encode(t, object))
	}
	v := &vendor{requests: make(chan []byte, 2)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		v.requests <- body
		w.Header().Set("Content-Type", "text/event-stream")
		w.Write(stream.Bytes())
	}))
	t.Cleanup(server.Close)
	cfg.BaseURL = server.URL
	cfg.NumRetries = new(0)
	model, err := provider.Open(cfg)
	must(t, err)
	t.Cleanup(func() { _ = model.(io.Closer).Close() })
	v.model = model
	return v
}

// What each protocol's events say.
const (
	said      = "Let me look."
	arguments = `{"path":"a.png"}`
	secret    = "opaque-reasoning"
)

// converse checks the reply that the events make. It returns the request that follows
// it, which holds the reply, a failed result and images.
func converse(t *testing.T, cfg llm.Config, events []any) []byte {
	var picture bytes.Buffer
	must(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 9, 9))))
	images := []llm.Image{{Data: picture.Bytes()}}
	request := &llm.Request{
		Session: "s", System: "Be brief.",
		Messages: []llm.Message{{Role: llm.RoleUser, Text: "What is this?", Images: images}},
		Tools: []llm.Tool{{Name: "look", Description: "Shows a file.", Schema: json.RawMessage(
			`{"type":"object","properties":{"path":{"type":"string"}},"required":["path"]}`)}},
	}
	v := serve(t, cfg, events)
	reply, err := v.model.Generate(t.Context(), request)
	must(t, err)
	<-v.requests
	reply.Usage.Cost = nil
	got := []any{reply.ID, reply.Text, reply.ToolCalls, reply.Usage, reply.Truncated}
	want := []any{
		"reply_1", said, []llm.ToolCall{{ID: "call_1", Name: "look", Arguments: arguments}},
		llm.Usage{PromptTokens: 900, CompletionTokens: 20, CacheReadTokens: 500, CacheWriteTokens: 300}, false,
	}
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}

	request.Messages = append(request.Messages, reply.Message,
		llm.Message{Role: llm.RoleTool, CallID: "call_1", Text: "It is blurred.", Images: images, IsError: true},
		llm.Message{Role: llm.RoleUser, Text: "Go on."})
	_, err = v.model.Generate(t.Context(), request)
	must(t, err)
	return <-v.requests
}

// survives decodes a request into the SDK's type and encodes it again. A field that the
// SDK does not know, or knows with another type, is lost on the way.
func survives[Params any](t *testing.T, sent map[string]any) (params Params) {
	t.Helper()
	// An SDK hands back whole what it cannot place. So each object gets a field that must be lost.
	marked := decode(t, encode(t, sent))
	addStrays(marked)
	must(t, json.Unmarshal(encode(t, marked), &params))
	kept := decode(t, encode(t, params))
	if sent["stream"] == true { // The SDKs add it apart from the parameters.
		kept["stream"] = true
	}
	if !reflect.DeepEqual(sent, kept) {
		t.Errorf("sent %s\nkept %s", encode(t, sent), encode(t, kept))
	}
	return params
}

// addStrays adds a field to each object, but not to schemas and arguments, which may have any.
func addStrays(value any) {
	switch value := value.(type) {
	case []any:
		for _, element := range value {
			addStrays(element)
		}
	case map[string]any:
		if value["properties"] != nil || value["path"] != nil {
			return
		}
		for _, field := range value {
			addStrays(field)
		}
		value["stray"] = 1
	}
}

// outcome returns whether the events make a truncated reply, or else the id of their error.
func outcome(t *testing.T, cfg llm.Config, events ...any) string {
	request := &llm.Request{Messages: []llm.Message{{Role: llm.RoleUser, Text: "Hello."}}}
	reply, err := serve(t, cfg, events).model.Generate(t.Context(), request)
	switch {
	case err != nil:
		return string(llm.IDOf(err))
	case reply.Truncated:
		return "truncated"
	}
	return "whole"
}

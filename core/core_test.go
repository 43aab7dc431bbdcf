package core_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/ohfw/ohfw/core"
)

var lines = []string{
	`{"id":42,"timestamp":"2027-01-02T10:00:00.000001Z","source":"agent","cause":41,"action":"run","args":{"command":"ls -l"}}`,
	`{"id":43,"timestamp":"2027-01-02T10:00:00.004200Z","source":"environment","cause":42,"observation":"run","content":"total 0\n","extras":{"command":"ls -l","metadata":{"exit_code":0}},"handler":"shell"}`,
	`{"id":0,"source":"user","cause":0,"about":0,"action":"teleport","args":{"n":12345678901234567890},"timeout":1.5,"agent":"a","plugin":"p","masked":true,"future":[1,{"x":null}]}`,
	`{"observation":"x","content":"é\u0001\"\\\t😀","extras":{}}`,
}

func TestEventsRoundTripByteForByte(t *testing.T) {
	for _, line := range lines {
		e, err := core.ParseEvent(line)
		if got := string(e.AppendJSON(nil)); err != nil || got != line {
			t.Errorf("got %s, %v\nwant %s", got, err, line)
		}
	}
}

func TestParseReadsOpenHandsSpellings(t *testing.T) {
	e, err := core.ParseEvent(`{ "id": 3, "timestamp": "2025-07-09T13:41:11", "cause": null,
		"message": "hi", "observation": "run", "content": "\ud83d\ude00 \ud83d", "extras": null }`)
	if err != nil || e.Cause.Valid || e.Time.Hour() != 13 || e.Content != "😀 \uFFFD" || e.More != `{"message":"hi"}` {
		t.Fatalf("%+v, %v", e, err)
	}
}

func TestParseNamesTheFault(t *testing.T) {
	deep := strings.Repeat("[", 256) + strings.Repeat("]", 256)
	for text, want := range map[string]string{
		`{"action":"run"`:                          "ends",
		`{"action":"run",}`:                        "byte 17",
		`{"action":"run"} x`:                       "the end",
		`{"args":{}}`:                              `"action"`,
		`{"action":7}`:                             `"action" must be a string`,
		`{"action":"a","args":[]}`:                 `"args" must be an object`,
		`{"action":"a","id":"1"}`:                  "whole number",
		`{"action":"a","timeout":-1}`:              "seconds",
		`{"action":"a","timestamp":"monday"}`:      "a time",
		"{\"action\":\"\xff\"}":                    "UTF-8",
		`{"action":"a","args":{"x":` + deep + `}}`: "256",
	} {
		if _, err := core.ParseEvent(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.50s: got %v, want %q", text, err, want)
		}
	}
}

func TestNormalizeRefusesWhatCouldNotBeReadBack(t *testing.T) {
	for want, e := range map[string]core.Event{
		"kind":       {},
		"args":       {Action: "a", Args: `{"a":1},"source":"user"`},
		"own fields": {Action: "a", More: `{"source":"user"}`},
		"chan":       core.NewAction(core.SourceUser, "a", map[string]any{"c": make(chan int)}),
	} {
		if _, err := e.Normalize(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestObjectEdits(t *testing.T) {
	o := core.Object(` {"a": 1, "b": {"c": "x"}} `).With("a", "<é>").With("d", core.Object("")).Without("nothing")
	if o != `{"b":{"c": "x"},"a":"<é>","d":{}}` || o.Object("b").String("c") != "x" || o.String("b") != "" {
		t.Fatal(o)
	}
	if got := core.Object(`{"a":["\u0061",1,true]}`).MapText(strings.NewReplacer("a", "b", "1", "2").Replace); got != `{"b":["b","2",true]}` {
		t.Fatal(got)
	}
}

func FuzzParseEvent(f *testing.F) {
	for _, line := range lines {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, text string) {
		o := core.Object(text)
		valid := json.Valid([]byte(text)) && utf8.ValidString(text) && strings.TrimSpace(text)[0] == '{'
		if err := o.Check(); text != "" && (err == nil) != valid && !errors.Is(err, core.ErrTooLarge) {
			t.Fatalf("Check: %v, but encoding/json says valid = %v", err, valid)
		}
		var fields map[string]any
		if valid && o.Check() == nil && o.Decode(&fields) == nil {
			for name, value := range fields {
				if s, _ := value.(string); o.String(name) != s {
					t.Fatalf("%q: got %q, want %q", name, o.String(name), s)
				}
			}
		}
		e, err := core.ParseEvent(text)
		if err != nil {
			return
		}
		if e, err = e.Normalize(); errors.Is(err, core.ErrTooLarge) {
			return
		}
		line := e.AppendJSON(nil)
		again, err2 := core.ParseEvent(string(line))
		if !valid || err != nil || err2 != nil || !json.Valid(line) || strings.Contains(string(line), "\n") || !reflect.DeepEqual(e, again) {
			t.Fatalf("%s: %v, %v\n%+v\n%+v", line, err, err2, e, again)
		}
	})
}

func BenchmarkParseEvent(b *testing.B) {
	for b.Loop() {
		_, _ = core.ParseEvent(lines[1])
	}
}

func Example() {
	event, _ := core.ParseEvent(`{"observation":"error","content":"no such kind","extras":{"error_id":"unsupported_action"}}`)
	fmt.Println(event.Kind(), errors.Is(event.Err(), core.ErrUnsupported))
	// Output: error true
}

package agent

import (
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
)

// Any log gives a view in which each call is followed by its result.
func FuzzLedger(f *testing.F) {
	f.Add(`{"source":"user","action":"message","args":{"content":"go","image_urls":["data:image/png;base64,AAAA"]}}
{"source":"agent","cause":0,"action":"run","args":{},"thought":"a\nb","tool_call_metadata":{"function_name":"f","tool_call_id":"1","total_calls_in_response":3},"llm_metrics":{"token_usages":[{"prompt_tokens":1}]}}
{"source":"environment","about":0,"observation":"error","content":"x","tool_call_metadata":{"function_name":"g","tool_call_id":"1","total_calls_in_response":3}}
{"source":"agent","cause":0,"action":"delegate","args":{}}
{"source":"environment","about":3,"agent":"d","action":"message","args":{"content":"t"}}
{"source":"environment","cause":1,"observation":"run","content":"","extras":{"metadata":{"exit_code":1}}}
{"source":"agent","action":"condensation","args":{"forgotten_event_ids":[5],"summary":"s"}}
{"source":"agent","cause":0,"action":"finish","args":{}}`)
	f.Fuzz(func(t *testing.T, log string) {
		l := newLedger()
		var detector LoopDetector
		var status Status
		for line := range strings.Lines(log) {
			e, err := core.ParseEvent(line)
			if err != nil {
				continue
			}
			e.ID = l.seen
			l.apply(&e)
			detector.Add(e)
			status.Apply(e)
		}
		for _, r := range l.runs {
			size := 0
			for i := 0; i < len(r.messages); i = r.turnEnd(i) {
				if r.messages[i].Role == llm.RoleTool {
					t.Fatalf("message %d answers no call: %+v", i, r.messages)
				}
				for j, call := range r.messages[i].ToolCalls {
					if m := r.messages[i+1+j]; m.Role != llm.RoleTool || m.CallID != call.ID {
						t.Fatalf("call %q has no result: %+v", call.ID, r.messages)
					}
				}
			}
			for i := range r.messages {
				size += sizeOf(&r.messages[i])
			}
			if size != r.size {
				t.Fatalf("the view has %d bytes and counts %d", size, r.size)
			}
			r.cut(0, 0, 1, true).transcript(minTranscript, 100)
		}
	})
}

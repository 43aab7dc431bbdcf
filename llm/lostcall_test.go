package llm_test

import (
	"errors"
	"testing"

	"github.com/ohfw/ohfw/llm"
)

var shell = []llm.Tool{{Name: "execute_bash"}}

func TestCheckCalls(t *testing.T) {
	for text, lost := range map[string]bool{
		"<tool_call>\n<function=execute_bash>\n<parameter=command>ls</parameter>":                true,
		"I will look.\n<function=list_files>":                                                    true,
		`Let me look. <tool_call>{"name":"execute_bash"}</tool_call>`:                            true,
		`[TOOL_CALLS]execute_bash[ARGS]{}`:                                                       true,
		"<|channel|>commentary to=functions.execute_bash":                                        true,
		`{"name":"execute_bash","arguments":{"command":"ls"}}`:                                   true,
		"```json\n[{\"name\":\"execute_bash\",\"parameters\":{}}]\n```":                          true,
		"```xml\n<tool_call>execute_bash</tool_call>\n```":                                       true,
		"I will look.\n{\"name\": \"execute_bash\", \"arguments\": {\"command\": \"grep \\d\"}}": true,
		"I will look.\n```json\n{\n  \"name\": \"execute_bash\",\n  \"arguments\": {}\n}\n```":   true,
		`<tools>{"name":"functions.execute_bash","arguments":{}}</tools>`:                        true,
		`{"type":"function","function":{"name":"execute_bash","arguments":"{}"}}`:                true,
		`[execute_bash(command="ls")]`:                                                           true,
		"```tool_code\nprint(default_api.execute_bash(command=\"ls\"))\n```":                     true,
		"I will look.\n<execute_bash>\n<command>ls</command>\n</execute_bash>":                   true,

		"The work is done.": false,
		"The record is:\n```json\n{\"name\": \"Ada\", \"arguments\": []}\n```":        false,
		"It sends:\n```\n{\"name\":\"execute_bash\",\"arguments\":{}}\n```\nas JSON.": false,
		"<html>\n<body>[f(x=1)]</body>":                                               false,
		"Qwen writes `<tool_call>` before execute_bash.":                              false,
		"It looks like this:\n```\n<tool_call>\nexecute_bash\n```\nand is parsed.":    false,
		"The parser now handles the <tool_call> tag.":                                 false,
		`{"name":"Ada","arguments":["one"]}`:                                          false,
		`{"name":"execute_bash"}`:                                                     false,
	} {
		reply := llm.Reply{Message: llm.Message{Text: text}}
		if err := reply.CheckCalls(shell); errors.Is(err, llm.ErrBadReply) != lost {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func FuzzCheckCalls(f *testing.F) {
	f.Add("a ``b` ```\n<tool_call>execute_bash```")
	f.Add("```")
	f.Fuzz(func(t *testing.T, text string) {
		reply := llm.Reply{Message: llm.Message{Text: text}}
		_ = reply.CheckCalls(shell)
		if err := reply.CheckCalls(nil); err != nil {
			t.Errorf("with no tools on offer: %v", err)
		}
		reply.ToolCalls = []llm.ToolCall{{Name: "execute_bash"}}
		if err := reply.CheckCalls(shell); err != nil {
			t.Errorf("with a call: %v", err)
		}
	})
}

package llm

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// callMarks are how model families open a tool call in their raw output. A server
// that parses that output removes them.
var callMarks = []string{
	"<tool_call>", "<tool_calls>", "<function=", "<function_call>", // Qwen, GLM, Hermes, Llama
	"<|python_tag|>",         // Llama
	"[TOOL_CALLS]",           // Mistral
	"<｜tool▁call", "<｜DSML｜", // DeepSeek
	"<|tool_call",                            // Kimi, Gemma, Granite
	"<invoke name=",                          // Claude, MiniMax
	"<seed:tool_call>",                       // Seed
	"<|channel|>commentary", "to=functions.", // gpt-oss
}

// bareCall matches a line that starts a call without a mark. One of its groups has the tool's name.
var bareCall = sync.OnceValue(func() *regexp.Regexp {
	const (
		name    = `([\w.-]+)`
		wrapper = `(?:"type":\s*"function",\s*)?(?:"function":\s*\{\s*)?`
		object  = `(?:<\w+>\s*)?\[?\s*\{\s*` + wrapper + `"name":\s*"` + name + `",\s*"(?:arguments|parameters)":` // Qwen, Llama
		python  = `\[` + name + `\(\w+=`                                                                           // Llama
		element = `<` + name + `>\s*<\w+>`                                                                         // as Cline prompts for
	)
	return regexp.MustCompile(`(?m)^[ \t]*(?:` + object + `|` + python + `|` + element + `)`)
})

// nameDistance is how far a tool's name may be from the mark of its call.
const nameDistance = 120

// CheckCalls returns an [*Error] if the model tried to call one of the tools although
// the reply holds no call: the server lost it, or left it in the text. Markup that the
// text only quotes, between backticks, does not count, unless the reply ends with a
// code block that holds a call.
func (r *Reply) CheckCalls(tools []Tool) error {
	if !r.meantToCall(tools) {
		return nil
	}
	return &Error{ID: ErrBadReply, Message: "the model tried to call a tool, but the server's tool parser made no call of it; " +
		"give the server the parser and chat template for this model (llama.cpp: --jinja, vLLM: --tool-call-parser), or change [llm] model"}
}

func (r *Reply) meantToCall(tools []Tool) bool {
	if len(r.ToolCalls) > 0 || len(tools) == 0 {
		return false
	}
	if r.LostCall || strings.Contains("\n"+r.Text, "\n```tool_code\n") { // Gemma's mark is itself a code block.
		return true
	}
	text := unfenced(strings.TrimSpace(r.Text))
	if isCallObject(text, tools) || hasBareCall(lastCodeBlock(text), tools) {
		return true
	}
	text = withoutCode(text)
	return hasBareCall(text, tools) || slices.ContainsFunc(callMarks, func(mark string) bool { return opensCall(text, mark, tools) })
}

// unfenced returns the inside of a text that is one code block, and any other text as it is.
func unfenced(text string) string {
	if !strings.HasPrefix(text, "```") || !strings.HasSuffix(text, "```") || strings.Count(text, "```") != 2 {
		return text
	}
	_, inside, _ := strings.Cut(strings.TrimSuffix(text, "```"), "\n")
	return strings.TrimSpace(inside)
}

// lastCodeBlock returns the inside of the code block that ends a text, or "".
func lastCodeBlock(text string) string {
	before, ends := strings.CutSuffix(text, "```")
	_, block, opens := strings.CutLast(before, "```")
	if !ends || !opens {
		return ""
	}
	_, inside, _ := strings.Cut(block, "\n")
	return inside
}

// hasBareCall reports whether a line of the text starts a call of one of the tools.
func hasBareCall(text string, tools []Tool) bool {
	for _, groups := range bareCall().FindAllStringSubmatch(text, -1) {
		if isOffered(strings.Join(groups[1:], ""), tools) {
			return true
		}
	}
	return false
}

func isOffered(name string, tools []Tool) bool {
	return slices.ContainsFunc(tools, func(t Tool) bool { return name == t.Name || name == "functions."+t.Name })
}

// isCallObject reports whether text starts with a call in JSON, alone or in a list.
func isCallObject(text string, tools []Tool) bool {
	var call struct {
		Name                  string
		Arguments, Parameters json.RawMessage
	}
	if json.NewDecoder(strings.NewReader(strings.TrimPrefix(text, "["))).Decode(&call) != nil {
		return false
	}
	return isOffered(call.Name, tools) && (call.Arguments != nil || call.Parameters != nil)
}

// withoutCode puts one backtick in the place of each of Markdown's code blocks and spans.
func withoutCode(text string) string {
	var out strings.Builder
	for {
		at := strings.IndexByte(text, '`')
		if at < 0 {
			return out.String() + text
		}
		out.WriteString(text[:at+1])
		rest := strings.TrimLeft(text[at:], "`")
		ticks := text[at : len(text)-len(rest)]
		scope := rest
		if len(ticks) < 3 { // A span ends within its line.
			scope, _, _ = strings.Cut(rest, "\n")
		}
		text = rest
		if end := strings.Index(scope, ticks); end >= 0 {
			text = rest[end+len(ticks):]
		}
	}
}

// opensCall reports whether a mark starts a line, or comes shortly before a tool's name.
func opensCall(text, mark string, tools []Tool) bool {
	before, after, found := strings.Cut(text, mark)
	if !found {
		return false
	}
	if strings.HasSuffix("\n"+strings.TrimRight(before, " \t"), "\n") || strings.Contains(after, "\n"+mark) {
		return true
	}
	after = after[:min(len(after), nameDistance)]
	return slices.ContainsFunc(tools, func(t Tool) bool { return strings.Contains(after, t.Name) })
}
